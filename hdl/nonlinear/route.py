"""Finds what each table result is to be multiplied by, which is where the functions part ways."""

from typing import Any

import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from blockspike.golden.floats import FP16
from blockspike.golden.nonlinear.functions import Function
from blockspike.golden.nonlinear.spec import RECIPROCAL_BITS, SUM_FRACTION_BITS, NonlinearSpec
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.nonlinear.divide import RowDivider, exp_entries, sum_leads
from blockspike.hdl.nonlinear.stage import Stage, is_softmax, result, result_fields
from blockspike.hdl.streams import lanes

#: Worth `significand * 2^(exponent - FACTOR_BIAS)`: FP16 unpacked, with room for small reciprocals.
FACTOR = data.StructLayout(
    {"significand": 11, "exponent": signed(6), "sign": 1, "infinite": 1, "nan": 1}
)
FACTOR_BIAS = 25


def operand_fields(spec: NonlinearSpec) -> dict[str, Any]:
    return {
        "results": lanes(result(spec.entries), spec.lanes),
        "factors": lanes(FACTOR, spec.lanes),
    }


class Router(Stage):
    """Softmax beats go through the divider. Others pass it by, as soon as it is empty."""

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, result_fields(spec), operand_fields(spec))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat = self.spec, self.i.payload
        dividing = named(m, "dividing", is_softmax(spec, beat.tag))
        busy = Signal()
        valid, ready = self.i.valid & ~dividing, self.o.ready & ~busy
        operands = []
        if spec.elementwise:
            operands.append(self._direct(m))
        if spec.has_softmax:
            m.submodules.divider = divider = RowDivider(spec)
            operands.append(self._divided(m, divider))
            m.d.comb += [
                divider.i.valid.eq(self.i.valid & dividing),
                divider.o.ready.eq(self.o.ready),
            ]
            valid, ready = Mux(busy, divider.o.valid, valid), Mux(dividing, divider.i.ready, ready)
            if spec.elementwise:
                held = Signal(range(spec.row_beats + spec.reciprocal_wait + 2))
                enters, leaves = (end.valid & end.ready for end in (divider.i, divider.o))
                m.d.sync += held.eq(held + enters - leaves)
                # A register of its own, since every earlier stage's enable hangs on it.
                m.d.sync += busy.eq(enters | held[1:].any() | held[0] & ~leaves)
            else:
                m.d.comb += busy.eq(1)
        m.d.comb += [
            self.o.valid.eq(valid),
            self.i.ready.eq(ready),
            self.o.payload.eq(choose(busy, operands)),
        ]
        return m

    def _direct(self, m: Module) -> Any:
        spec, beat = self.spec, self.i.payload
        direct = Signal.like(self.o.payload, name="direct")
        m.d.comb += [direct.results.eq(beat.results), direct.tag.eq(beat.tag)]
        for lane, factor in enumerate(direct.factors):
            x = beat.carried["values"][lane]
            options = [_factor(f, x, beat.carried.inside[lane]) for f in spec.elementwise]
            options[:0] = options[: spec.has_softmax]  # code 0 is then never chosen
            chosen = Float(named(m, f"factor{lane}", choose(beat.tag.function, options)), FP16)
            m.d.comb += [
                factor.significand.eq(chosen.significand),
                factor.exponent.eq(chosen.exponent),
                factor.sign.eq(chosen.negative),
                factor.infinite.eq(chosen.field.all()),
                factor.nan.eq(Float(x, FP16).is_nan | beat.tag.error),
            ]
        return direct

    def _divided(self, m: Module, divider: RowDivider) -> Any:
        spec, beat = self.spec, self.i.payload
        taken, given = divider.i.payload, divider.o.payload
        offset = spec.entries.top - exp_entries(spec).top
        divided = Signal.like(self.o.payload, name="divided")
        inverse = Signal(FACTOR)
        exponent = FACTOR_BIAS - RECIPROCAL_BITS + SUM_FRACTION_BITS - sum_leads(spec).start
        m.d.comb += [
            taken.findings.eq(beat.carried.findings),
            taken.tag.eq(beat.tag),
            inverse.significand.eq(Cat(given.reciprocal.fraction, 1)),
            inverse.exponent.eq(exponent - given.reciprocal.lead),
            inverse.nan.eq(given.reciprocal.invalid | given.tag.error),
            divided.tag.eq(given.tag),
        ]
        for lane in range(spec.lanes):
            m.d.comb += [
                taken.powers[lane].magnitude.eq(beat.results[lane].magnitude),
                taken.powers[lane].shift.eq(beat.results[lane].shift - offset),
                divided.results[lane].magnitude.eq(given.powers[lane].magnitude),
                divided.results[lane].shift.eq(given.powers[lane].shift + offset),
                divided.factors[lane].eq(inverse),
            ]
        return divided


def _factor(function: Function, x: Value, inside: Value) -> Value:
    """FP16 bits: the input or 1 inside the active range, and the asymptote outside it."""

    def bits(term: Any) -> Any:
        return x if term == "x" else Const(int(np.float16(term).view(np.uint16)), 16)

    asymptote = Mux(x[15], bits(function.below), bits(function.above))
    return Mux(inside, bits("x" if function.gated else 1), asymptote)
