"""Queues, and the buffer in which a row waits for a figure that depends on all of it."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring

from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.arith.bits import named
from blockspike.hdl.nonlinear.stage import ends_group
from blockspike.hdl.streams import Pipeline, register


class Queue(wiring.Component):
    """First in, first out, with room for `capacity` beats.

    With `registered` the read port is synchronous, as a RAM's is, and a beat takes two cycles to
    pass instead of one. Then a full queue also takes a beat in the cycle in which it gives one.
    """

    def __init__(self, shape: Any, capacity: int, *, registered: bool = False) -> None:
        self.registered = registered
        self.depth = capacity - registered
        ends = stream.Signature(shape)
        super().__init__({"i": wiring.In(ends), "o": wiring.Out(ends)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width = len(Value.cast(self.i.payload))
        m.submodules.store = store = memory.Memory(shape=width, depth=self.depth, init=[])
        write = store.write_port()
        read = store.read_port(domain="sync" if self.registered else "comb")
        full, holding, pop = Signal(), Signal(), Signal()
        push = named(m, "push", self.i.valid & self.i.ready)
        tail, next_tail = self._pointer(m, "tail", push)
        head, next_head = self._pointer(m, "head", pop)
        with m.If(push != pop):
            m.d.sync += full.eq(push & (next_tail == head))
            m.d.sync += holding.eq(push | (next_head != tail))
        m.d.comb += [
            write.addr.eq(tail),
            write.data.eq(self.i.payload),
            write.en.eq(push),
            read.addr.eq(head),
            Value.cast(self.o.payload).eq(read.data),
        ]
        if self.registered:
            free = named(m, "free", self.o.ready | ~self.o.valid)
            m.d.comb += [pop.eq(holding & free), read.en.eq(pop), self.i.ready.eq(~full | free)]
            with m.If(free):
                m.d.sync += self.o.valid.eq(holding)
        else:
            m.d.comb += [
                pop.eq(holding & self.o.ready),
                self.o.valid.eq(holding),
                self.i.ready.eq(~full),
            ]
        return m

    def _pointer(self, m: Module, name: str, step: Value) -> tuple[Signal, Signal]:
        pointer = Signal(range(self.depth), name=name)
        following = Mux(pointer == self.depth - 1, 0, pointer + 1)
        following = named(m, f"next_{name}", following[: len(pointer)])
        with m.If(step):
            m.d.sync += pointer.eq(following)
        return pointer, following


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
