"""The way out of the output buffer: masking, and the nonlinear unit's operands and results."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.commands import FUNCTIONS, function_codes
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.floats import FP16, FP32
from blockspike.golden.nonlinear.model import MINUS_INFINITY
from blockspike.hdl.accelerator.parts import JOB, Loops, word
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.floats import FloatConverter
from blockspike.hdl.nonlinear.nonlinear import Nonlinear
from blockspike.hdl.streams import Pipeline, beats, register


class Drain(wiring.Component):
    """Reads the sums row by row and gives FP32 results; `o.last` ends a row.

    With a function they are rounded to FP16 and go through the nonlinear unit. A softmax row is
    read twice, the first time for the max unit.
    """

    def __init__(self, spec: AcceleratorSpec, nonlinear: Nonlinear) -> None:
        self.spec = spec
        super().__init__(
            {
                "job": In(JOB),
                "start": In(1),
                "busy": Out(1),
                "overflow": Out(1),
                "read_address": Out(range(spec.output_words)),
                "read_enable": Out(1),
                "read_data": In(word(spec)),
                "row": Out(beats(values=word(spec, FP16.bits), last=1)),
                "row_maximum": In(stream.Signature(FP16.bits)),
                "operands": Out(nonlinear.signature.members["i"].signature.flip()),
                "answers": In(nonlinear.signature.members["o"].signature),
                "o": Out(beats(values=word(spec), last=1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, job = Module(), self.job
        is_plain = named(m, "is_plain", job.function == 0)
        is_softmax = named(m, "is_softmax", job.function == FUNCTIONS.index("softmax"))
        sums, kept = self._read(m, is_softmax)
        to_function, results = (beats().create(path=(n,)) for n in ("to_function", "results"))
        self._feed_function(m, to_function, sums.payload, kept, is_softmax)

        advance = Pipeline(m, results, self.o, 1, "out").advance
        last = named(m, "last", Mux(is_plain, sums.payload.last, self.answers.payload.last))
        final_lane = named(m, "final_lane", (job.width - 1)[: self._lane_bits])
        values = []
        for lane, answer in enumerate(self.answers.payload["values"]):
            m.submodules[f"widen{lane}"] = widen = FloatConverter(FP16, FP32)
            m.d.comb += widen.x.eq(answer)
            padding = last & (final_lane < lane) if lane else 0
            plain = Mux(kept[lane], self.read_data[lane], 0)
            values.append(Mux(is_plain, plain, Mux(padding, 0, widen.y)))
        given = Loops(
            m,
            "given",
            self.start,
            self.o.valid & self.o.ready & self.o.payload.last,
            {"row": job.rows},
        )
        m.d.comb += [
            to_function.valid.eq(sums.valid & ~is_plain),
            sums.ready.eq(Mux(is_plain, results.ready, to_function.ready)),
            results.valid.eq(Mux(is_plain, sums.valid, self.answers.valid)),
            self.answers.ready.eq(results.ready),
            self.o.payload["values"].eq(register(m, Cat(values), advance, "result")),
            self.o.payload.last.eq(register(m, last, advance, "result_last")),
            self.busy.eq(given.busy),
        ]
        return m

    @property
    def _lane_bits(self) -> int:
        return self.spec.columns.bit_length() - 1

    def _read(self, m: Module, is_softmax: Value) -> tuple[Any, Value]:
        """A stream that goes with `read_data`, and which of its lanes are not masked."""
        job = self.job
        wanted = beats().create(path=("wanted",))
        sums = beats(last=1, scouting=1).create(path=("sums",))
        advance = Pipeline(m, wanted, sums, 1, "read").advance
        counts = {"group": job.groups, "visit": Mux(is_softmax, 2, 1), "row": job.rows}
        loops = Loops(m, "walk", self.start, wanted.valid & advance, counts)
        group, row = loops.index["group"], loops.index["row"]
        offset = loops.offset(
            job.groups, len(self.read_address), grows=loops.ends["visit"], clears=0
        )
        columns = [Cat(Const(lane, self._lane_bits), group) for lane in range(self.spec.columns)]
        limit = named(m, "limit", job.visible + row)
        kept = Cat((c < job.width) & ((job.visible == 0) | (c < limit)) for c in columns)
        scouting = is_softmax & (loops.index["visit"] == 0)
        m.d.comb += [
            wanted.valid.eq(loops.busy),
            self.read_address.eq(offset + group),
            self.read_enable.eq(advance & loops.busy),
            sums.payload.last.eq(register(m, loops.ends["group"], advance, "ends_row")),
            sums.payload.scouting.eq(register(m, scouting, advance, "scouting")),
        ]
        return sums, register(m, kept, advance, "kept")

    def _feed_function(self, m: Module, source: Any, tag: Any, kept: Value, softmax: Value) -> None:
        halves, overflows = [], []
        for lane, value in enumerate(self.read_data):
            m.submodules[f"narrow{lane}"] = narrow = FloatConverter(FP32, FP16)
            m.d.comb += narrow.x.eq(value)
            halves.append(Mux(kept[lane], narrow.y, MINUS_INFINITY))
            overflows.append(kept[lane] & narrow.overflow)
        narrowed = beats().create(path=("narrowed",))
        advance = Pipeline(m, source, narrowed, 1, "narrow").advance
        values, tag = register(m, Cat(halves), advance, "halves"), register(m, tag, advance, "tag")
        operands, maximum = self.operands, self.row_maximum
        may_go = named(m, "may_go", ~softmax | maximum.valid)
        m.d.comb += [
            self.overflow.eq(narrowed.valid & register(m, Cat(overflows), advance, "lost").any()),
            self.row.valid.eq(narrowed.valid & tag.scouting),
            operands.valid.eq(narrowed.valid & ~tag.scouting & may_go),
            narrowed.ready.eq(Mux(tag.scouting, self.row.ready, operands.ready & may_go)),
            maximum.ready.eq(operands.valid & operands.ready & tag.last),
        ]
        for beat in (self.row.payload, operands.payload):
            m.d.comb += [beat["values"].eq(values), beat.last.eq(tag.last)]
        if self.spec.nonlinear.given_maximum:
            m.d.comb += operands.payload.maximum.eq(Mux(softmax, maximum.payload, 0))
        for index, code in list(enumerate(function_codes(self.spec)))[1:]:
            with m.If(self.job.function == code):
                m.d.comb += operands.payload.function.eq(index)
