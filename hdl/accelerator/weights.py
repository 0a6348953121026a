"""The weight buffer: tiles wait here while the array works on an earlier one."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.commands import Start
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.hdl.accelerator.parts import JOB, Loops, block, word
from blockspike.hdl.arith.bits import named
from blockspike.hdl.linear.array import tile_stream
from blockspike.hdl.nonlinear.buffers import Queue
from blockspike.hdl.streams import Pipeline, beats


class WeightBuffer(wiring.Component):
    """Sorts a product's beats into biases and tiles. One bank a column, all read at once.

    After a packet that ended early it supplies zeros, so that the product runs out.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "job": In(JOB),
                "start": In(1),
                "starved": In(1),
                "i": In(stream.Signature(spec.bus_bits)),
                "tiles": Out(tile_stream(spec)),
                "biases": Out(stream.Signature(word(spec))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec, job = Module(), self.spec, self.job
        beat = named(m, "beat", Mux(self.starved, 0, self.i.payload))
        offered = named(m, "offered", self.i.valid | self.starved)
        push, bias_taken = Signal(), Signal()
        counts = {"beat": Const(spec.tile_beats), "block": job.depth, "group": job.groups}
        loops = Loops(m, "taken", self.start, push, counts)
        is_bias = named(m, "is_bias", (job.start == Start.BIAS) & ~bias_taken)

        m.submodules.bias_queue = biases = Queue(word(spec), spec.weight_tiles)
        wiring.connect(m, biases.o, wiring.flipped(self.biases))
        with m.If(biases.i.valid & biases.i.ready):
            m.d.sync += bias_taken.eq(1)
        with m.Elif(push & loops.ends["block"]):
            m.d.sync += bias_taken.eq(0)

        # The pointers have one bit more than an address, which tells full from empty.
        head, tail = (Signal(range(2 * spec.weight_tiles), name=name) for name in ("head", "tail"))
        full = named(m, "full", (head ^ tail) == spec.weight_tiles)
        waiting = beats().create(path=("waiting",))
        advance = Pipeline(m, waiting, self.tiles, 1).advance
        m.d.comb += [
            self.i.ready.eq(loops.busy & Mux(is_bias, biases.i.ready, ~full)),
            biases.i.valid.eq(loops.busy & is_bias & offered),
            biases.i.payload.eq(beat),
            push.eq(self.i.ready & ~is_bias & offered),
            waiting.valid.eq(head != tail),
        ]
        m.d.sync += [
            tail.eq(tail + (push & loops.ends["beat"])),
            head.eq(head + (waiting.valid & advance)),
        ]

        layout, columns = block(spec.weights), []
        for column in range(spec.columns):
            bank = memory.Memory(shape=layout, depth=spec.weight_tiles, init=[])
            m.submodules[f"bank{column}"] = bank
            write, read = bank.write_port(), bank.read_port()
            index, slot = divmod(column, spec.slots)
            m.d.comb += [
                write.addr.eq(tail),
                write.data.eq(beat[slot * spec.slot_bits :]),
                write.en.eq(push & (loops.index["beat"] == index)),
                read.addr.eq(head),
                read.en.eq(advance),
            ]
            columns.append(read.data)
        m.d.comb += [
            self.tiles.payload.codes.eq(Cat(column.codes for column in columns)),
            self.tiles.payload.exponents.eq(Cat(column.exponent for column in columns)),
        ]
        return m
