"""Answers the nonlinear unit's requests for loaded tables, from memory."""

from typing import Any

from amaranth import Cat, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import INDEX_BITS, Fault
from blockspike.golden.accelerator.layout import table_word_bytes
from blockspike.golden.accelerator.spec import ADDRESS_BITS, AcceleratorSpec
from blockspike.hdl.accelerator.parts import FAULT, assign, log2, moves, report, update
from blockspike.hdl.accelerator.read_port import read_link
from blockspike.hdl.nonlinear.loader import memory_ports
from blockspike.hdl.streams import register


class TableReader(wiring.Component):
    """Reads each word as single beats, since it need not lie within one burst's reach.

    The nonlinear unit asks only for words that it has room for, so the bus never waits long.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        ports = {name: member.flip() for name, member in memory_ports(spec.nonlinear).items()}
        ports |= {"tables": In(ADDRESS_BITS), "index": In(INDEX_BITS), "fault": Out(FAULT)}
        super().__init__({**ports, "link": Out(read_link(spec.bus_bits))})

    def elaborate(self, platform: Any) -> Module:
        m, spec, request, response = Module(), self.spec, self.link.request, self.link.response
        count, word = table_word_bytes(spec) // spec.bus_bytes, self.table_response
        asked, arrived = (Signal(range(count), name=name) for name in ("asked", "arrived"))
        asks, arrives = moves(m, "asks", request), moves(m, "arrives", response)
        beat = self.tables[log2(spec.bus_bytes) :] + (
            self.table_request.payload.address * count | asked
        )
        if count > 1:
            update(m, asked, (asks, asked + 1))
            update(m, arrived, (arrives, arrived + 1))
        update(m, word.valid, (arrives, arrived == count - 1), (word.ready, 0))
        parts = (
            register(m, response.payload.data, arrives & (arrived == k), f"part{k}")
            for k in range(count)
        )
        m.d.comb += [
            request.valid.eq(self.table_request.valid),
            self.table_request.ready.eq(request.ready & (asked == count - 1)),
            *assign(request.payload, beat=beat, final=beat, index=self.index),
            response.ready.eq(word.ready | ~word.valid),
            word.payload.eq(Cat(parts)),
        ]
        report(m, self.fault, self.index, {Fault.BUS_ERROR: arrives & response.payload.error})
        return m
