"""The AXI4 master's read side, which all readers share."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import INDEX_BITS, Fault
from blockspike.golden.accelerator.registers import BASE_ALIGNMENT
from blockspike.golden.accelerator.spec import BURST_BEATS
from blockspike.hdl.accelerator import axi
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
)
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.streams import beats

#: What the registers say of the memory window.
WINDOW = data.StructLayout({"base": 64, "size": OFFSET_BITS, "writable": OFFSET_BITS})
BURST = data.StructLayout({"id": axi.ID_BITS, "addr": 64, "len": 8})
_MOST_OPEN = 1 << 10


def read_link(bus_bits: int) -> wiring.Signature:
    """A reader's end. A request is for the beats from `beat` up to the next whose number ends in
    `final`, which must lie in one run of BURST_BEATS.
    """
    number = OFFSET_BITS - log2(bus_bits // 8)
    request = beats(beat=number, final=log2(BURST_BEATS), index=INDEX_BITS)
    return wiring.Signature(
        {"request": Out(request), "response": In(beats(data=bus_bits, error=1))}
    )


def bus_address(window: Any, beat: Any, bus_bits: int) -> Any:
    offset, page = Cat(Const(0, log2(bus_bits // 8)), beat), log2(BASE_ALIGNMENT)
    return Cat(offset[:page], window.base[page:] + offset[page:])


class ReadPort(wiring.Component):
    """Serves the readers in turn, each under its own AXI ID, and refuses a read outside the window.

    Under `halt` it starts no burst and discards what still arrives; `idle` then says when all has.
    """

    def __init__(self, bus_bits: int, readers: int) -> None:
        self.bus_bits = bus_bits
        super().__init__(
            {
                "links": In(read_link(bus_bits)).array(readers),
                "ar": Out(axi.ADDRESS),
                "r": In(axi.read_data(bus_bits)),
                "window": In(WINDOW),
                "halt": In(1),
                "idle": Out(1),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, low = Module(), log2(BURST_BEATS)
        opened = Signal(range(_MOST_OPEN + 1))
        chosen = hold(m, "chosen", self._arbitrate(m))
        request, checked = chosen.payload.request, new_stream("checked", BURST)
        limit = self.window.size[log2(self.bus_bits // 8) :]
        outside = named(m, "outside", Cat(request.final, request.beat[low:]) >= limit)
        has_room = named(m, "has_room", ~opened[-1])
        m.d.comb += [
            checked.valid.eq(chosen.valid & has_room & ~outside & ~self.halt),
            chosen.ready.eq(checked.ready & has_room | self.halt),
            *assign(
                checked.payload,
                id=chosen.payload.reader,
                addr=bus_address(self.window, request.beat, self.bus_bits),
                len=(request.final - request.beat[:low])[:low],
            ),
            *axi.burst(self.ar, self.bus_bits, decouple(m, "address", checked)),
        ]
        report(m, self.fault, request.index, {Fault.OUT_OF_BOUNDS: chosen.valid & outside})

        arrived = decouple(m, "arrived", self.r)
        for reader, link in enumerate(self.links):
            m.d.comb += [
                link.response.valid.eq(arrived.valid & (arrived.payload.id == reader)),
                *assign(link.response.payload, data=arrived.payload.data),
                *assign(link.response.payload, error=arrived.payload.resp[1]),
            ]
        taken = choose(arrived.payload.id, [link.response.ready for link in self.links])
        m.d.comb += [arrived.ready.eq(taken | self.halt), self.idle.eq(opened == 0)]
        opens = moves(m, "opens", checked)
        closes = named(m, "closes", arrived.valid & arrived.ready & arrived.payload.last)
        closed = Signal()  # counted a cycle late, since a reader's `ready` is slow
        m.d.sync += closed.eq(closes)
        with m.If(opens != closed):
            m.d.sync += opened.eq(Mux(opens, opened + 1, opened - 1))
        return m

    def _arbitrate(self, m: Module) -> Any:
        """The first waiting request after the latest reader's."""
        requests, count = [link.request for link in self.links], len(self.links)
        fields = {"request": requests[0].payload.shape(), "reader": range(count)}
        winner = new_stream("winner", data.StructLayout(fields))
        latest = Signal(range(count))
        for wraps in (True, False):
            for reader in reversed(range(int(not wraps), count)):
                with m.If(requests[reader].valid & (wraps or latest < reader)):
                    m.d.comb += winner.payload.reader.eq(reader)
        m.d.comb += [
            winner.valid.eq(Cat(request.valid for request in requests).any()),
            winner.payload.request.eq(choose(winner.payload.reader, [r.payload for r in requests])),
            *(
                r.ready.eq(winner.ready & (winner.payload.reader == k))
                for k, r in enumerate(requests)
            ),
        ]
        with m.If(winner.valid & winner.ready):
            m.d.sync += latest.eq(winner.payload.reader)
        return winner
