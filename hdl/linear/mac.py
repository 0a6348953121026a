"""Single-lane multiply-accumulate units: the paper's, and the INT8 and FP16 baselines."""

from typing import Any

from amaranth import Module, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP16, FP32
from blockspike.golden.linear.mac import (
    Fp16MacSpec,
    Int8MacSpec,
    IntegerMacSpec,
    MacSpec,
    operands_of,
)
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.float_adder import FloatAdder
from blockspike.hdl.arith.floats import Float, FloatRounder, round_float
from blockspike.hdl.linear.accumulator import Accumulator
from blockspike.hdl.linear.mac_parts import multiply_add
from blockspike.hdl.linear.operands import element_fields
from blockspike.hdl.streams import beats

_PORT_NOTES = {"i": "an activation (a) and a weight (b)", "o": "the sum of a run's products"}


class _IntegerMac(wiring.Component):
    def __init__(self, spec: IntegerMacSpec) -> None:
        operands = operands_of(spec)
        self.element_fields = {"a": element_fields(operands.a), "b": element_fields(operands.b)}
        self.port_notes = _PORT_NOTES
        super().__init__(
            {
                "i": In(beats(a=operands.a.element_bits, b=operands.b.element_bits, last=1)),
                "o": Out(beats(y=signed(operands.sum_bits(spec.block_size)), overflow=1)),
            }
        )

    def add_product(self, m: Module, so_far: Value) -> Value:
        raise NotImplementedError

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        accumulator = Accumulator(m, self.i, self.o)
        before, after = accumulator.so_far, self.add_product(m, accumulator.so_far)
        # A product is under a quarter of the range, so only a wrap joins the two outer quarters.
        wrapped = (before[-1] ^ before[-2]) & (after[-1] ^ after[-2]) & (before[-1] ^ after[-1])
        accumulator.store(after, self.i.payload.last, wrapped)
        return m


class Mac(_IntegerMac):
    """The paper's MAC: sums a * b exactly over each run of beats that ends with `last`.

    One product a cycle, with a latency of one. A run of up to `block_size` products cannot
    overflow; a longer one that does sets `overflow`.
    """

    def __init__(self, spec: MacSpec) -> None:
        self.spec = spec
        super().__init__(spec)

    def add_product(self, m: Module, so_far: Value) -> Value:
        beat, spec = self.i.payload, self.spec
        return multiply_add(m, spec, spec.adder, beat.a, beat.b, so_far, len(so_far))


class Int8Mac(_IntegerMac):
    """The baseline for `Mac` with two's complement 8-bit operands."""

    def __init__(self, spec: Int8MacSpec) -> None:
        super().__init__(spec)

    def add_product(self, m: Module, so_far: Value) -> Value:
        product = self.i.payload.a.as_signed() * self.i.payload.b.as_signed()
        return named(m, "added", (so_far + product)[: len(so_far)])


class Fp16Mac(wiring.Component):
    """Sums exact FP16 products in FP32, nearest-even, over each run that ends with `last`.

    One product a cycle, with a latency of one. Subnormals, infinities and NaN follow IEEE 754.
    """

    def __init__(self, spec: Fp16MacSpec) -> None:
        self.port_notes = _PORT_NOTES
        super().__init__(
            {"i": In(beats(a=FP16.bits, b=FP16.bits, last=1)), "o": Out(beats(y=FP32.bits))}
        )

    def elaborate(self, platform: Any) -> Module:
        m, beat = Module(), self.i.payload
        a, b = Float(beat.a, FP16), Float(beat.b, FP16)
        offset = FP32.bias + 1 - 2 * FP16.bias
        infinite = named(m, "infinite", a.field.all() | b.field.all())
        has_zero = ~beat.a[:-1].any() | ~beat.b[:-1].any()
        product = round_float(
            m,
            FloatRounder(FP32, 2 * len(a.significand), (offset + 2, offset + 62)),
            magnitude=a.significand * b.significand,
            exponent=a.exponent + b.exponent + offset,
            negative=a.negative ^ b.negative,
            infinite=infinite,
            nan=a.is_nan | b.is_nan | (infinite & has_zero),
        )
        accumulator = Accumulator(m, self.i, self.o)
        m.submodules.adder = adder = FloatAdder(subnormals=False)
        m.d.comb += [adder.a.eq(accumulator.so_far), adder.b.eq(product)]
        accumulator.store(adder.y, beat.last)
        return m
