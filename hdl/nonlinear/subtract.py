"""From FP16 values to positions: exact subtraction of the row's maximum, and the clamp."""

from typing import Any

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data

from blockspike.golden.floats import FP16
from blockspike.golden.nonlinear.functions import SOFTMAX, Function
from blockspike.golden.nonlinear.model import MINUS_INFINITY
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.nonlinear.stage import (
    Stage,
    findings,
    is_softmax,
    order_key,
    position_fields,
    value_fields,
)
from blockspike.hdl.streams import Pipeline, register

_POINT = 24  # every finite FP16 value is a whole number of 2^-24
_FIXED_BITS = 40


class Subtractor(Stage):
    """A softmax value's position is its distance below the maximum; any other's, its magnitude.

    A value outside its function's active range loses its `inside` bit, and its position is junk.
    The difference is 41 bits wide. The first stage reduces the bits below the position to a carry
    and those above it to two flags, and the second adds the position's own bits.
    """

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, value_fields(spec, maximum=spec.has_softmax), position_fields(spec))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat = self.spec, self.i.payload
        out = Signal.like(self.o.payload, name="located")
        advance = Pipeline(m, self.i, self.o, 2).advance
        bits = spec.geometry.position_bits
        begun = Signal(data.ArrayLayout(_difference(bits), spec.lanes))
        minuend = Signal(bits)
        if spec.has_softmax:
            # Our own maximum is never -0 in a row that holds +0, but a given one may be.
            sign = _signless_zero(beat.maximum)[15] if spec.given_maximum else beat.maximum[15]
            peak = _fixed(m, "peak_size", Float(beat.maximum, FP16)) ^ sign.replicate(_FIXED_BITS)
            peak = named(m, "peak", Cat(peak, sign))
            m.d.comb += minuend.eq(Mux(is_softmax(spec, beat.tag), self._window(peak, SOFTMAX), 0))
            m.d.comb += out.carried.findings.eq(register(m, self._examine(m), advance, "found_s1"))
        for lane, x in enumerate(Float(value, FP16) for value in beat["values"]):
            fixed = _fixed(m, f"fixed{lane}", x)
            options = [
                self._begin(m, lane, x, fixed, peak)
                if function is SOFTMAX
                else Cat(self._window(fixed, function), Const(0, 1), _is_inside(x, function))
                for function in spec.functions
            ]
            m.d.comb += begun[lane].eq(choose(beat.tag.function, options))
        minuend = register(m, minuend, advance, "minuend_s1")
        for lane, held in enumerate(register(m, begun, advance, "begun_s1")):
            total = (Cat(1, minuend) + Cat(held.carry, held.addend))[1:]
            total = named(m, f"distance{lane}", total)
            m.d.comb += [
                out.positions[lane].eq(total[:bits]),
                out.carried.inside[lane].eq(Mux(total[bits], held.inside[1], held.inside[0])),
            ]
        if spec.elementwise:
            m.d.comb += out.carried["values"].eq(register(m, beat["values"], advance, "values_s1"))
        m.d.comb += out.tag.eq(register(m, beat.tag, advance, "tag_s1"))
        m.d.comb += self.o.payload.eq(register(m, out, advance, "located_s2"))
        return m

    def _window(self, fixed: Value, function: Function) -> Value:
        """The bits of a fixed-point number that a position keeps."""
        end = _POINT + function.span
        return fixed[end - self.spec.geometry.position_bits : end]

    def _begin(self, m: Module, lane: int, x: Float, fixed: Value, peak: Value) -> Value:
        """All of `peak - x` but the sum of the position's own bits."""
        end = _POINT + SOFTMAX.span
        start = end - self.spec.geometry.position_bits
        # Both terms are in ones' complement, so their sum is 1 short where the signs match.
        negated = named(m, f"negated{lane}", Cat(fixed, 0) ^ (~x.negative).replicate(len(peak)))
        low = Cat(1, peak[:start]) + Cat(peak[-1] == x.negative, negated[:start])
        # The upper bits sum to zero just where each cancels the carry that it would then get.
        differ = named(m, f"differ{lane}", peak[end:] ^ negated[end:])
        near = (differ[1:] == (peak | negated)[end:-1]) & ~x.field.all()
        near = named(m, f"near{lane}", near)
        return Cat(self._window(negated, SOFTMAX), low[-1], near & ~differ[0], near & differ[0])

    def _examine(self, m: Module) -> Any:
        beat, found = self.i.payload, Signal(findings(self.spec), name="found")
        values = list(beat["values"])
        invalid = (Float(x, FP16).field.all() & (x != MINUS_INFINITY) for x in values)
        m.d.comb += found.invalid.eq(Cat(invalid).any())
        if self.spec.given_maximum:
            peak = named(m, "peak_key", order_key(_signless_zero(beat.maximum)))
            keys = [named(m, f"key{k}", order_key(_signless_zero(x))) for k, x in enumerate(values)]
            m.d.comb += [
                found.above_maximum.eq(Cat(key > peak for key in keys).any()),
                found.at_maximum.eq(Cat(key == peak for key in keys).any()),
            ]
        return found


def _difference(bits: int) -> data.StructLayout:
    """What is left to add to the minuend, and whether the sum is inside for each carry out."""
    return data.StructLayout({"addend": bits, "carry": 1, "inside": 2})


def _fixed(m: Module, name: str, x: Float) -> Value:
    """The magnitude in units of 2^-24."""
    return named(m, name, (x.significand << x.exponent)[1 : 1 + _FIXED_BITS])


def _signless_zero(bits: Value) -> Value:
    return Cat(bits[:15], bits[15] & bits[:15].any())


def _is_inside(x: Float, function: Function) -> Value:
    magnitudes = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    positive, negative = (int(magnitudes.searchsorted(function.reach(s))) for s in (False, True))
    return x.bits[:15] < Mux(x.negative, negative, positive)
