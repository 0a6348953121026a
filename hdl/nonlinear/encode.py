"""The multipliers and the output encoder."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import data

from blockspike.golden.floats import FP16
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.floats import FloatRounder
from blockspike.hdl.arith.timeline import Timeline
from blockspike.hdl.nonlinear.multiply import multiply_lanes
from blockspike.hdl.nonlinear.route import FACTOR_BIAS, operand_fields
from blockspike.hdl.nonlinear.stage import Stage
from blockspike.hdl.streams import Pipeline, delay, lanes, register

_KEPT_BITS = 12  # FP16's significand and the bit that rounds it
# In XOR delays. The first stage then ends where the product is down to two rows.
_MULTIPLIER_PERIOD = 9
_KIND = data.StructLayout({"sign": 1, "infinite": 1, "nan": 1})


class Encoder(Stage):
    """Multiplies exactly, then rounds once to FP16: to nearest, ties away from zero."""

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, operand_fields(spec), {"values": lanes(16, spec.lanes)})
        entries = spec.entries
        # How far left a product may have to move. A subnormal factor adds to that only if a table
        # above 1 can lift it into the normal range.
        self.slack = max(entries.leading_zeros + 1, 2) + 10 * entries.amplifies
        # The exponent fields that a finite product can have. A probability is below 2.
        highest = 2 * FP16.bias if spec.elementwise else FP16.bias
        self.exponents = (-63, 63 if entries.amplifies else highest)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        beat = self.i.payload
        advance = Pipeline(m, self.i, self.o, 3).advance
        magnitudes = [result.magnitude for result in beat.results]
        significands = [factor.significand for factor in beat.factors]
        top = len(magnitudes[0]) + len(significands[0])
        bottom = top - _KEPT_BITS - self.slack
        line = Timeline(m, _MULTIPLIER_PERIOD, advance)
        products = multiply_lanes(
            line, "product", magnitudes, significands, range(max(bottom, 0), top), stage=1
        )
        encoded = []
        for lane, product in enumerate(products):
            scale = self._scale(m, lane, top, beat.results[lane], beat.factors[lane])
            scale = register(m, scale, advance, f"scale{lane}_s1")
            placed = self._place(m, lane, product.shift_left(max(-bottom, 0)), scale)
            encoded.append(self._round(m, lane, register(m, placed, advance, f"placed{lane}_s2")))
        m.d.comb += [
            self.o.payload["values"].eq(register(m, Cat(encoded), advance, "encoded_s3")),
            self.o.payload.tag.eq(delay(m, beat.tag, advance, 3, "tag")),
        ]
        return m

    def _scale(self, m: Module, lane: int, top: int, result: Any, factor: Any) -> Any:
        """A product's exponent field, if its leading one is as low as it can be."""
        offset = top - 1 - self.slack + self.spec.entries.top - FACTOR_BIAS + FP16.bias
        layout = data.StructLayout({"exponent": signed(7), "kind": _KIND})
        scale = Signal(layout, name=f"scale{lane}")
        m.d.comb += [
            scale.exponent.eq(factor.exponent + offset - result.shift),
            scale.kind.sign.eq(factor.sign ^ result.sign.any()),
            scale.kind.infinite.eq(factor.infinite),
            scale.kind.nan.eq(factor.nan),
        ]
        return scale

    def _place(self, m: Module, lane: int, product: Value, scale: Any) -> Any:
        """Normalise a product, as if FP16 had no least exponent."""
        layout = {"bits": _KEPT_BITS, "exponent": signed(7), "kind": _KIND}
        placed = Signal(data.StructLayout(layout), name=f"placed{lane}")
        places: Any = 0
        for higher in range(1, self.slack + 1):
            places = Mux(product[_KEPT_BITS - 1 + higher], higher, places)
        places = named(m, f"places{lane}", places)
        m.d.comb += [
            placed.bits.eq(product >> places),
            placed.exponent.eq(scale.exponent + places),
            placed.kind.eq(scale.kind),
        ]
        return placed

    def _round(self, m: Module, lane: int, placed: Any) -> Value:
        m.submodules[f"rounder{lane}"] = rounder = FloatRounder(
            FP16, _KEPT_BITS, self.exponents, normalised=True, ties_away=True
        )
        m.d.comb += [
            rounder.x.magnitude.eq(placed.bits),
            rounder.x.exponent.eq(placed.exponent),
            rounder.x.negative.eq(placed.kind.sign),
            rounder.x.infinite.eq(placed.kind.infinite),
            rounder.x.nan.eq(placed.kind.nan),
        ]
        return rounder.y
