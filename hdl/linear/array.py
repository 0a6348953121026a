"""The weight-stationary array's interface, which both styles share."""

from typing import Any

from amaranth import Module, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.linear.array import ArraySpec
from blockspike.hdl.linear.fused import build_fused
from blockspike.hdl.linear.operands import element_fields
from blockspike.hdl.linear.systolic import build_systolic
from blockspike.hdl.streams import beats, lanes


def tile_stream(spec: ArraySpec) -> stream.Signature:
    return beats(
        codes=lanes(spec.b.element_bits, spec.columns * spec.rows),
        exponents=lanes(spec.b.exponent_bits, spec.columns),
    )


def result_stream(spec: ArraySpec) -> stream.Signature:
    return beats(
        sums=lanes(signed(spec.sum_bits(spec.rows)), spec.columns),
        exponents=lanes(spec.exponent_sum_bits, spec.columns),
        nan=lanes(1, spec.columns),
    )


class Array(wiring.Component):
    """Multiplies each block of activations by a tile of weight blocks, one block a column.

    A beat of `w` is a whole tile, column 0 lowest. It serves the beats of `i` up to and including
    one with `last`. Each column gives its exact sum, the sum of the two exponent fields, and
    whether either block was NaN. One block a cycle, also while tiles change, provided that a tile
    serves at least `spec.tile_cycles` beats.
    """

    def __init__(self, spec: ArraySpec) -> None:
        self.spec, a, b = spec, spec.a, spec.b
        self.element_fields = {"i_codes": element_fields(a), "w_codes": element_fields(b)}
        blocks = beats(codes=lanes(a.element_bits, spec.rows), exponent=a.exponent_bits, last=1)
        super().__init__(
            {"w": In(tile_stream(spec)), "i": In(blocks), "o": Out(result_stream(spec))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        build = build_fused if self.spec.style == "fused" else build_systolic
        build(m, self.spec, self.w, self.i, self.o)
        return m
