"""First-in, first-out queues between two streams."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring

from blockspike.hdl.arith.bits import named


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
        full, holding, pop = (Signal(name=name) for name in ("full", "holding", "pop"))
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
