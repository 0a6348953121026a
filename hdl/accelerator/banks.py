"""Buffers of single-port RAMs."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.spec import Buffer
from blockspike.hdl.accelerator.parts import moves
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.ram import SinglePortRam
from blockspike.hdl.streams import register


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


class BeatBuffer(wiring.Component):
    """First in, first out. The sender must never exceed its capacity, which is a power of two.

    Two banks pass a beat every cycle. One bank passes half as many, and lets reads go first.
    """

    def __init__(self, buffer: Buffer) -> None:
        self.buffer, ends = buffer, stream.Signature(buffer.width)
        super().__init__({"i": In(ends), "o": Out(ends), "empty": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m, buffer = Module(), self.buffer
        m.submodules.banks = banks = Banks(buffer)
        head, tail = (Signal(range(2 * buffer.words), name=name) for name in ("head", "tail"))
        holding = named(m, "holding", head != tail)
        free = named(m, "free", self.o.ready | ~self.o.valid)
        if buffer.banks == 1:
            m.d.comb += [banks.read.eq(holding & free), self.i.ready.eq(~banks.read)]
        else:
            yields = self.i.valid & banks.clash
            m.d.comb += [banks.read.eq(holding & free & ~yields), self.i.ready.eq(1)]
        m.d.comb += [
            banks.write.eq(moves(m, "stores", self.i)),
            banks.write_address.eq(tail),
            banks.write_data.eq(self.i.payload),
            banks.read_address.eq(head),
            self.o.payload.eq(banks.read_data),
            self.empty.eq(~holding & ~self.o.valid),
        ]
        for pointer, step in ((head, banks.read), (tail, banks.write)):
            with m.If(step):
                m.d.sync += pointer.eq(pointer + 1)
        with m.If(free):
            m.d.sync += self.o.valid.eq(banks.read)
        return m
