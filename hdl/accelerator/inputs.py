"""The input buffer, which plays a batch's rows through the array once for each tile."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.layout import Layout
from blockspike.hdl.accelerator.banks import Banks
from blockspike.hdl.accelerator.parts import assign, hold, moves, new_stream, update
from blockspike.hdl.accelerator.walk import pass_layout
from blockspike.hdl.arith.bits import named
from blockspike.hdl.queues import Queue
from blockspike.hdl.streams import beats, register


class InputBuffer(wiring.Component):
    """Stores a product's items in the order in which its passes read them.

    A pass is announced after its items. The next product's items overwrite this one's close behind
    their last reading, so that loading never waits for the array to finish.
    """

    def __init__(self, layout: Layout) -> None:
        self.buffer = layout.spec.buffers["input_buffer"]
        super().__init__(
            {
                "i": In(stream.Signature(self.buffer.width)),
                "passes": In(stream.Signature(pass_layout(layout))),
                "o": Out(beats(item=self.buffer.width, last=1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, announced = Module(), self.passes.payload
        m.submodules.banks = banks = Banks(self.buffer)
        m.submodules.waiting = waiting = Queue(announced.shape(), 2)
        wiring.connect(m, wiring.flipped(self.passes), waiting.i)
        turn, fetched = waiting.o.payload, new_stream("fetched", self.o.payload.shape())
        filled, walked = (Signal.like(banks.read_address, name=n) for n in ("filled", "walked"))
        rows_done = Signal.like(turn.rows, name="rows_done")
        unfinished = Signal(2)

        free = named(m, "free", fetched.ready | ~fetched.valid)
        last = named(m, "last", rows_done + 1 == turn.rows)
        is_behind = (unfinished == 1) & turn.last_group & (filled < walked)
        m.d.comb += [
            self.i.ready.eq((unfinished == 0) | is_behind),
            banks.write.eq(moves(m, "stores", self.i)),
            banks.write_address.eq(filled),
            banks.write_data.eq(self.i.payload),
            banks.read.eq(waiting.o.valid & free & ~(banks.write & banks.clash)),
            banks.read_address.eq(walked),
            waiting.o.ready.eq(banks.read & last),
            *assign(
                fetched.payload, item=banks.read_data, last=register(m, last, banks.read, "ends")
            ),
        ]
        loaded = moves(m, "announces", self.passes) & announced.final & announced.last_group
        loaded = named(m, "loaded", loaded)
        spent = named(m, "spent", waiting.o.ready & turn.final & turn.last_group)
        update(m, unfinished, (loaded != spent, Mux(loaded, unfinished + 1, unfinished - 1)))
        update(m, filled, (loaded, 0), (banks.write, filled + 1))
        update(m, walked, (banks.read, Mux(last & turn.final, 0, walked + 1)))
        update(m, rows_done, (banks.read, Mux(last, 0, rows_done + 1)))
        update(m, fetched.valid, (free, banks.read))
        wiring.connect(m, hold(m, "out", fetched), wiring.flipped(self.o))
        return m
