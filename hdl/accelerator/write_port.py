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
from blockspike.hdl.streams import beats, register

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
        piece = piece_stream(bus_bits, most_bytes).members["payload"].shape
        self._choice = data.StructLayout({"piece": piece, "engine": 1, "outside": 1})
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
        chosen, ending = new_stream("chosen", self._choice), Signal(2, name="ending")
        offer = self._arbitrate(m, tallies, ending)
        loads = named(m, "loads", ~chosen.valid | chosen.ready)
        m.d.comb += [
            offer.ready.eq(loads),
            chosen.payload.eq(register(m, offer.payload, loads & offer.valid, "chosen_kept")),
        ]
        update(m, chosen.valid, (self.clear, 0), (loads, offer.valid))
        piece, engine, outside = (chosen.payload[name] for name in ("piece", "engine", "outside"))

        count, left = (state(name, len(piece.reach) - low) for name in ("count", "left"))
        number, is_final = state("number", OFFSET_BITS - low), state("is_final", 1)
        placed = {"engine": 1, "beat": len(number), "more": len(left)}
        address = new_stream("address", data.StructLayout(placed))
        beat = new_stream("beat", self.w.payload.shape())
        under_way = Signal()
        steps = chosen.valid & (under_way | ~self.halt) & address.ready & beat.ready
        steps, new = named(m, "steps", steps), offer.payload.piece
        update(m, count, (loads, 0), (steps, count + 1))
        update(m, number, (loads, new.address[low:]), (steps, number + 1))
        update(m, left, (loads, new.reach[low:]), (steps, left - 1))
        update(m, is_final, (loads, new.reach[low:] == 0), (steps, left == 1))
        update(m, under_way, (steps, ~is_final))
        in_page, writes = number[: log2(axi.PAGE_BYTES) - low], named(m, "writes", steps & ~outside)
        m.d.comb += [
            chosen.ready.eq(steps & is_final),
            address.valid.eq(writes & (~under_way | (in_page == 0))),
            *assign(address.payload, engine=engine, beat=number, more=left),
            beat.valid.eq(writes),
            *assign(beat.payload, **self._lanes(m, piece, count, under_way, is_final)),
            *assign(beat.payload, last=is_final | in_page.all()),
        ]
        self._send_addresses(m, decouple(m, "queued", address))
        wiring.connect(m, decouple(m, "outgoing", beat), wiring.flipped(self.w))

        response = hold(m, "response", self.b)
        sender, failed = response.payload.id[0], response.valid & response.payload.resp[1]
        for index, (name, tally) in enumerate(zip(("matrix", "vector"), tallies, strict=True)):
            m.submodules[f"{name}_tally"] = tally
            wiring.connect(m, wiring.flipped(self.firsts[index]), tally.first)
            m.d.comb += [
                ending[index].eq(chosen.valid & piece.last & (engine == index)),
                tally.clear.eq(self.clear),
                tally.issues.eq(address.valid & (engine == index)),
                tally.answers.eq(response.valid & (sender == index)),
                tally.ends.eq(ending[index] & chosen.ready),
                tally.next.eq(piece.next),
                self.progress[index].eq(tally.progress),
            ]
        m.d.comb += [
            response.ready.eq(1),
            self.idle.eq(~under_way & Cat(tally.idle for tally in tallies).all()),
        ]
        index = Mux(failed, choose(sender, [tally.answered for tally in tallies]), piece.index)
        causes = {Fault.OUT_OF_BOUNDS: chosen.valid & outside, Fault.BUS_ERROR: failed}
        report(m, self.fault, index, causes)
        return m

    def _arbitrate(self, m: Module, tallies: list[Tally], ending: Value) -> Any:
        """The next piece. One that ends an instruction waits until the one before has finished."""
        low, window = log2(self.bus_bits // 8), self.window
        offer = new_stream("offer", self._choice)
        latest = Signal()
        wanting, outside = [], []
        for k, (source, tally) in enumerate(zip(self.pieces, tallies, strict=True)):
            piece, first = source.payload, source.payload.address[low:]
            waits = tally.full | piece.last & (tally.waiting | ending[k])
            wanting.append(named(m, f"wanting{k}", source.valid & ~waits))
            beyond = first + piece.reach[low:] >= window.size[low:]
            outside.append(named(m, f"outside{k}", (first < window.writable[low:]) | beyond))
        engine = named(m, "engine", wanting[1] & ~(wanting[0] & latest))
        m.d.comb += [
            offer.valid.eq(Cat(wanting).any()),
            *assign(offer.payload, engine=engine, outside=choose(engine, outside)),
            *assign(offer.payload, piece=choose(engine, [p.payload for p in self.pieces])),
            *(
                p.ready.eq(offer.ready & wanting[k] & (engine == k))
                for k, p in enumerate(self.pieces)
            ),
        ]
        update(m, latest, (offer.valid & offer.ready, engine))
        return offer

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
