"""Streams of blocks to FP32 dot products."""

from typing import Any

from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32
from blockspike.golden.linear.dot import DotSpec
from blockspike.hdl.arith.bits import submodule
from blockspike.hdl.arith.float_adder import FloatAdder
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.arith.timeline import Timeline, balanced_period
from blockspike.hdl.linear.accumulator import Accumulator
from blockspike.hdl.linear.dot_core import block_sum
from blockspike.hdl.linear.operands import element_fields, scale_fields
from blockspike.hdl.linear.scales import SumEncoder, has_special, scale_product
from blockspike.hdl.streams import Pipeline, beats, delay, lanes


class Dot(wiring.Component):
    """Sums the dot products of block pairs in FP32, over each run that ends with `last`.

    Each block's sum times both scales is exact, then rounded to FP32 and added in order,
    nearest-even. A NaN scale, or a NaN or infinite element, gives NaN; `overflow` says that the sum
    became infinite. One block a cycle; the result follows a run's last block by `stages` cycles.
    """

    def __init__(self, spec: DotSpec) -> None:
        self.spec = spec
        self.element_fields = {
            "a": element_fields(spec.a),
            "a_exponent": scale_fields(spec.a),
            "b": element_fields(spec.b),
            "b_exponent": scale_fields(spec.b),
        }
        self.port_notes = {
            "i": "a block of activations (a) and one of weights (b), each with its scale",
            "o": "the FP32 sum of a run of blocks",
        }
        blocks = beats(
            a=lanes(spec.a.element_bits, spec.lanes),
            a_exponent=spec.a.scale_bits,
            b=lanes(spec.b.element_bits, spec.lanes),
            b_exponent=spec.b.scale_bits,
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
        core = submodule(m, "core", "The exact integer sum of one pair of blocks.")
        line = Timeline(core, period, advance)
        integer = line.word(block_sum(line, spec, beat.a, beat.b), core_stages)
        exponent, is_nan = scale_product(m, spec, beat.a_exponent, beat.b_exponent)
        is_nan |= has_special(spec.a, beat.a) | has_special(spec.b, beat.b)

        m.submodules.fp_encoder = encoder = SumEncoder(spec, spec.lanes)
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
