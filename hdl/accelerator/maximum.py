"""The max unit."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.floats import FP16, FP32
from blockspike.hdl.accelerator.parts import word
from blockspike.hdl.arith.bits import maximum
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.nonlinear.maximum import MaximumTree
from blockspike.hdl.streams import Pipeline, beats, register


class MaxUnit(wiring.Component):
    """Finds each row's largest value for softmax, and each block's largest exponent for the
    output encoder, so that neither needs a search or a buffer of its own for it.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "row": In(beats(values=word(spec, FP16.bits), last=1)),
                "row_maximum": Out(stream.Signature(FP16.bits)),
                "block_valid": In(1),
                "block_values": In(word(spec)),
                "block_last": In(1),
                "block_peak": Out(FP32.exponent_bits),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        if self.spec.nonlinear.has_softmax:
            m.submodules.tree = tree = MaximumTree(self.spec.nonlinear)
            wiring.connect(m, wiring.flipped(self.row), tree.i)
            advance = Pipeline(m, tree.o, self.row_maximum, 1).advance
            m.d.comb += self.row_maximum.payload.eq(register(m, tree.o.payload, advance, "largest"))
        mid_block = Signal()
        fields = [Float(value, FP32).field for value in self.block_values]
        peak = maximum(m, "peak", [*fields, Mux(mid_block, self.block_peak, 0)])
        with m.If(self.block_valid):
            m.d.sync += [self.block_peak.eq(peak), mid_block.eq(~self.block_last)]
        return m
