"""Brings a row operation's operands from memory to the nonlinear unit and the vector unit."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import INDEX_BITS, Fault, Floats
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.floats import FP16, FP32
from blockspike.golden.nonlinear.model import MINUS_INFINITY
from blockspike.golden.vector.spec import REDUCTIONS, Operation
from blockspike.hdl.accelerator.fetch import is_softmax
from blockspike.hdl.accelerator.parts import (
    FAULT,
    OFFSET_BITS,
    ROW_OPERATION,
    Job,
    assign,
    decouple,
    fork,
    hold,
    log2,
    moves,
    new_stream,
    report,
    state,
    update,
)
from blockspike.hdl.accelerator.positions import Position
from blockspike.hdl.accelerator.read_port import read_link
from blockspike.hdl.accelerator.reader import Reader
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.floats import FloatConverter
from blockspike.hdl.streams import beats, register

JOBS = stream.Signature(ROW_OPERATION)
_ONE = FP32.bias << FP32.fraction_bits


def _words(spec: AcceleratorSpec) -> stream.Signature:
    """A beat's values as memory has them: FP32, or 16 bits each in the lower half."""
    return stream.Signature(spec.lanes * FP32.bits)


def _convert(m: Module, name: str, value: Value, *, widens: bool) -> Any:
    m.submodules[name] = part = FloatConverter(*(FP16, FP32) if widens else (FP32, FP16))
    m.d.comb += part.x.eq(value)
    return part


def _single(word: Value, lane: int, kind: Value) -> Value:
    """An FP32 or bfloat16 value, as FP32."""
    short = Cat(Const(0, 16), word.word_select(lane, 16))
    return Mux(kind == Floats.BF16, short, word.word_select(lane, 32))


class RowWalk(wiring.Component):
    """Gives the place of each pass over an operand's rows, or `by_beat` of each of their beats.

    A short y that all rows share is fetched once.
    """

    def __init__(self, spec: AcceleratorSpec, operand: str, *, by_beat: bool) -> None:
        self.spec, self.operand, self.by_beat = spec, operand, by_beat
        steps = beats(
            address=OFFSET_BITS, size=32, again=16, index=INDEX_BITS, wide=1, first=1, last=1
        )
        super().__init__({"jobs": In(JOBS), "o": Out(steps)})

    def elaborate(self, platform: Any) -> Module:
        m, name, count = Module(), self.operand, self.spec.lanes
        job, steps = Job(m, self.jobs), moves(m, "steps", self.o)
        at = Position(m, job, steps, count if self.by_beat else None, once=name == "y")
        kind = job.now[f"{name}_kind"]
        address = state("row_at", OFFSET_BITS)
        first = state("first", 1)
        onward = (at.ends_row, address + job.now[f"{name}_stride"])
        update(m, address, (job.begins, job.new[name]), onward)
        update(m, first, (job.begins, 1), (steps, at.ends_pass))
        whole = job.new.width[log2(count) :] + job.new.width[: log2(count)].any()
        values = register(m, whole, job.begins, "beats_a_row").shift_left(log2(count))
        wide = named(m, "wide", kind == Floats.FP32)
        is_kept: Any = 0
        if name == "y" and not self.by_beat:
            fits = values <= Mux(wide, self.spec.kept_bytes // 4, self.spec.kept_bytes // 2)
            is_kept = named(m, "is_kept", fits & (job.now.y_stride == 0))
            m.d.comb += self.o.payload.again.eq(Mux(is_kept, job.now.rows - 1, 0))
        m.d.comb += [
            self.o.valid.eq(job.active & kind.any()),
            job.finishes.eq(at.ends_row & (at.last_row | is_kept) | job.active & ~kind.any()),
            *assign(self.o.payload, address=address, size=Mux(wide, values * 4, values * 2)),
            *assign(self.o.payload, index=job.now.index, wide=wide, first=first, last=at.ends_pass),
        ]
        return m


class OperandReader(wiring.Component):
    """Reads x or y, a beat of the vector unit at a time."""

    def __init__(self, spec: AcceleratorSpec, operand: str) -> None:
        self.spec, self.operand = spec, operand
        ports = {"jobs": In(JOBS), "link": Out(read_link(spec.bus_bits))}
        super().__init__({**ports, "o": Out(_words(spec)), "fault": Out(FAULT)})

    def elaborate(self, platform: Any) -> Module:
        m, spec = Module(), self.spec
        sizes, tag = (spec.lanes * 32, spec.lanes * 16), data.StructLayout({"index": INDEX_BITS})
        m.submodules.fetch_walk = ahead = RowWalk(spec, self.operand, by_beat=False)
        m.submodules.unpack_walk = behind = RowWalk(spec, self.operand, by_beat=True)
        m.submodules.reader = reader = Reader(spec.buffers[f"{self.operand}_buffer"], sizes, tag)
        fork(m, self.jobs, [ahead.jobs, behind.jobs])
        wiring.connect(m, reader.link, wiring.flipped(self.link))
        for source, sink in ((ahead.o, reader.runs), (behind.o, reader.cuts), (reader.o, self.o)):
            m.d.comb += [sink.valid.eq(source.valid), source.ready.eq(sink.ready)]
        run, step, cut = ahead.o.payload, behind.o.payload, reader.cuts.payload
        m.d.comb += [
            *assign(
                reader.runs.payload,
                **{name: run[name] for name in reader.runs.payload.shape().members},
            ),
            *assign(cut, first=step.first, last=step.last, skip=step.address),
            *assign(cut, bits=Mux(step.wide, *sizes), tag=step.index),
            self.o.payload.eq(reader.o.payload.word),
            self.fault.eq(reader.fault),
        ]
        return m


class FunctionFeed(wiring.Component):
    """Gives x to the nonlinear unit as masked FP16, or passes it by."""

    def __init__(self, spec: AcceleratorSpec, operands: stream.Signature) -> None:
        self.spec = spec
        ports = {"jobs": In(JOBS), "x": In(_words(spec)), "plain": Out(_words(spec))}
        super().__init__({**ports, "operands": Out(operands), "fault": Out(FAULT)})

    def elaborate(self, platform: Any) -> Module:
        m, spec, word = Module(), self.spec, self.x.payload
        job, steps = Job(m, self.jobs), moves(m, "steps", self.x)
        at, now = Position(m, job, steps, spec.lanes), job.now
        kept, is_half = at.present() & at.visible(), named(m, "is_half", now.x_kind == Floats.FP16)
        softmax, halves, lost = named(m, "softmax", is_softmax(spec, now)), [], []
        for lane in range(spec.lanes):
            narrow = _convert(m, f"narrow{lane}", _single(word, lane, now.x_kind), widens=False)
            given = word.word_select(lane, 16)
            half = Mux(is_half, Cat(given[:-1], given[-1] & given[:-1].any()), narrow.y)
            halves.append(Mux(kept[lane], half, MINUS_INFINITY))
            lost.append(kept[lane] & ~is_half & narrow.overflow)
        fields = {"word": len(word), "last": 1, "function": 4, "softmax": 1, "lost": spec.lanes}
        ready = new_stream("ready", data.StructLayout({**fields, "index": INDEX_BITS}))
        m.d.comb += [
            ready.valid.eq(self.x.valid & job.active),
            self.x.ready.eq(ready.ready & job.active),
            job.finishes.eq(at.ends_row & at.last_row),
            *assign(
                ready.payload,
                word=Mux(now.function.any(), Cat(*halves, word[len(word) // 2 :]), word),
            ),
            *assign(ready.payload, last=at.ends_pass, function=now.function, index=now.index),
            *assign(ready.payload, softmax=softmax, lost=Cat(lost)),
        ]
        out = decouple(m, "out", ready)
        beat, applies = out.payload, named(m, "applies", out.payload.function.any())
        m.d.comb += [
            self.operands.valid.eq(out.valid & applies),
            self.plain.valid.eq(out.valid & ~applies),
            out.ready.eq(Mux(applies, self.operands.ready, self.plain.ready)),
            *assign(self.operands.payload, values=beat.word, last=beat.last),
            self.plain.payload.eq(beat.word),
        ]
        if len(spec.nonlinear.functions) > 1:
            m.d.comb += self.operands.payload.function.eq(beat.function - 1)
        infinite = Cat(value == FP16.infinity for value in self.operands.payload["values"]).any()
        overflow = self.operands.valid & Mux(beat.softmax, infinite, beat.lost.any())
        report(m, self.fault, beat.index, {Fault.FP16_OVERFLOW: overflow})
        return m


class VectorFeed(wiring.Component):
    """Pairs x, or the function's result, with y, as FP32 and with zeros for padding."""

    def __init__(
        self, spec: AcceleratorSpec, answers: stream.Signature, operands: stream.Signature
    ) -> None:
        self.spec = spec
        sources = {"plain": In(_words(spec)), "answers": In(answers), "y": In(_words(spec))}
        super().__init__({"jobs": In(JOBS), **sources, "o": Out(operands)})

    def elaborate(self, platform: Any) -> Module:
        m, spec, beat = Module(), self.spec, self.o.payload
        job, steps = Job(m, hold(m, "queued", self.jobs)), moves(m, "steps", self.o)
        at, now = Position(m, job, steps, spec.lanes), job.now
        present, visible = at.present(), at.visible()
        answers = decouple(m, "answered", self.answers)
        applies = named(m, "applies", now.function.any())
        needs_y = named(m, "needs_y", now.y_kind.any() & ~at.reduces)
        absent = Mux(now.operation == Operation.ADD, 0, _ONE)
        for lane, answer in enumerate(answers.payload["values"]):
            half = Mux(applies, answer, self.plain.payload.word_select(lane, 16))
            x = _convert(m, f"widen_x{lane}", half, widens=True).y
            x = Mux(
                applies | (now.x_kind == Floats.FP16),
                x,
                _single(self.plain.payload, lane, now.x_kind),
            )
            y = _convert(m, f"widen_y{lane}", self.y.payload.word_select(lane, 16), widens=True).y
            y = Mux(now.y_kind == Floats.FP16, y, _single(self.y.payload, lane, now.y_kind))
            m.d.comb += [
                beat.x[lane].eq(Mux(present[lane], x, 0)),
                beat.y[lane].eq(Mux(present[lane] & visible[lane], Mux(needs_y, y, absent), 0)),
            ]
        reduction = Mux(
            now.operation == Operation.CENTRE,
            *(REDUCTIONS[k] for k in (Operation.CENTRE, Operation.NORMALISE)),
        )
        has_x = Mux(applies, answers.valid, self.plain.valid)
        m.d.comb += [
            self.o.valid.eq(job.active & has_x & (self.y.valid | ~needs_y)),
            answers.ready.eq(steps & applies),
            self.plain.ready.eq(steps & ~applies),
            self.y.ready.eq(steps & needs_y),
            *assign(beat, scalar=now.scalar, last=at.ends_pass),
            *assign(beat, operation=Mux(at.reduces, reduction, now.operation)),
            job.finishes.eq(at.ends_row & at.last_row),
        ]
        return m
