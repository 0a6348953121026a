"""Streams of blocks to FP32 dot products."""

from typing import Any

from amaranth import Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32
from blockspike.golden.linear.dot import DotSpec
from blockspike.golden.linear.operands import OperandSpec
from blockspike.hdl.arith.float_adder import FloatAdder
from blockspike.hdl.arith.floats import Float, FloatEncoder
from blockspike.hdl.arith.timeline import Timeline, balanced_period
from blockspike.hdl.linear.accumulator import Accumulator
from blockspike.hdl.linear.dot_core import block_sum
from blockspike.hdl.linear.operands import element_fields
from blockspike.hdl.streams import Pipeline, beats, delay, lanes


def sum_encoder(spec: OperandSpec, terms: int, enable: Value | None = None) -> FloatEncoder:
    """The FP encoder for a block sum and the sum of its two exponent fields."""
    highest = spec.a.nan_exponent + spec.b.nan_exponent
    return FloatEncoder(spec.sum_bits(terms), highest, spec.unit_bias, enable)


class Dot(wiring.Component):
    """Sums the dot products of block pairs in FP32, over each run that ends with `last`.

    Each block's sum is exact, then rounded to FP32 and added in order, nearest-even. A NaN block
    gives NaN; `overflow` says that the sum became infinite. One block a cycle; the result follows
    a run's last block by `stages` cycles.
    """

    def __init__(self, spec: DotSpec) -> None:
        self.spec = spec
        self.element_fields = {"a": element_fields(spec.a), "b": element_fields(spec.b)}
        blocks = beats(
            a=lanes(spec.a.element_bits, spec.lanes),
            a_exponent=spec.a.exponent_bits,
            b=lanes(spec.b.element_bits, spec.lanes),
            b_exponent=spec.b.exponent_bits,
            last=1,
        )
        super().__init__({"i": In(blocks), "o": Out(beats(y=FP32.bits, overflow=1))})

    def elaborate(self, platform: Any) -> Module:
        m, spec, beat = Module(), self.spec, self.i.payload
        terms = beats().create(path=("term",))
        advance = Pipeline(m, self.i, terms, spec.stages - 1).advance
        after_encoder = int(spec.stages > 2)
        core_stages = spec.stages - 1 - after_encoder

        period = balanced_period(lambda line: block_sum(line, spec, beat.a, beat.b), core_stages)
        m.submodules.core = core = Module()
        line = Timeline(core, period, advance)
        integer = line.word(block_sum(line, spec, beat.a, beat.b), core_stages)
        exponent = beat.a_exponent + beat.b_exponent
        is_nan = beat.a_exponent.all() | beat.b_exponent.all()

        m.submodules.fp_encoder = encoder = sum_encoder(spec, spec.lanes)
        extremes = encoder.has_extremes
        m.submodules.fp_adder = adder = FloatAdder(subnormals=extremes, infinities=extremes)
        accumulator = Accumulator(m, terms, self.o)
        m.d.comb += [
            encoder.integer.eq(integer),
            encoder.exponent.eq(delay(m, exponent, advance, core_stages, "exponent")),
            encoder.nan.eq(delay(m, is_nan, advance, core_stages, "is_nan")),
            adder.a.eq(accumulator.so_far),
            adder.b.eq(delay(m, encoder.y, advance, after_encoder, "term")),
        ]
        last = delay(m, beat.last, advance, spec.stages - 1, "last")
        accumulator.store(adder.y, last, Float(adder.y, FP32).is_infinite if extremes else None)
        return m
