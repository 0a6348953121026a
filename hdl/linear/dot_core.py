"""A block's dot product from one compressor tree."""

from typing import Any

from amaranth import Module, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.linear.dot_core import DotCoreSpec
from blockspike.golden.linear.operands import ProductSpec
from blockspike.hdl.arith.heap import BitHeap
from blockspike.hdl.arith.timeline import Plane, Timeline
from blockspike.hdl.linear.dsp import PlainProducts
from blockspike.hdl.linear.operands import element_fields, split
from blockspike.hdl.linear.products import Multiplier, multiplier_for
from blockspike.hdl.streams import lanes

_PRODUCTS = "Every lane's product. A vector with a bit for each lane holds the same bit of each."
_TREE = "Adds the products' bits, earliest first. sum_cC_S is step S in column C."

#: Activations, with all the work done that needs no weights.
Prepared = Multiplier | PlainProducts


def prepare_activations(line: Timeline, spec: ProductSpec, a: Value, *, shared: bool) -> Prepared:
    if spec.multiplier == "dsp":
        return PlainProducts.prepare(line, a, spec.a)
    return multiplier_for(spec.a, spec.b).prepare(line, split(line, "a", a, spec.a), shared=shared)


def sum_products(line: Timeline, spec: ProductSpec, a: Prepared, b: Value) -> list[Plane]:
    """The bits of the exact sum, lowest first."""
    if isinstance(a, PlainProducts):
        return [a.total(line, b, spec)]
    heap = BitHeap(line, "sum", spec.sum_bits(len(Value.cast(b)) // spec.b.element_bits))
    a.accumulate(line, heap, split(line, "b", b, spec.b))
    line.begin_part("compressor_tree", _TREE)
    return heap.total()


def block_sum(line: Timeline, spec: ProductSpec, a: Value, b: Value) -> list[Plane]:
    line.begin_part("products", _PRODUCTS)
    return sum_products(line, spec, prepare_activations(line, spec, a, shared=False), b)


class DotCore(wiring.Component):
    """y = the sum over the lanes of a * b, exact, in the product of the two blocks' units.

    Combinational. `y` is wide enough for any codes. FP8's NaN and infinity are left to the
    caller: here they count as the numbers that their bits would otherwise stand for.
    """

    def __init__(self, spec: DotCoreSpec) -> None:
        self.spec = spec
        self.element_fields = {"a": element_fields(spec.a), "b": element_fields(spec.b)}
        self.port_notes = {
            "a": "activations, lane 0 lowest",
            "b": "weights, lane 0 lowest",
            "y": "their dot product, in two's complement",
        }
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
