"""Olive's decoder and PE, and an Oltron-style array's two PEs.

A negative product is inverted before it is shifted, and its sign is the adder's carry in.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.baselines.pes import (
    DECODED,
    MARKER,
    OliveDecoderSpec,
    OliveMacSpec,
    OltronMacSpec,
    decoded_magnitudes,
)
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.linear.mac import Mac
from blockspike.hdl.linear.operands import element_fields
from blockspike.hdl.streams import Pipeline, beats, lanes, register


def _inverted_product(m: Module, a: Value, b: Value, negative: Value) -> Value:
    product = named(m, "product", a * b)
    return named(
        m, "inverted", Cat(product ^ negative.replicate(len(product)), negative).as_signed()
    )


def _shifted(inverted: Value, places: int) -> Value:
    return Cat(inverted[-1].replicate(places), inverted).as_signed()


class OliveMac(Mac):
    """Olive's PE: multiplies two decoded integers, shifts by both exponents, and accumulates.

    It sums a * b exactly over each run of beats that ends with `last`, one product a cycle with a
    latency of one. A run longer than `block_size` that overflows sets `overflow`.
    """

    def __init__(self, spec: OliveMacSpec) -> None:
        super().__init__(spec.operands)

    def add_product(self, m: Module, so_far: Value) -> Value:
        a, b, size = self.i.payload.a, self.i.payload.b, DECODED.mantissa_bits
        negative = named(m, "negative", a[-1] ^ b[-1])
        term = _inverted_product(m, a[:size], b[:size], negative)
        for flag, places in enumerate(DECODED.shifts[1:3], size):
            once = Mux(a[flag] | b[flag], _shifted(term, places), term)
            twice = Mux(a[flag] & b[flag], _shifted(term, 2 * places), once)
            term = named(m, f"shifted_by{places}", twice)
        return named(m, "added", (so_far + term + negative)[: len(so_far)])


class OltronMac(Mac):
    """An Oltron-style PE: INT4 weights times INT4 activations, or E5M2 ones on the same scale.

    It sums a * b exactly over each run of beats that ends with `last`, one product a cycle with a
    latency of one. With E5M2, whose codes all count as finite, the sum has 16 fraction bits.
    """

    def __init__(self, spec: OltronMacSpec) -> None:
        self.fp8 = spec.fp8
        super().__init__(spec.operands)

    def add_product(self, m: Module, so_far: Value) -> Value:
        if not self.fp8:
            return super().add_product(m, so_far)
        a, b, size = self.i.payload.a, self.i.payload.b, self.spec.a.mantissa_bits
        negative, normal = named(m, "negative", a[-1] ^ b[-1]), named(m, "normal", a[size:-1].any())
        term = _inverted_product(m, Cat(a[:size], normal), b[:-1], negative)
        # A subnormal's exponent counts as 1, and the one place too many is dropped at the end.
        for level, bit in enumerate(Cat(a[size] | ~normal, a[size + 1 : -1])):
            term = named(m, f"shifted_by{1 << level}", Mux(bit, _shifted(term, 1 << level), term))
        return named(m, "added", (so_far + term[1:].as_signed() + negative)[: len(so_far)])


class OliveDecoder(wiring.Component):
    """Turns one byte of Olive codes into two elements for its PEs, each cycle. Latency: one cycle.

    A code is a sign above a magnitude's rank. Beside the marker 1000 it ranks among the outliers;
    otherwise among the integers, or with `flint` among flint's values.
    """

    def __init__(self, spec: OliveDecoderSpec) -> None:
        self.element_fields = {"elements": element_fields(DECODED)}
        self.port_notes = {"i": "two neighbours' codes, and their type", "o": "their two elements"}
        super().__init__(
            {
                "i": In(beats(pair=lanes(4, 2), flint=1)),
                "o": Out(beats(elements=lanes(DECODED.element_bits, 2))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, beat = Module(), self.i.payload
        advance = Pipeline(m, self.i, self.o, 1).advance
        table = [
            Const(code, DECODED.element_bits - 1)
            for flint in (False, True)
            for outlier in (False, True)
            for code in decoded_magnitudes(flint, outlier)
        ]
        for lane, code in enumerate(beat.pair):
            outlier = named(m, f"outlier{lane}", beat.pair[1 - lane] == MARKER)
            element = Cat(choose(Cat(code[:-1], outlier, beat.flint), table), code[-1])
            held = register(m, element, advance, f"element{lane}")
            m.d.comb += self.o.payload.elements[lane].eq(held)
        return m
