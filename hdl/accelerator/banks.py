"""Buffers of single-port RAMs."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.spec import Buffer
from blockspike.hdl.accelerator.parts import update
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.ram import SinglePortRam
from blockspike.hdl.streams import beats, register


class Banks(wiring.Component):
    """Successive words lie in the banks in turn. A read and a write go together unless their
    addresses `clash`. `read_data` holds a word from the cycle after its read until the next read.
    """

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        ports = {"clash": Out(1), "read_data": Out(buffer.width), "write_data": In(buffer.width)}
        for side in ("read", "write"):
            ports |= {side: In(1), f"{side}_address": In(range(buffer.words))}
        super().__init__(ports)

    def elaborate(self, platform: Any) -> Module:
        m, buffer = Module(), self.buffer
        low = buffer.banks - 1  # there are one or two
        words = []
        for bank in range(buffer.banks):
            m.submodules[f"bank{bank}"] = ram = SinglePortRam(buffer.width, buffer.depth)
            reads = self.read & (self.read_address[:low] == bank)
            writes = named(m, f"writes{bank}", self.write & (self.write_address[:low] == bank))
            m.d.comb += [
                ram.enable.eq(reads | writes),
                ram.write.eq(writes),
                ram.address.eq(Mux(writes, self.write_address[low:], self.read_address[low:])),
                ram.write_data.eq(self.write_data),
            ]
            words.append(ram.read_data)
        source = register(m, self.read_address[0], self.read, "read_bank") if low else Cat()
        m.d.comb += [
            self.clash.eq(self.read_address[:low] == self.write_address[:low]),
            self.read_data.eq(choose(source, words)),
        ]
        return m


def replay_stream(buffer: Buffer) -> stream.Signature:
    """Words `first` to `last`, counted as they enter, are to be given `again` more times."""
    place = range(2 * buffer.words)
    return beats(first=place, last=place, again=16)


class BeatBuffer(wiring.Component):
    """First in, first out. The sender must keep within its capacity, which is a power of two, by
    counting the places that it `frees`.

    It always takes a beat. Two banks pass one every cycle, and one bank half as many.
    """

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, ends = buffer, stream.Signature(buffer.width)
        ports = {"i": In(ends), "replays": In(replay_stream(buffer)), "o": Out(ends)}
        super().__init__({**ports, "frees": Out(1), "empty": Out(1)})

    def _replay(self, m: Module, head: Signal, reads: Value) -> tuple[Value, Value]:
        """Whether the word at the head is needed again, and whether it is the last of those."""
        wanted, inside = self.replays.payload, Signal()
        rounds = Signal.like(wanted.again, name="rounds")
        within = named(m, "within_replay", self.replays.valid & (inside | (head == wanted.first)))
        ends, is_over = named(m, "ends", within & (head == wanted.last)), rounds == wanted.again
        update(m, inside, (reads, within & ~ends))
        update(m, rounds, (reads & ends, Mux(is_over, 0, rounds + 1)))
        m.d.comb += self.replays.ready.eq(reads & ends & is_over)
        return named(m, "kept", within & ~is_over), ends

    def elaborate(self, platform: Any) -> Module:
        m, buffer = Module(), self.buffer
        m.submodules.banks = banks = Banks(buffer)
        head, tail = (Signal(range(2 * buffer.words), name=name) for name in ("head", "tail"))
        holding = named(m, "holding", head != tail)
        free = named(m, "free", self.o.ready | ~self.o.valid)
        m.d.comb += [
            self.i.ready.eq(1),
            banks.write.eq(self.i.valid),
            banks.read.eq(holding & free & ~(banks.write & banks.clash)),
            banks.write_address.eq(tail),
            banks.write_data.eq(self.i.payload),
            banks.read_address.eq(head),
            self.o.payload.eq(banks.read_data),
            self.empty.eq(~holding & ~self.o.valid),
        ]
        kept, ends = self._replay(m, head, banks.read) if buffer.replays else (Const(0), Const(0))
        update(m, head, (banks.read, Mux(kept & ends, self.replays.payload.first, head + 1)))
        update(m, tail, (banks.write, tail + 1))
        m.d.sync += self.frees.eq(banks.read & ~kept)
        with m.If(free):
            m.d.sync += self.o.valid.eq(banks.read)
        return m
