"""Taking floats apart, finding their peak, and lining each one up with its block."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FloatType
from blockspike.hdl.arith.bits import (
    maximum,
    named,
    shift_right_sticky,
    shift_up,
    top_bits,
)
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.repeats import Repeatable


@dataclass(frozen=True)
class Unpacking:
    """The form in which lanes hold floats: an exponent, and a significand ending in a sticky bit.

    Subnormals are normalised as far as the biased exponent `lowest`, which is at most 1.
    """

    source: FloatType
    lowest: int
    significand_bits: int

    @staticmethod
    def down_to(source: FloatType, exponent: int, significand_bits: int) -> "Unpacking":
        lowest = max(min(exponent, 1), -source.fraction_bits)
        return Unpacking(source, lowest, min(significand_bits, source.fraction_bits + 1))

    @property
    def offset(self) -> int:
        """Added to the float's own biased exponents, to keep them from being negative."""
        return max(-self.lowest, 0)

    @property
    def not_finite(self) -> int:
        """The exponent of NaN and infinity."""
        return 2 * self.source.bias + 1 + self.offset

    def ports(self, flow: wiring.Flow) -> dict[str, wiring.Member]:
        widths = {"exponent": self.not_finite.bit_length(), "significand": self.significand_bits}
        return {name: flow(width) for name, width in widths.items()}


class Unpacker(Repeatable):
    """A float's exponent and the top of its significand, normalised as far as the block needs."""

    def __init__(self, form: Unpacking) -> None:
        self.form = form
        super().__init__(form, {"magnitude": In(form.source.bits - 1), **form.ports(Out)})

    def build(self) -> Module:
        m, form = Module(), self.form
        x, depth = Float(Cat(self.magnitude, 0), form.source), 1 - form.lowest
        width = min(form.significand_bits + depth, len(x.significand))
        significand: Value = named(m, "whole", top_bits(x.significand, width))
        exponent = x.exponent
        if depth:
            marked = Cat(Const(1, 1), significand[-depth:])  # the one stops the shift
            significand, zeros = shift_up(m, significand, marked)
            exponent = (
                Mux(x.field.any(), x.field + form.offset, depth - zeros) if form.offset else x.field
            )
        m.d.comb += [
            self.exponent.eq(exponent),
            self.significand.eq(top_bits(significand, form.significand_bits)),
        ]
        return m


def unpack(m: Module, form: Unpacking, values: list[Value]) -> tuple[list[Value], list[Value]]:
    """Every lane's exponent, and every lane's significand."""
    parts = [Unpacker(form) for _ in values]
    for lane, (part, value) in enumerate(zip(parts, values, strict=True)):
        m.submodules[f"unpack{lane}"] = part
        m.d.comb += part.magnitude.eq(value[:-1])
    return [part.exponent for part in parts], [part.significand for part in parts]


def peak_of(m: Module, name: str, keys: list[Value], thresholds: int) -> Value:
    """The greatest of keys that each have an exponent above a bit for each threshold reached."""
    exponent = maximum(m, f"{name}_exponent", [key[thresholds:] for key in keys])
    if not thresholds:
        return exponent
    # No exponent exceeds the peak's, so having all of its ones means equalling it.
    level = (Mux((exponent & ~key[thresholds:]).any(), 0, key[:thresholds]) for key in keys)
    return Cat(named(m, f"{name}_reached", reduce(or_, level)), exponent)


@dataclass(frozen=True)
class Reach:
    """How lanes measure their distance below a frame's top: only the low bits are subtracted.

    A value that is 2^near_bits or more below the top rounds to zero.
    """

    near_bits: int
    high_bits: int

    @staticmethod
    def of(magnitude_bits: int, top: Value) -> "Reach":
        near_bits = magnitude_bits.bit_length()
        return Reach(near_bits, max(len(top) - near_bits, 1))

    @property
    def layout(self) -> data.StructLayout:
        high = self.high_bits
        return data.StructLayout(
            {"low": self.near_bits, "high": high, "high_less_one": high, "usable": 1}
        )

    def reference(self, m: Module, top: Value, usable: Value) -> Value:
        """What all lanes are told of the frame. Without `usable` they become zeros."""
        reference, high = Signal(self.layout, name="reference"), top[self.near_bits :]
        m.d.comb += [
            reference.low.eq(top),
            reference.high.eq(high),
            reference.high_less_one.eq(high - 1),
            reference.usable.eq(usable),
        ]
        return reference

    def measure(self, m: Module, reference: data.View, exponent: Value) -> tuple[Value, Value]:
        """A lane's distance below the top, and whether it is near enough for that to hold."""
        low, high = Signal.like(reference.low, name="low"), Signal.like(reference.high, name="high")
        m.d.comb += Cat(low, high).eq(exponent)
        distance = named(m, "distance", reference.low - low)
        # No exponent exceeds the top, so having all of a number's ones means equalling it.
        level, below = (~(part & ~high).any() for part in (reference.high, reference.high_less_one))
        return distance[:-1], named(m, "near", Mux(distance[-1], below, level) & reference.usable)


class Aligner(Repeatable):
    """One float's magnitude in the block's fixed-point frame, ending in a sticky bit."""

    def __init__(self, form: Unpacking, reach: Reach, width: int) -> None:
        self.reach = reach
        super().__init__(
            (form, reach, width),
            {**form.ports(In), "reference": In(reach.layout), "y": Out(width)},
        )

    def build(self) -> Module:
        m = Module()
        distance, near = self.reach.measure(m, self.reference, self.exponent)
        start = named(m, "start", top_bits(self.significand, len(self.y)))
        m.d.comb += self.y.eq(Mux(near, shift_right_sticky(m, "shifted", start, distance), 0))
        return m
