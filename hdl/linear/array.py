"""The weight-stationary array's interface, which both styles share."""

from typing import Any

from amaranth import Module, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.linear.array import ArraySpec
from blockspike.hdl.linear.fused import build_fused
from blockspike.hdl.linear.operands import element_fields
from blockspike.hdl.linear.systolic import build_systolic
from blockspike.hdl.streams import beats, lanes


class Array(wiring.Component):
    """Multiplies each block of activations by a tile of weight blocks, one block a column.

    A beat of `w` is a whole tile, column 0 lowest. It serves the beats of `i` up to and including
    one with `last`. Each column gives its exact sum, the sum of the two exponent fields, and
    whether either block was NaN. One block a cycle, also while tiles change, provided that a tile
    serves at least `spec.tile_cycles` beats.
    """

    def __init__(self, spec: ArraySpec) -> None:
        self.spec, a, b, columns = spec, spec.a, spec.b, spec.columns
        self.element_fields = {"i_codes": element_fields(a), "w_codes": element_fields(b)}
        tiles = beats(
            codes=lanes(b.element_bits, columns * spec.rows),
            exponents=lanes(b.exponent_bits, columns),
        )
        blocks = beats(codes=lanes(a.element_bits, spec.rows), exponent=a.exponent_bits, last=1)
        results = beats(
            sums=lanes(signed(spec.sum_bits(spec.rows)), columns),
            exponents=lanes(max(a.exponent_bits, b.exponent_bits) + 1, columns),
            nan=lanes(1, columns),
        )
        super().__init__({"w": In(tiles), "i": In(blocks), "o": Out(results)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        build = build_fused if self.spec.style == "fused" else build_systolic
        build(m, self.spec, self.w, self.i, self.o)
        return m
