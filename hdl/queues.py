"""First-in, first-out queues between two streams."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring

from blockspike.hdl.arith.bits import named
from blockspike.hdl.ram import SinglePortRam
from blockspike.hdl.streams import register


class Queue(wiring.Component):
    """A first-in, first-out queue, in registers.

    It has room for `capacity` beats. With `registered` its output is a register too, and a beat
    takes two cycles to pass instead of one. Then a full queue also takes a beat in the cycle in
    which it gives one.
    """

    def __init__(self, shape: Any, capacity: int, *, registered: bool = False) -> None:
        self.registered = registered
        self.depth = capacity - registered
        ends = stream.Signature(shape)
        super().__init__({"i": wiring.In(ends), "o": wiring.Out(ends)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        full, holding, pop = (Signal(name=name) for name in ("full", "holding", "pop"))
        push = named(m, "push", self.i.valid & self.i.ready)
        tail, next_tail = self._pointer(m, "tail", push)
        head, next_head = self._pointer(m, "head", pop)
        with m.If(push != pop):
            m.d.sync += full.eq(push & (next_tail == head))
            m.d.sync += holding.eq(push | (next_head != tail))
        m.d.comb += Value.cast(self.o.payload).eq(self._store(m, push, tail, pop, head))
        if self.registered:
            free = named(m, "free", self.o.ready | ~self.o.valid)
            m.d.comb += [pop.eq(holding & free), self.i.ready.eq(~full | free)]
            with m.If(free):
                m.d.sync += self.o.valid.eq(holding)
        else:
            m.d.comb += [
                pop.eq(holding & self.o.ready),
                self.o.valid.eq(holding),
                self.i.ready.eq(~full),
            ]
        return m

    def _store(self, m: Module, push: Value, tail: Value, pop: Value, head: Value) -> Value:
        """Write the input at `tail`, and return what is read at `head`."""
        width = len(Value.cast(self.i.payload))
        m.submodules.store = store = memory.Memory(shape=width, depth=self.depth, init=[])
        write = store.write_port()
        read = store.read_port(domain="sync" if self.registered else "comb")
        m.d.comb += [write.addr.eq(tail), write.data.eq(self.i.payload), write.en.eq(push)]
        m.d.comb += read.addr.eq(head)
        if self.registered:
            m.d.comb += read.en.eq(pop)
        return read.data

    def _pointer(self, m: Module, name: str, step: Value) -> tuple[Signal, Signal]:
        pointer = Signal(range(self.depth), name=name)
        following = Mux(pointer == self.depth - 1, 0, pointer + 1)
        following = named(m, f"next_{name}", following[: len(pointer)])
        with m.If(step):
            m.d.sync += pointer.eq(following)
        return pointer, following


class RamQueue(Queue):
    """A first-in, first-out queue in two single-port RAMs, which hold the even and the odd beats.
    A write that meets a read of its own RAM waits one cycle, when the next read is of the other.

    It behaves as a registered `Queue` does, in about half the area of a two-port RAM. The RAMs
    hold `words` beats together, rounded up to an even number, and their output holds one more.
    """

    def __init__(self, shape: Any, words: int) -> None:
        super().__init__(shape, words + words % 2 + 1, registered=True)

    def _store(self, m: Module, push: Value, tail: Value, pop: Value, head: Value) -> Value:
        word = Value.cast(self.i.payload)
        late_word, late_row = (
            register(m, word, 1, "late_word"),
            register(m, tail[1:], 1, "late_row"),
        )
        outputs = []
        for parity, name in enumerate(("even", "odd")):
            m.submodules[name] = ram = SinglePortRam(len(word), self.depth // 2)
            reading = named(m, f"{name}_reading", pop & (head[0] == parity))
            writing = named(m, f"{name}_writing", push & (tail[0] == parity))
            late = Signal(name=f"{name}_late")
            m.d.sync += late.eq(reading & writing)
            m.d.comb += [
                ram.enable.eq(reading | writing | late),
                ram.write.eq(~reading),
                ram.address.eq(Mux(reading, head[1:], Mux(late, late_row, tail[1:]))),
                ram.write_data.eq(Mux(late, late_word, word)),
            ]
            outputs.append(ram.read_data)
        return Mux(head[0], *outputs)  # the head has moved past the word that was read
