"""The AXI4 master's write side, which the two engines share."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import INDEX_BITS, Fault
from blockspike.golden.accelerator.layout import whole
from blockspike.hdl.accelerator import axi
from blockspike.hdl.accelerator.parts import (
    FAULT,
    OFFSET_BITS,
    assign,
    decouple,
    hold,
    log2,
    new_stream,
    report,
    shift_down,
    state,
    update,
)
from blockspike.hdl.accelerator.read_port import BURST, WINDOW, bus_address
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.streams import beats

#: An engine's oldest unfinished instruction. The top bit is set once it has finished them all.
PROGRESS_BITS = INDEX_BITS + 1
_COUNT_BITS = 10


def piece_stream(bus_bits: int, most_bytes: int) -> stream.Signature:
    """Up to `most_bytes` of results. `reach` is the place of the last, counted from the start of
    the first one's beat. `last` ends instruction `index`, after which comes `next`.
    """
    reach = (bus_bits // 8 + most_bytes - 2).bit_length()
    links = {"last": 1, "index": INDEX_BITS, "next": INDEX_BITS}
    return beats(address=OFFSET_BITS, reach=reach, **links, data=8 * most_bytes)


def describe_piece(piece: Any, bus_bits: int, job: Any, at: Value, size: Any, last: Value) -> Any:
    reach = at[: log2(bus_bits // 8)] + size - 1
    return assign(piece, address=at, reach=reach, last=last, index=job.index, next=job.next)


def progress_at(index: Value) -> Value:
    return Cat(index, index == 0)


class Tally(wiring.Component):
    """Counts one engine's bursts and their responses, to tell when an instruction has finished."""

    def __init__(self) -> None:
        flags = {name: In(1) for name in ("clear", "issues", "answers", "ends")}
        super().__init__(
            {
                **flags,
                "next": In(INDEX_BITS),
                "first": In(stream.Signature(INDEX_BITS, always_ready=True)),
                "progress": Out(PROGRESS_BITS),
                #: The instruction that a response in this cycle belongs to.
                "answered": Out(INDEX_BITS),
                **{name: Out(1) for name in ("waiting", "full", "idle")},
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        issued, received = (Signal(_COUNT_BITS, name=name) for name in ("issued", "received"))
        mark, following = state("mark", _COUNT_BITS), state("following", INDEX_BITS)
        for count, event in ((issued, self.issues), (received, self.answers)):
            update(m, count, (event, count + 1))
        finishes = named(m, "finishes", self.waiting & (received == mark))
        update(m, mark, (self.ends, Mux(self.issues, issued + 1, issued)))
        update(m, following, (self.ends, self.next))
        update(m, self.waiting, (self.clear | finishes, 0), (self.ends, 1))
        starts = (self.first.valid, progress_at(self.first.payload))
        update(m, self.progress, (self.clear, 0), starts, (finishes, progress_at(following)))
        m.d.sync += self.full.eq((issued - received)[_COUNT_BITS - 1])
        m.d.comb += [
            self.idle.eq(issued == received),
            self.answered.eq(Mux(finishes, following, self.progress)),
        ]
        return m


class WritePort(wiring.Component):
    """Writes the engines' pieces in turn, each under its own AXI ID, at any byte address.

    A piece outside the writable window is refused whole. Under `halt` no piece is begun, and
    `idle` then says when every burst has been answered.
    """

    def __init__(self, bus_bits: int, most_bytes: int) -> None:
        self.bus_bits, self.most_bytes = bus_bits, most_bytes
        super().__init__(
            {
                "pieces": In(piece_stream(bus_bits, most_bytes)).array(2),
                "firsts": In(stream.Signature(INDEX_BITS, always_ready=True)).array(2),
                "progress": Out(PROGRESS_BITS).array(2),
                "aw": Out(axi.ADDRESS),
                "w": Out(axi.write_data(bus_bits)),
                "b": In(axi.WRITE_RESPONSE),
                "window": In(WINDOW),
                "halt": In(1),
                "clear": In(1),
                "idle": Out(1),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, low = Module(), log2(self.bus_bits // 8)
        tallies = [Tally() for _ in self.pieces]
        count = Signal(len(self.pieces[0].payload.reach) - low, name="count")
        owner, under_way = Signal(), Signal()
        wanting = [
            named(m, f"wanting{k}", p.valid & ~t.full & ~(p.payload.last & t.waiting) & ~self.halt)
            for k, (p, t) in enumerate(zip(self.pieces, tallies, strict=True))
        ]
        engine = named(m, "engine", Mux(under_way, owner, wanting[1] & ~(wanting[0] & owner)))
        piece = Signal(self.pieces[0].payload.shape(), name="piece")
        m.d.comb += piece.eq(choose(engine, [p.payload for p in self.pieces]))

        placed = {"engine": 1, "beat": OFFSET_BITS - low, "more": len(count)}
        address = new_stream("address", data.StructLayout(placed))
        beat = new_stream("beat", self.w.payload.shape())
        steps = named(m, "steps", (under_way | Cat(wanting).any()) & address.ready & beat.ready)
        is_final = named(m, "is_final", count == piece.reach[low:])
        update(m, count, (steps, Mux(is_final, 0, count + 1)))
        update(m, under_way, (steps, ~is_final))
        update(m, owner, (steps, engine))

        number = named(m, "number", (piece.address[low:] + count)[: OFFSET_BITS - low])
        in_page = number[: log2(axi.PAGE_BYTES) - low]
        writes = named(m, "writes", steps & ~self._outside(m, piece, steps, tallies))
        m.d.comb += [
            address.valid.eq(writes & (~under_way | (in_page == 0))),
            *assign(address.payload, engine=engine, beat=number, more=piece.reach[low:] - count),
            beat.valid.eq(writes),
            *assign(beat.payload, **self._lanes(m, piece, count, under_way, is_final)),
            *assign(beat.payload, last=is_final | in_page.all()),
        ]
        self._send_addresses(m, decouple(m, "queued", address))
        wiring.connect(m, decouple(m, "outgoing", beat), wiring.flipped(self.w))

        for index, (name, tally) in enumerate(zip(("matrix", "vector"), tallies, strict=True)):
            m.submodules[f"{name}_tally"] = tally
            source = self.pieces[index]
            wiring.connect(m, wiring.flipped(self.firsts[index]), tally.first)
            m.d.comb += [
                source.ready.eq(steps & is_final & (engine == index)),
                tally.clear.eq(self.clear),
                tally.issues.eq(address.valid & (engine == index)),
                tally.ends.eq(source.ready & source.payload.last),
                tally.next.eq(source.payload.next),
                self.progress[index].eq(tally.progress),
            ]
        m.d.comb += self.idle.eq(~under_way & Cat(tally.idle for tally in tallies).all())
        return m

    def _outside(self, m: Module, piece: Any, steps: Value, tallies: list[Tally]) -> Value:
        """Whether the piece is out of bounds. Also takes the responses, and reports both faults."""
        low, window = log2(self.bus_bits // 8), self.window
        first = piece.address[low:]
        beyond = first + piece.reach[low:] >= window.size[low:]
        outside = named(m, "outside", (first < window.writable[low:]) | beyond)
        response = hold(m, "response", self.b)
        sender = response.payload.id[0]
        m.d.comb += response.ready.eq(1)
        m.d.comb += [t.answers.eq(response.valid & (sender == k)) for k, t in enumerate(tallies)]
        failed = named(m, "failed", response.valid & response.payload.resp[1])
        index = Mux(failed, choose(sender, [tally.answered for tally in tallies]), piece.index)
        report(
            m, self.fault, index, {Fault.OUT_OF_BOUNDS: steps & outside, Fault.BUS_ERROR: failed}
        )
        return outside

    def _lanes(
        self, m: Module, piece: Any, count: Value, under_way: Value, is_final: Value
    ) -> dict[str, Value]:
        """A beat's strobes, and its data with zeros where they are low."""
        bus, size = self.bus_bits, self.bus_bits // 8
        skip, end = piece.address[: log2(size)], piece.reach[: log2(size)]
        words = whole(self.most_bytes, size)
        padded = Cat(Const(0, bus - 8), piece.data, Const(0, (words + 1) * bus - len(piece.data)))
        moved = shift_down(m, "moved", padded, Cat(~skip, count), 8, bus)
        strobes = Cat((under_way | (skip <= k)) & (~is_final | (end >= k)) for k in range(size))
        strobes = named(m, "strobes", strobes)
        shown = Cat(Mux(strobes[k], moved.word_select(k, 8), 0) for k in range(size))
        return {"data": shown, "strb": strobes}

    def _send_addresses(self, m: Module, queued: Any) -> None:
        """A burst ends with its piece or its 4 KB page, whichever is sooner."""
        given, burst = queued.payload, new_stream("burst", BURST)
        to_page_end = ~given.beat[: log2(axi.PAGE_BYTES * 8 // self.bus_bits)]
        m.d.comb += [
            burst.valid.eq(queued.valid),
            queued.ready.eq(burst.ready),
            *assign(
                burst.payload,
                id=given.engine,
                addr=bus_address(self.window, given.beat, self.bus_bits),
                len=Mux(given.more < to_page_end, given.more, to_page_end),
            ),
            *axi.burst(self.aw, self.bus_bits, hold(m, "announced", burst)),
        ]
