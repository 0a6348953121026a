"""The multipliers and the output encoder."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from blockspike.golden.nonlinear.model import INFINITY, NAN
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.nonlinear.route import FACTOR_BIAS, operand_fields
from blockspike.hdl.nonlinear.stage import Stage, named
from blockspike.hdl.streams import Pipeline, delay, lanes, register

_KEPT_BITS = 12  # FP16's significand and the bit that rounds it
_FP16_BIAS = 15


class Encoder(Stage):
    """Multiplies exactly, then rounds once to FP16: to nearest, ties away from zero."""

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, operand_fields(spec), {"values": lanes(16, spec.lanes)})
        entries = spec.entries
        # How far left a product may have to move. A subnormal factor adds to that only if a table
        # above 1 can lift it into the normal range.
        self.slack = max(entries.leading_zeros + 1, 2) + 10 * entries.amplifies

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beat = self.i.payload
        advance = Pipeline(m, self.i, self.o, 2).advance
        encoded = []
        for lane, operands in enumerate(zip(beat.results, beat.factors, strict=True)):
            product = register(m, self._multiply(m, lane, *operands), advance, f"product{lane}_s1")
            encoded.append(self._round(m, lane, product))
        m.d.comb += [
            self.o.payload["values"].eq(register(m, Cat(encoded), advance, "encoded_s2")),
            self.o.payload.tag.eq(delay(m, beat.tag, advance, 2, "tag")),
        ]
        return m

    def _multiply(self, m: Module, lane: int, result: Any, factor: Any) -> Any:
        entries, width = self.spec.entries, _KEPT_BITS + self.slack
        layout = {"bits": width, "least_shift": range(width + 1), "exponent": 6}
        product = Signal(
            data.StructLayout(layout | {"sign": 1, "infinite": 1, "nan": 1}), name=f"product{lane}"
        )
        exact = named(m, f"exact{lane}", result.magnitude * factor.significand)
        # The exponent field that the result has if its leading one is as low as it can be.
        offset = len(exact) - 1 - self.slack + entries.top - FACTOR_BIAS + _FP16_BIAS
        lowest = named(m, f"lowest{lane}", factor.exponent + offset - result.shift, signed(8))
        shortfall = named(m, f"shortfall{lane}", 1 - lowest)
        m.d.comb += [
            product.bits.eq(exact.shift_right(len(exact) - width)),
            product.least_shift.eq(Mux(lowest > 0, 0, Mux(shortfall > width, width, shortfall))),
            product.exponent.eq(lowest),
            product.sign.eq(factor.sign ^ result.sign.any()),
            product.infinite.eq(factor.infinite),
            product.nan.eq(factor.nan),
        ]
        return product

    def _round(self, m: Module, lane: int, product: Any) -> Value:
        normalising: Any = 0
        for places in range(1, self.slack + 1):
            normalising = Mux(product.bits[_KEPT_BITS - 1 + places], places, normalising)
        normalising = named(m, f"normalising{lane}", normalising)
        shift = Mux(product.least_shift > normalising, product.least_shift, normalising)
        shift = named(m, f"shift{lane}", shift)
        kept = named(m, f"kept{lane}", product.bits >> shift, _KEPT_BITS)
        exponent = Mux(kept[-1], (product.exponent + normalising)[:6], 0)
        rounded = named(m, f"rounded{lane}", Cat(kept[1:-1], exponent) + kept[0])
        magnitude = rounded[:15]
        if self.spec.entries.amplifies:
            magnitude = Mux(rounded >= INFINITY, INFINITY, magnitude)
        magnitude = named(m, f"magnitude{lane}", Mux(product.infinite, INFINITY, magnitude))
        return Mux(product.nan, NAN, Cat(magnitude, product.sign & magnitude.any()))
