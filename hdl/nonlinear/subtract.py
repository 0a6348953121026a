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
from blockspike.hdl.nonlinear.distance import (
    begin_distance,
    finish_distance,
    fixed_magnitude,
    unfinished,
    window,
    with_sign,
)
from blockspike.hdl.nonlinear.stage import (
    Stage,
    findings,
    is_softmax,
    order_key,
    position_fields,
    value_fields,
)
from blockspike.hdl.streams import Pipeline, register


class Subtractor(Stage):
    """A softmax value's position is its distance below the maximum; any other's, its magnitude.

    A value outside its function's active range loses its `inside` bit, and its position is junk.
    It takes two cycles: one to begin each distance, and one to finish it.
    """

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, value_fields(spec, maximum=spec.has_softmax), position_fields(spec))
        self.bits = spec.geometry.position_bits

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat = self.spec, self.i.payload
        out = Signal.like(self.o.payload, name="located")
        advance = Pipeline(m, self.i, self.o, 2).advance

        def held(name: str, value: Any) -> Any:
            return register(m, value, advance, f"{name}_s1")

        peak, minuend = None, Const(0, self.bits)
        if spec.has_softmax:
            peak = self._peak(m)
            wanted = Mux(is_softmax(spec, beat.tag), peak[window(SOFTMAX, self.bits)], 0)
            minuend = held("minuend", wanted)
            m.d.comb += out.carried.findings.eq(held("found", self._examine(m)))
        begun = Signal(data.ArrayLayout(unfinished(self.bits), spec.lanes))
        m.d.comb += [begun[lane].eq(self._begin(m, lane, peak)) for lane in range(spec.lanes)]
        for lane, rest in enumerate(held("begun", begun)):
            position, inside = finish_distance(m, lane, minuend, rest)
            m.d.comb += [out.positions[lane].eq(position), out.carried.inside[lane].eq(inside)]
        if spec.elementwise:
            m.d.comb += out.carried["values"].eq(held("values", beat["values"]))
        m.d.comb += out.tag.eq(held("tag", beat.tag))
        m.d.comb += self.o.payload.eq(register(m, out, advance, "located_s2"))
        return m

    def _peak(self, m: Module) -> Value:
        """The row's maximum in fixed point."""
        maximum = self.i.payload.maximum
        # Our own maximum is never -0 in a row that holds +0, but a given one may be.
        sign = (_signless_zero(maximum) if self.spec.given_maximum else maximum)[15]
        return with_sign(m, "peak", fixed_magnitude(m, "peak_size", Float(maximum, FP16)), sign)

    def _begin(self, m: Module, lane: int, peak: Any) -> Value:
        """An elementwise function's position is whole already: it has nothing to add or carry."""
        x = Float(self.i.payload["values"][lane], FP16)
        size = fixed_magnitude(m, f"size{lane}", x)
        options = [
            begin_distance(m, lane, peak, x, size, window(function, self.bits))
            if function is SOFTMAX
            else Cat(size[window(function, self.bits)], Const(0, 1), _is_inside(x, function))
            for function in self.spec.functions
        ]
        return choose(self.i.payload.tag.function, options)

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


def _signless_zero(bits: Value) -> Value:
    return Cat(bits[:15], bits[15] & bits[:15].any())


def _is_inside(x: Float, function: Function) -> Value:
    magnitudes = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float64)
    positive, negative = (int(magnitudes.searchsorted(function.reach(s))) for s in (False, True))
    return x.bits[:15] < Mux(x.negative, negative, positive)
