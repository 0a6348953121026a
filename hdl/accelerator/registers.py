"""The AXI4-Lite registers, and the control unit that starts and stops a run."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.registers import (
    COUNTERS,
    DONE,
    FAULT_SHIFT,
    IDENTITY,
    REGISTERS,
    START,
    Register,
)
from blockspike.golden.accelerator.spec import ADDRESS_BITS
from blockspike.hdl.accelerator import axi
from blockspike.hdl.accelerator.parts import FAULT, assign, hold, log2, moves, update
from blockspike.hdl.accelerator.read_port import WINDOW
from blockspike.hdl.arith.bits import named
from blockspike.hdl.streams import register

_WORDS = [offset >> 2 for known in REGISTERS.values() for offset in known.words]
_WRITABLE_WORDS = [o >> 2 for known in REGISTERS.values() if known.writable for o in known.words]


class Control(wiring.Component):
    """Holds the engines in `clear` between runs. A run ends when both have `finished` or at the
    first fault; the bus is then told to `halt`, and the run is done once it is `quiet`.

    An access to no register, or a write to a setting while busy, gets SLVERR and changes nothing.
    """

    def __init__(self, sources: int) -> None:
        super().__init__(
            {
                **axi.lite_slave(),
                "irq": Out(1),
                "configuration": In(32),
                "window": Out(WINDOW),
                "program": Out(ADDRESS_BITS),
                "tables": Out(ADDRESS_BITS),
                "clear": Out(1, init=1),
                "halt": Out(1, init=1),
                "finished": In(1),
                "quiet": In(1),
                "faults": In(FAULT).array(sources),
                #: What each counter but the first counts.
                "events": In(len(COUNTERS) - 1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        done = Signal()
        fault = Signal(FAULT)
        busy = named(m, "busy", ~self.clear)
        word, writes = self._take_writes(m, busy)
        data, strobes = self._written.data, self._written.strb

        def ordered(name: str, bit: int) -> Value:
            return writes & (word == REGISTERS[name].offset >> 2) & strobes[0] & data[log2(bit)]

        starts = named(m, "starts", ordered("control", START) & ~busy)
        ends = named(m, "ends", busy & self.halt & self.quiet)
        found = self._first_fault(m)
        fails = named(m, "fails", found.code.any() & ~self.halt)
        update(m, self.clear, (starts | ends, ends))
        update(m, self.halt, (starts, 0), (fails | self.finished, 1))
        update(m, done, (ends, 1), (starts | ordered("status", DONE), 0))
        update(m, fault, (starts, 0), (fails, found))

        values = {
            "identity": Const(IDENTITY),
            "configuration": self.configuration,
            "control": Const(0),
            "status": Cat(busy, done, Const(0, FAULT_SHIFT - 2), fault.code),
            "instruction": fault.index,
        }
        events = register(m, self.events, 1, "counted")
        for name, event in zip(COUNTERS, [1, *events], strict=True):
            values[name] = count = Signal(REGISTERS[name].bits, name=name)
            update(m, count, (starts, 0), (busy & event, count + 1))
        for name, known in REGISTERS.items():
            if name not in values:
                values[name] = self._setting(m, known, word, writes)
        m.d.comb += self.irq.eq(done & values["interrupt_enable"])
        m.d.comb += [
            *assign(self.window, **{name: values[name] for name in WINDOW.members}),
            self.program.eq(values["program"]),
            self.tables.eq(values["tables"]),
        ]
        self._answer_reads(m, values)
        return m

    def _first_fault(self, m: Module) -> Any:
        """From a register, a cycle after its cause. An engine cannot finish in less."""
        found = Signal(FAULT, name="found")
        m.d.sync += found.code.eq(0)
        for fault in self.faults:
            with m.If(fault.code.any() & ~self.halt):
                m.d.sync += found.eq(fault)
        return found

    def _take_writes(self, m: Module, busy: Value) -> tuple[Value, Value]:
        """The word that a write is for, and whether it takes effect in this cycle."""
        address, written = hold(m, "write_address", self.aw), hold(m, "written", self.w)
        self._written = written.payload
        word = address.payload.addr[2:]
        live = [REGISTERS[name].offset >> 2 for name in ("control", "status", "interrupt_enable")]
        allowed = named(
            m, "allowed", Mux(busy, word.matches(*live), word.matches(*_WRITABLE_WORDS))
        )
        answers = named(m, "answers", address.valid & written.valid & ~self.b.valid)
        m.d.comb += [address.ready.eq(answers), written.ready.eq(answers)]
        update(m, self.b.valid, (answers, 1), (self.b.ready, 0))
        response = register(m, Mux(allowed, axi.OKAY, axi.SLAVE_ERROR), answers, "write_response")
        m.d.comb += self.b.payload.resp.eq(response)
        return word, named(m, "writes", answers & allowed)

    def _setting(self, m: Module, known: Register, word: Value, writes: Value) -> Value:
        low = log2(known.alignment)
        held = Signal(known.bits - low, name=known.name)
        for byte in range(low // 8, -(-known.bits // 8)):
            first, stop = max(8 * byte, low), min(8 * byte + 8, known.bits)
            here = (word == known.words[byte // 4] >> 2) & self._written.strb[byte % 4]
            with m.If(writes & here):
                bits = self._written.data[first % 32 :][: stop - first]
                m.d.sync += held[first - low : stop - low].eq(bits)
        return Cat(Const(0, low), held)

    def _answer_reads(self, m: Module, values: dict[str, Value]) -> None:
        word, found = self.ar.payload.addr[2:], Signal(self.r.payload.shape(), name="read_answer")
        m.d.comb += [
            self.ar.ready.eq(~self.r.valid),
            found.resp.eq(Mux(word.matches(*_WORDS), axi.OKAY, axi.SLAVE_ERROR)),
        ]
        for name, value in values.items():
            for part, offset in enumerate(REGISTERS[name].words):
                with m.If(word == offset >> 2):
                    m.d.comb += found.data.eq(value[32 * part :])
        reads = moves(m, "reads", self.ar)
        update(m, self.r.valid, (reads, 1), (self.r.ready, 0))
        m.d.comb += self.r.payload.eq(register(m, found, reads, "read_kept"))
