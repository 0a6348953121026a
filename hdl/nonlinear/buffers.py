"""The buffer in which a row waits for a figure that depends on all of it."""

from typing import Any

from amaranth import Module, Mux
from amaranth.lib import stream

from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.nonlinear.stage import ends_group
from blockspike.hdl.queues import Queue
from blockspike.hdl.streams import Pipeline, register


def hold_rows(
    m: Module, spec: NonlinearSpec, source: Any, kept: Any, reducer: Any, wait: int, sink: Any
) -> tuple[Any, Any]:
    """Keep each group of beats until `reducer` has summed it up, `wait` cycles after its last.

    `source`'s beats go both to `reducer.i`, whose payload the caller drives, and into a buffer,
    as `kept`. Returns what was kept and its group's summary, for the caller to put on `sink`.
    The buffer takes one row while it gives the one before, so rows follow with no gap.
    """
    rows = Queue(kept.shape(), spec.row_beats + wait - 1, registered=True)
    m.submodules.rows = rows
    summary = _hold_summaries(m, reducer.o, spare=min(max(spec.row_beats // 8, 1), 16))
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


def _hold_summaries(m: Module, source: Any, spare: int) -> Any:
    """One register, which every lane reads, and a queue for short rows behind a long one."""
    shape = source.payload.shape()
    m.submodules.summaries = queue = Queue(shape, spare)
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
