"""The buffer in which a row waits for a figure that depends on all of it."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring

from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.arith.bits import named
from blockspike.hdl.nonlinear.stage import ends_group, tag
from blockspike.hdl.queues import Queue, RamQueue
from blockspike.hdl.streams import Pipeline, register


def hold_rows(
    m: Module, spec: NonlinearSpec, source: Any, kept: Any, reducer: Any, wait: int, sink: Any
) -> tuple[Any, Any]:
    """Keep each group of beats until `reducer` has summed it up, `wait` cycles after its last.

    `source`'s beats go both to `reducer.i`, whose payload the caller drives, and into a buffer,
    as `kept`. Returns what was kept and its group's summary, for the caller to put on `sink`.
    The buffer takes one row while it gives the one before, so rows follow with no gap.
    """
    rows: Any
    if spec.buffers_in_ram:
        rows = RowBuffer(spec, kept.shape(), wait)
    else:
        rows = Queue(kept.shape(), spec.row_beats + wait - 1, registered=True)
    m.submodules.rows = rows
    summary = _hold_summaries(m, reducer.o)
    m.d.comb += [
        rows.i.payload.eq(kept),
        rows.i.valid.eq(source.valid & reducer.i.ready),
        reducer.i.valid.eq(source.valid & rows.i.ready),
        source.ready.eq(rows.i.ready & reducer.i.ready),
        sink.valid.eq(rows.o.valid & summary.valid),
        rows.o.ready.eq(sink.ready & summary.valid),
        summary.ready.eq(sink.ready & rows.o.valid & ends_group(spec, rows.o.payload.tag)),
    ]
    return rows.o.payload, summary.payload


class RowBuffer(wiring.Component):
    """Holds the longest row, and gives a row's beats once its last has come.

    The RAMs are exactly a row deep and a beat's values wide, since macros come in powers of two.
    So the further beats that arrive during the `wait` stand in registers behind them, and tags are
    kept apart, one for each group: only a group's last beat has `last` or `error` set.
    """

    def __init__(self, spec: NonlinearSpec, beat: data.StructLayout, wait: int) -> None:
        self.spec, self.wait = spec, wait
        (self.field,) = (name for name in beat.members if name != "tag")
        ends = stream.Signature(beat)
        super().__init__({"i": wiring.In(ends), "o": wiring.Out(ends)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat, out = self.spec, self.i.payload, self.o.payload
        shape = beat[self.field].shape()
        group = data.StructLayout({"tag": tag(spec), "last_index": range(spec.row_beats)})
        m.submodules.words = words = RamQueue(shape, spec.row_beats)
        m.submodules.groups = groups = Queue(group, self.wait + 1)
        oldest = words.o
        for stage in range(1, self.wait - 1):
            held = stream.Signature(shape).create(path=(f"held{stage}",))
            advance = Pipeline(m, oldest, held, 1, f"held{stage}").advance
            m.d.comb += held.payload.eq(register(m, oldest.payload, advance, f"word_s{stage}"))
            oldest = held
        closing = named(m, "closing", ends_group(spec, beat.tag))
        ending = Signal(name="ending")
        m.d.comb += [
            self.i.ready.eq(words.i.ready & groups.i.ready),
            words.i.valid.eq(self.i.valid & groups.i.ready),
            words.i.payload.eq(beat[self.field]),
            groups.i.valid.eq(self.i.valid & words.i.ready & closing),
            groups.i.payload.tag.eq(beat.tag),
            groups.i.payload.last_index.eq(self._index(m, "taken", self.i, closing)),
            ending.eq(self._index(m, "given", self.o, ending) == groups.o.payload.last_index),
            self.o.valid.eq(oldest.valid & groups.o.valid),
            oldest.ready.eq(self.o.ready & groups.o.valid),
            groups.o.ready.eq(self.o.ready & oldest.valid & ending),
            out[self.field].eq(oldest.payload),
            out.tag.function.eq(groups.o.payload.tag.function),
            out.tag.last.eq(groups.o.payload.tag.last & ending),
            out.tag.error.eq(groups.o.payload.tag.error & ending),
        ]
        return m

    def _index(self, m: Module, name: str, beats: Any, restart: Any) -> Signal:
        """The place of a stream's present beat in its group."""
        index = Signal(range(self.spec.row_beats), name=name)
        with m.If(beats.valid & beats.ready):
            m.d.sync += index.eq(Mux(restart, 0, index + 1))
        return index


def _hold_summaries(m: Module, source: Any) -> Any:
    """One register, which every lane reads, and a place for a short row's behind a long one."""
    shape = source.payload.shape()
    m.submodules.summaries = queue = Queue(shape, 1)
    oldest, summary = (stream.Signature(shape).create(path=(n,)) for n in ("oldest", "summary"))
    advance = Pipeline(m, oldest, summary, 1, "summary").advance
    m.d.comb += [
        queue.i.payload.eq(source.payload),
        queue.i.valid.eq(source.valid & (queue.o.valid | ~advance)),
        source.ready.eq(queue.i.ready),
        queue.o.ready.eq(advance),
        oldest.valid.eq(queue.o.valid | source.valid),
        oldest.payload.eq(Mux(queue.o.valid, queue.o.payload, source.payload)),
        summary.payload.eq(register(m, oldest.payload, advance, "summary_s1")),
    ]
    return summary
