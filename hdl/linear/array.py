"""The weight-stationary array's interface, which both styles share."""

from typing import Any

from amaranth import Module, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.linear.array import ArraySpec
from blockspike.hdl.linear.fused import build_fused
from blockspike.hdl.linear.operands import element_fields, scale_fields
from blockspike.hdl.linear.systolic import build_systolic
from blockspike.hdl.streams import beats, lanes


def tile_stream(spec: ArraySpec) -> stream.Signature:
    return beats(
        codes=lanes(spec.b.element_bits, spec.columns * spec.rows),
        exponents=lanes(spec.b.scale_bits, spec.columns),
    )


def result_stream(spec: ArraySpec) -> stream.Signature:
    return beats(
        sums=lanes(signed(spec.sum_bits(spec.rows)), spec.columns),
        exponents=lanes(spec.scale_product_bits, spec.columns),
        nan=lanes(1, spec.columns),
    )


class Array(wiring.Component):
    """Multiplies each block of activations by a tile of weight blocks, one block a column.

    A beat of `w` is a whole tile, column 0 lowest. It serves the beats of `i` up to and including
    one with `last`. Each column gives its exact sum, the product of the two scales, and whether
    either block held a NaN. That product is the sum of the exponent fields, above the product of
    the significands if either scale has a mantissa. One block a cycle, also while tiles change,
    provided that a tile serves at least `spec.tile_cycles` beats.
    """

    def __init__(self, spec: ArraySpec) -> None:
        self.spec, a, b = spec, spec.a, spec.b
        low = spec.factor_bits
        product = {"exponent": (spec.scale_product_bits - 1, low), "factor": (low - 1, 0)}
        self.element_fields = {
            "i_codes": element_fields(a),
            "i_exponent": scale_fields(a),
            "w_codes": element_fields(b),
            "w_exponents": scale_fields(b),
            **({"o_exponents": product} if low else {}),
        }
        self.port_notes = {
            "w": "a tile: one block of weights and its scale for each column",
            "i": "a block of activations and its scale",
            "o": "each column's integer sum, product of scales and NaN flag",
        }
        blocks = beats(codes=lanes(a.element_bits, spec.rows), exponent=a.scale_bits, last=1)
        super().__init__(
            {"w": In(tile_stream(spec)), "i": In(blocks), "o": Out(result_stream(spec))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        build = build_fused if self.spec.style == "fused" else build_systolic
        build(m, self.spec, self.w, self.i, self.o)
        return m
