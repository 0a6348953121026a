"""A block's dot product from one compressor tree."""

from typing import Any

from amaranth import Module, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.linear.dot_core import DotCoreSpec
from blockspike.golden.linear.operands import OperandSpec
from blockspike.hdl.arith.heap import BitHeap
from blockspike.hdl.arith.timeline import Plane, Timeline
from blockspike.hdl.linear.operands import element_fields, split
from blockspike.hdl.linear.products import Multiplier, multiplier_for
from blockspike.hdl.streams import lanes


def prepare_activations(line: Timeline, spec: OperandSpec, a: Value, *, shared: bool) -> Multiplier:
    return multiplier_for(spec.a, spec.b).prepare(line, split(line, "a", a, spec.a), shared=shared)


def sum_products(line: Timeline, spec: OperandSpec, a: Multiplier, b: Value) -> list[Plane]:
    """The bits of the exact sum, lowest first."""
    count = len(Value.cast(b)) // spec.b.element_bits
    heap = BitHeap(line, "sum", spec.sum_bits(count))
    a.accumulate(line, heap, split(line, "b", b, spec.b))
    line.begin_part("compressor_tree")
    return heap.total()


def block_sum(line: Timeline, spec: OperandSpec, a: Value, b: Value) -> list[Plane]:
    line.begin_part("products")
    return sum_products(line, spec, prepare_activations(line, spec, a, shared=False), b)


class DotCore(wiring.Component):
    """y = the sum over the lanes of a * b, exact, in the product of the two blocks' units.

    Combinational. `y` is wide enough for any codes.
    """

    def __init__(self, spec: DotCoreSpec) -> None:
        self.spec = spec
        self.element_fields = {"a": element_fields(spec.a), "b": element_fields(spec.b)}
        super().__init__(
            {
                "a": In(lanes(spec.a.element_bits, spec.lanes)),
                "b": In(lanes(spec.b.element_bits, spec.lanes)),
                "y": Out(signed(spec.sum_bits(spec.lanes))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        line = Timeline(m)
        m.d.comb += self.y.eq(line.word(block_sum(line, self.spec, self.a, self.b), 0))
        return m
