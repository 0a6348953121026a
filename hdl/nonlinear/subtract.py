"""From FP16 values to positions: exact subtraction of the row's maximum, and the clamp."""

from typing import Any

import numpy as np
from amaranth import Cat, Module, Mux, Signal, Value

from blockspike.golden.nonlinear.functions import SOFTMAX, Function
from blockspike.golden.nonlinear.model import MINUS_INFINITY
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.nonlinear.stage import (
    FP16,
    Stage,
    choose,
    named,
    normal_exponent,
    order_key,
    position_fields,
    significand,
    value_fields,
)
from blockspike.hdl.streams import Pipeline, register

_POINT = 24  # every finite FP16 value is a whole number of 2^-24
_FIXED_BITS = 40


class Subtractor(Stage):
    """A softmax value's position is its distance below the maximum; any other's, its magnitude.

    A value outside its function's active range loses its `inside` bit, and its position is junk.
    """

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, value_fields(spec, maximum=spec.has_softmax), position_fields(spec))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat = self.spec, self.i.payload
        pipeline = Pipeline(m, self.i, self.o, 1)
        located = Signal.like(self.o.payload, name="located")
        if spec.has_softmax:
            # Our own maximum is never -0 in a row that holds +0, but a given one may be.
            peak = FP16(_signless_zero(beat.maximum) if spec.given_maximum else beat.maximum)
            peak_fixed = _fixed(m, "peak_fixed", peak)
            self._examine(m, located.carried.findings)
        for lane, x in enumerate(map(FP16, beat["values"])):
            fixed = _fixed(m, f"fixed{lane}", x)
            options = [
                self._distance(m, lane, x, fixed, peak.sign, peak_fixed)
                if function is SOFTMAX
                else Cat(self._position(fixed, function), _is_inside(x, function))
                for function in spec.functions
            ]
            place = Cat(located.positions[lane], located.carried.inside[lane])
            m.d.comb += place.eq(choose(beat.tag.function, options))
        if spec.elementwise:
            m.d.comb += located.carried["values"].eq(beat["values"])
        m.d.comb += located.tag.eq(beat.tag)
        m.d.comb += self.o.payload.eq(register(m, located, pipeline.advance, "located_s1"))
        return m

    def _position(self, fixed: Value, function: Function) -> Value:
        end = _POINT + function.span
        return fixed[end - self.spec.geometry.position_bits : end]

    def _distance(
        self, m: Module, lane: int, x: Any, fixed: Value, peak_sign: Value, peak: Value
    ) -> Value:
        """The position of `peak - x`, then whether that is inside exp's range."""
        end = _POINT + SOFTMAX.span
        # Ones' complements: peak + ~x falls short by 1 where the signs match.
        a = named(m, f"minuend{lane}", peak ^ peak_sign.replicate(_FIXED_BITS))
        b = named(m, f"subtrahend{lane}", fixed ^ (~x.sign).replicate(_FIXED_BITS))
        same_sign = peak_sign == x.sign
        total = named(m, f"distance{lane}", (Cat(1, a[:end]) + Cat(same_sign, b[:end]))[1:])
        # The upper bits' sum is zero just where each bit cancels the carry that it would then get.
        carries = Cat(total[end], (a | b)[end:-1])
        near = ((a ^ b)[end:] == carries) & (same_sign | ~(a[-1] | b[-1]))
        return Cat(self._position(total, SOFTMAX), near & ~x.exponent.all())

    def _examine(self, m: Module, findings: Any) -> None:
        beat = self.i.payload
        values = list(beat["values"])
        invalid = (FP16(x).exponent.all() & (x != MINUS_INFINITY) for x in values)
        m.d.comb += findings.invalid.eq(Cat(invalid).any())
        if self.spec.given_maximum:
            peak = named(m, "peak_key", order_key(_signless_zero(beat.maximum)))
            keys = [named(m, f"key{k}", order_key(_signless_zero(x))) for k, x in enumerate(values)]
            m.d.comb += [
                findings.above_maximum.eq(Cat(key > peak for key in keys).any()),
                findings.at_maximum.eq(Cat(key == peak for key in keys).any()),
            ]


def _fixed(m: Module, name: str, x: Any) -> Value:
    """The magnitude in units of 2^-24."""
    return named(m, name, (significand(x) << normal_exponent(x))[1 : 1 + _FIXED_BITS])


def _signless_zero(bits: Value) -> Value:
    return Cat(bits[:15], bits[15] & bits[:15].any())


def _is_inside(x: Any, function: Function) -> Value:
    magnitudes = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    positive, negative = (int(magnitudes.searchsorted(function.reach(s))) for s in (False, True))
    return Value.cast(x)[:15] < Mux(x.sign, negative, positive)
