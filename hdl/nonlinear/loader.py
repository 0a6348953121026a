"""The paper's LUT file: sub-tables come from outside memory as the blocks ask for them.

A block reads at most one sub-table for each pair of sign and flag. Each pair has a *bank* of two
slots, so that one sub-table loads while another is read. Blocks claim their slots, which starts
any loads, and then wait their turn in a queue, behind earlier blocks that are still being read.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, memory, stream, wiring

from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.nonlinear.align import block_fields
from blockspike.hdl.nonlinear.lookup import (
    address_at,
    entry,
    entry_fields,
    give_entries,
    is_negative,
    side_index,
)
from blockspike.hdl.nonlinear.stage import Stage
from blockspike.hdl.queues import Queue
from blockspike.hdl.streams import Pipeline, beats, lanes

_LOOKAHEAD = 16  # blocks between a claim and its read: enough to hide a load and some latency
_OPEN_LOADS = 4


def memory_ports(spec: NonlinearSpec) -> dict[str, Any]:
    """A request for each word of the image, and responses in the same order."""
    words = _table_count(spec) * spec.table_words
    word = lanes(entry(spec).size, spec.word_entries)
    return {
        "table_request": wiring.Out(beats(address=range(words))),
        "table_response": wiring.In(beats(data=word)),
    }


def _table_count(spec: NonlinearSpec) -> int:
    return len(spec.entries.sides) * (spec.geometry.last_level + 1)


class LoadedLookup(Stage):
    """Reads each lane's entry from slots that hold sub-tables, and loads those that are missing."""

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, block_fields(spec), entry_fields(spec), **memory_ports(spec))
        self.negatives = (0, 1) if spec.elementwise else (1,)
        self.flags = (0, 1) if spec.block_format.range_bits else (1,)
        self.banks = len(self.negatives) * len(self.flags)
        self.slots = 2 * self.banks

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec = self.spec
        claim = data.StructLayout({"block": self.i.payload.shape(), "slots": self.slots})
        load = data.StructLayout({"table": range(_table_count(spec)), "slot": range(self.slots)})
        m.submodules.waiting = waiting = Queue(claim, _LOOKAHEAD)
        m.submodules.loads = loads = Queue(load, 2)
        m.submodules.slots = slots = memory.Memory(
            shape=self.table_response.payload.shape().size,
            depth=self.slots * spec.table_words,
            init=[],
        )
        self._claim(m, waiting, loads.i)
        loading = self._load(m, loads, slots.write_port())

        served = stream.Signature(0).create(path=("served",))
        pipeline = Pipeline(m, served, self.o, 1)
        block, claimed = waiting.o.payload.block, waiting.o.payload.slots
        present = named(m, "present", ~(claimed & loading).any())
        m.d.comb += [
            served.valid.eq(waiting.o.valid & present),
            waiting.o.ready.eq(served.ready & present),
        ]
        reads = []
        for lane in range(spec.lanes):
            level, address = address_at(m, spec, block, lane)
            bank = self._bank(m, block, lane, "read_bank")
            in_word = (spec.word_entries - 1).bit_length()
            port = slots.read_port(domain="comb")
            m.d.comb += port.addr.eq(Cat(address[in_word:], choose(bank, claimed[1::2]), bank))
            word = self.table_response.payload.shape()(port.data).data
            reads.append((choose(address[:in_word], list(word)), level))
        give_entries(m, self, block, reads, pipeline.advance)
        return m

    def _bank(self, m: Module, block: Any, lane: int, name: str) -> Value:
        negative = [is_negative(self.spec, block, lane)] if len(self.negatives) > 1 else []
        flag = [block.flags[lane]] if len(self.flags) > 1 else []
        return named(m, f"{name}{lane}", Cat(*negative, *flag))

    def _claim(self, m: Module, waiting: Queue, loads: Any) -> None:
        """Queue each block once all its sub-tables have slots, starting one load a cycle."""
        spec, block = self.spec, self.i.payload
        levels = spec.geometry.last_level + 1
        lane_banks = [self._bank(m, block, lane, "bank") for lane in range(spec.lanes)]
        enters = named(m, "enters", waiting.i.valid & waiting.i.ready)
        leaves = named(m, "leaves", waiting.o.valid & waiting.o.ready)
        missing = Signal(self.banks)
        pairs = [(flag, negative) for flag in self.flags for negative in self.negatives]
        for bank, (flag, negative) in enumerate(pairs):
            needed = (Cat(b == bank for b in lane_banks) & block.carried.inside).any()
            needed = named(m, f"needed{bank}", needed)
            table = side_index(spec, block.tag.function, negative) * levels + block.levels[flag]
            table = named(m, f"table{bank}", table[: len(loads.payload.table)])
            newer = Signal(name=f"newer{bank}")
            hits = []
            for way, slot in enumerate((2 * bank, 2 * bank + 1)):
                held = Signal(len(table), name=f"held{slot}", reset_less=True)
                filled = Signal(name=f"filled{slot}")
                readers = Signal(range(_LOOKAHEAD + 1), name=f"readers{slot}")
                hits.append(named(m, f"hit{slot}", filled & (held == table)))
                m.d.comb += waiting.i.payload.slots[slot].eq(needed & hits[way])
                arrives = enters & waiting.i.payload.slots[slot]
                m.d.sync += readers.eq(readers + arrives - (leaves & waiting.o.payload.slots[slot]))
                with m.If(arrives):
                    m.d.sync += newer.eq(way)
                first_missing = missing[bank] & ~missing[:bank].any()
                with m.If(self.i.valid & first_missing & (newer != way) & (readers == 0)):
                    m.d.comb += [
                        loads.valid.eq(1),
                        loads.payload.table.eq(table),
                        loads.payload.slot.eq(slot),
                    ]
                    with m.If(loads.ready):
                        m.d.sync += [held.eq(table), filled.eq(1)]
            m.d.comb += missing[bank].eq(needed & ~Cat(hits).any())
        m.d.comb += [
            waiting.i.payload.block.eq(block),
            waiting.i.valid.eq(self.i.valid & ~missing.any()),
            self.i.ready.eq(waiting.i.ready & ~missing.any()),
        ]

    def _load(self, m: Module, loads: Queue, write: Any) -> Signal:
        """Ask for each load's words and store the answers. Returns the slots not yet whole."""
        request, response = self.table_request, self.table_response
        m.submodules.open_loads = open_loads = Queue(range(self.slots), _OPEN_LOADS)
        asked = Signal(range(self.spec.table_words))
        stored = Signal(range(self.spec.table_words))
        starting = named(m, "starting", asked == 0)
        m.d.comb += [
            request.valid.eq(loads.o.valid & (open_loads.i.ready | ~starting)),
            request.payload.address.eq(Cat(asked, loads.o.payload.table)),
            loads.o.ready.eq(request.valid & request.ready & asked.all()),
            open_loads.i.valid.eq(loads.o.valid & request.ready & starting),
            open_loads.i.payload.eq(loads.o.payload.slot),
            response.ready.eq(open_loads.o.valid),
            write.en.eq(response.valid & response.ready),
            write.addr.eq(Cat(stored, open_loads.o.payload)),
            write.data.eq(response.payload),
            open_loads.o.ready.eq(response.valid & stored.all()),
        ]
        with m.If(request.valid & request.ready):
            m.d.sync += asked.eq(asked + 1)
        with m.If(write.en):
            m.d.sync += stored.eq(stored + 1)
        loading = Signal(self.slots)
        begun = Mux(loads.i.valid & loads.i.ready, 1 << loads.i.payload.slot, 0)
        ended = Mux(write.en & stored.all(), 1 << open_loads.o.payload, 0)
        m.d.sync += loading.eq(loading & ~ended | begun)
        return loading
