"""Reads runs of bytes ahead of their use, and cuts them into words of any width."""

import math
from collections.abc import Collection
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import INDEX_BITS, Fault
from blockspike.golden.accelerator.layout import whole
from blockspike.golden.accelerator.spec import Buffer
from blockspike.hdl.accelerator.banks import BeatBuffer
from blockspike.hdl.accelerator.parts import (
    FAULT,
    OFFSET_BITS,
    assign,
    decouple,
    hold,
    log2,
    moves,
    new_stream,
    report,
    shift_down,
    state,
    update,
)
from blockspike.hdl.accelerator.read_port import read_link
from blockspike.hdl.arith.bits import named
from blockspike.hdl.queues import Queue
from blockspike.hdl.streams import beats, register

#: Where a buffer `replays`, a run that fits it may be wanted `again`.
RUN = beats(address=OFFSET_BITS, size=32, again=16, index=INDEX_BITS)


def cut_stream(bus_bits: int, sizes: Collection[int], tag: Any) -> Any:
    """A word of `bits` bits. A run's `first` begins `skip` bytes into a beat."""
    return beats(first=1, skip=log2(bus_bits // 8), last=1, bits=max(sizes).bit_length(), tag=tag)


class Prefetcher(wiring.Component):
    """Asks for each run in bursts, as soon as its buffer has room for them, so that it never holds
    up the bus. After an error response it gives what came before, and is then `failed`.
    """

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        words = Out(stream.Signature(buffer.width))
        ports = {"runs": In(RUN), "link": Out(read_link(buffer.width)), "failed": Out(1)}
        super().__init__({**ports, "o": words})

    def elaborate(self, platform: Any) -> Module:
        m, run, request = Module(), self.runs.payload, self.link.request
        low, short = log2(self.buffer.width // 8), log2(self.buffer.burst)
        m.submodules.buffer = buffer = BeatBuffer(self.buffer)
        wiring.connect(m, buffer.o, wiring.flipped(self.o))

        active = Signal()
        room = Signal(range(self.buffer.words + 1), init=self.buffer.words)
        loads, asks = moves(m, "loads", self.runs), moves(m, "asks", request)
        beat = state("beat", OFFSET_BITS - low)
        last = register(m, (run.address + run.size - 1)[low:OFFSET_BITS], loads, "last_beat")
        ends = named(m, "ends", beat[short:] == last[short:])
        final = named(m, "final", Mux(ends, last[:short], self.buffer.burst - 1))
        update(m, beat, (loads, run.address[low:]), (asks, Cat(Const(0, short), beat[short:] + 1)))
        update(m, active, (loads, 1), (asks & ends, 0))
        # A burst is charged a cycle late. The test for room is made a cycle early, since the bus's
        # arbiter and every reader's walk hang on it.
        charge = Signal(range(self.buffer.burst + 1))
        has_room = Signal(init=1)
        size = named(m, "size", (final - beat[:short])[:short] + 1)
        left = named(m, "left", (room - charge + buffer.frees)[: len(room)])
        m.d.sync += [
            charge.eq(Mux(asks, size, 0)),
            room.eq(left),
            has_room.eq(Mux(asks, left >= size + self.buffer.burst, left >= self.buffer.burst)),
        ]
        index = register(m, run.index, loads, "index")
        m.d.comb += [
            request.valid.eq(active & has_room & self._rested(m, charge, asks)),
            *assign(request.payload, beat=beat, final=Cat(final, beat[short:]), index=index),
            self.runs.ready.eq((~active | asks & ends) & self._note_replays(m, buffer, loads)),
        ]

        response = self.link.response
        poisoned = Signal()
        update(m, poisoned, (response.valid & response.payload.error, 1))
        m.d.comb += [
            buffer.i.valid.eq(response.valid & ~response.payload.error & ~poisoned),
            buffer.i.payload.eq(response.payload.data),
            response.ready.eq(buffer.i.ready),
            self.failed.eq(poisoned & buffer.empty),
        ]
        return m

    def _rested(self, m: Module, charge: Value, asks: Value) -> Value:
        """A lone bank is filled in every other cycle at most, so that it can be read meanwhile."""
        if self.buffer.banks > 1:
            return Const(1)
        owed = Signal(range(2 * self.buffer.burst))
        update(m, owed, (charge.any(), 2 * charge - 2), (owed.any(), owed - 1))
        rested = Signal(init=1)
        m.d.sync += rested.eq(~asks & (charge <= 1) & (owed <= 1))
        return rested

    def _note_replays(self, m: Module, buffer: BeatBuffer, loads: Value) -> Value:
        """Tell the buffer where each repeated run will lie. Returns whether one more may come."""
        if not self.buffer.replays:
            return Const(1)
        run, low = self.runs.payload, log2(self.buffer.width // 8)
        m.submodules.replays = replays = Queue(buffer.replays.payload.shape(), 2)
        wiring.connect(m, replays.o, buffer.replays)
        promised = Signal(range(2 * self.buffer.words))
        further = (run.address[:low] + run.size - 1)[low:][: len(promised)]
        last = named(m, "last_place", (promised + further)[: len(promised)])
        update(m, promised, (loads, last + 1))
        m.d.comb += [
            replays.i.valid.eq(loads & run.again.any()),
            *assign(replays.i.payload, first=promised, last=last, again=run.again),
        ]
        return replays.i.ready


class Unpacker(wiring.Component):
    """Gives one word for each cut, from wherever the last one ended. Bits above it are undefined.

    The latest beats wait in a ring of registers. `starved` says that a cut is waiting for more.
    The ring is sized to give words of the `usual` size with no gap.
    """

    def __init__(self, bus_bits: int, sizes: Collection[int], tag: Any, usual: int) -> None:
        self.bus_bits, self.widest, self.step = bus_bits, max(sizes), math.gcd(8, *sizes)
        # Words of about a beat leave no time to make up for a clash in the buffer's banks.
        spare = bus_bits * (2 / 3 < usual / bus_bits < 9 / 8)
        self.size = whole(max(self.widest, usual + spare) + bus_bits - self.step, bus_bits)
        super().__init__(
            {
                "cuts": In(cut_stream(bus_bits, sizes, tag)),
                "i": In(stream.Signature(bus_bits)),
                "o": Out(beats(word=self.widest, tag=tag)),
                "starved": Out(1),
                "starved_tag": Out(tag),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, size = Module(), self.size
        plan = decouple(m, "plan", self._plan(m, size))
        head, tail = (Signal(range(size), name=name) for name in ("head", "tail"))
        held = Signal(range(size + 1))
        word = new_stream("cut_word", self.o.payload.shape())
        enough = named(m, "enough", held >= plan.payload.needs)
        cuts, fills = moves(m, "cuts_now", plan), moves(m, "fills", self.i)
        ring = [register(m, self.i.payload, fills & (tail == k), f"ring{k}") for k in range(size)]
        for place, bit in enumerate(head):
            turned = ring[1 << place :] + ring[: 1 << place]
            ring = [
                named(m, f"turned{1 << place}_{k}", Mux(bit, after, before))
                for k, (before, after) in enumerate(zip(ring, turned, strict=True))
            ]
        found = shift_down(m, "shifted", Cat(ring), plan.payload.start, self.step, self.widest)
        m.d.comb += [
            word.valid.eq(plan.valid & enough),
            plan.ready.eq(word.ready & enough),
            *assign(word.payload, word=found, tag=plan.payload.tag),
            self.i.ready.eq((held != size) | (cuts & plan.payload.frees.any())),
            self.starved.eq(plan.valid & ~enough),
            self.starved_tag.eq(plan.payload.tag),
        ]
        onward = named(m, "onward", head + plan.payload.frees)
        update(m, head, (cuts, Mux(onward >= size, onward - size, onward)))
        update(m, tail, (fills, Mux(tail == size - 1, 0, tail + 1)))
        kept = named(m, "kept", Mux(cuts, held - plan.payload.frees, held)[: len(held)])
        m.d.sync += held.eq(kept + fills)
        wiring.connect(m, hold(m, "out", word), wiring.flipped(self.o))
        return m

    def _plan(self, m: Module, size: int) -> Any:
        """Where each word starts, and how many beats it needs and frees. No data is needed yet."""
        cut, fine, low = self.cuts.payload, log2(self.step), log2(self.bus_bits // self.step)
        counts = {"needs": range(size + 1), "frees": range(size + 1)}
        fields = {"start": low, **counts, "tag": cut.tag.shape()}
        planned, offset = new_stream("planned", data.StructLayout(fields)), state("offset", low)
        start = named(m, "start", Mux(cut.first, Cat(Const(0, 3 - fine), cut.skip), offset))
        end = named(m, "end", start + cut.bits[fine:])
        needs = named(m, "needs", end[low:] + end[:low].any())
        update(m, offset, (self.cuts.valid & self.cuts.ready, end))
        m.d.comb += [
            planned.valid.eq(self.cuts.valid),
            self.cuts.ready.eq(planned.ready),
            *assign(planned.payload, start=start, needs=needs, tag=cut.tag),
            *assign(planned.payload, frees=Mux(cut.last, needs, end[low:])),
        ]
        return planned


class Reader(wiring.Component):
    """Fetches `runs` of memory, and gives the words that `cuts` describe, in the same order.

    A cut's tag must have the `index` of its instruction, to which a bus error is put down.
    """

    def __init__(self, buffer: Buffer, sizes: Collection[int], tag: Any, usual: int = 0) -> None:
        self._prefetcher = Prefetcher(buffer)
        self._unpacker = Unpacker(buffer.width, sizes, tag, usual)
        fetches, cuts = (part.signature.members for part in (self._prefetcher, self._unpacker))
        ports = {name: fetches[name] for name in ("runs", "link")}
        super().__init__({**ports, "cuts": cuts["cuts"], "o": cuts["o"], "fault": Out(FAULT)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.prefetcher = prefetcher = self._prefetcher
        m.submodules.unpacker = unpacker = self._unpacker
        wiring.connect(m, prefetcher.o, unpacker.i)
        for part, names in ((prefetcher, ("runs", "link")), (unpacker, ("cuts", "o"))):
            for name in names:
                wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(part, name))
        lost = prefetcher.failed & unpacker.starved
        report(m, self.fault, unpacker.starved_tag.index, {Fault.BUS_ERROR: lost})
        return m
