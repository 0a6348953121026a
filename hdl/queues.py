"""First-in, first-out queues between two streams."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring

from blockspike.hdl.arith.bits import choose, named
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
        width = len(Value.cast(self.i.payload))
        m.submodules.store = store = memory.Memory(shape=width, depth=self.depth, init=[])
        write = store.write_port()
        read = store.read_port(domain="sync" if self.registered else "comb")
        ring = _Ring(m, "", self.depth)
        m.d.comb += [
            ring.push.eq(self.i.valid & self.i.ready),
            write.addr.eq(ring.tail),
            write.data.eq(self.i.payload),
            write.en.eq(ring.push),
            read.addr.eq(ring.head),
            Value.cast(self.o.payload).eq(read.data),
        ]
        if self.registered:
            free = named(m, "free", self.o.ready | ~self.o.valid)
            m.d.comb += [
                ring.pop.eq(ring.holding & free),
                read.en.eq(ring.pop),
                self.i.ready.eq(~ring.full | free),
            ]
            with m.If(free):
                m.d.sync += self.o.valid.eq(ring.holding)
        else:
            m.d.comb += [
                ring.pop.eq(ring.holding & self.o.ready),
                self.o.valid.eq(ring.holding),
                self.i.ready.eq(~ring.full),
            ]
        return m


class RamQueue(wiring.Component):
    """A first-in, first-out queue in two single-port RAMs, which hold the even and the odd beats.
    Each RAM reads ahead whenever its output is free. A write that meets a read waits one cycle.

    It passes a beat every cycle, two cycles late, in about half the area of a two-port RAM. The
    RAMs hold `words` beats together, rounded up to an even number, and their outputs two more.
    `i.ready` and the RAMs' addresses come from registers, whatever `o.ready` does.
    """

    def __init__(self, shape: Any, words: int) -> None:
        self.depth = -(-words // 2)
        ends = stream.Signature(shape)
        super().__init__({"i": wiring.In(ends), "o": wiring.Out(ends)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        word = Value.cast(self.i.payload)
        late_word = register(m, word, 1, "late_word")
        turns, banks = [], []
        for name, end in (("taking_odd", self.i), ("giving_odd", self.o)):
            turns.append(Signal(name=name))
            m.d.sync += turns[-1].eq(turns[-1] ^ (end.valid & end.ready))
        for parity, name in enumerate(("even", "odd")):
            m.submodules[name] = ram = SinglePortRam(len(word), self.depth)
            ring = _Ring(m, f"{name}_", self.depth)
            showing, late = (Signal(name=f"{name}_{flag}") for flag in ("showing", "late"))
            late_tail = register(m, ring.tail, 1, f"{name}_late_tail")
            taking, giving = (turn if parity else ~turn for turn in turns)
            m.d.sync += [
                showing.eq(ring.pop | showing & ~(giving & self.o.ready)),
                late.eq(ring.pop & ring.push),
            ]
            m.d.comb += [
                ring.pop.eq(ring.holding & ~showing),
                ring.push.eq(taking & self.i.valid & self.i.ready),
                ram.enable.eq(ring.pop | ring.push | late),
                ram.write.eq(~ring.pop),
                ram.address.eq(Mux(ring.pop, ring.head, Mux(late, late_tail, ring.tail))),
                ram.write_data.eq(Mux(late, late_word, word)),
            ]
            banks.append((~ring.full | ~showing, showing, ram.read_data))
        rooms, shown, words = zip(*banks, strict=True)
        m.d.comb += [
            self.i.ready.eq(choose(turns[0], rooms)),
            self.o.valid.eq(choose(turns[1], shown)),
            Value.cast(self.o.payload).eq(choose(turns[1], words)),
        ]
        return m


class _Ring:
    """The pointers of a circular buffer. The caller drives `push` and `pop`."""

    def __init__(self, m: Module, prefix: str, depth: int) -> None:
        self.push, self.pop, self.full, self.holding = (
            Signal(name=prefix + name) for name in ("push", "pop", "full", "holding")
        )
        self.tail, next_tail = _pointer(m, f"{prefix}tail", depth, self.push)
        self.head, next_head = _pointer(m, f"{prefix}head", depth, self.pop)
        with m.If(self.push != self.pop):
            m.d.sync += self.full.eq(self.push & (next_tail == self.head))
            m.d.sync += self.holding.eq(self.push | (next_head != self.tail))


def _pointer(m: Module, name: str, depth: int, step: Value) -> tuple[Signal, Signal]:
    pointer = Signal(range(depth), name=name)
    following = Mux(pointer == depth - 1, 0, pointer + 1)
    following = named(m, f"next_{name}", following[: len(pointer)])
    with m.If(step):
        m.d.sync += pointer.eq(following)
    return pointer, following
