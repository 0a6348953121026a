"""The input buffer, with the two encoders that fill it."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.commands import Opcode
from blockspike.golden.accelerator.spec import WORD_BITS, AcceleratorSpec
from blockspike.golden.linear.encoder import EncoderSpec
from blockspike.hdl.accelerator.parts import JOB, Loops, block, word
from blockspike.hdl.arith.bits import named
from blockspike.hdl.linear.encoder import Encoder
from blockspike.hdl.streams import Pipeline, beats, register


class InputBuffer(wiring.Component):
    """Holds encoded activations. It feeds the array a column of blocks for each tile."""

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "job": In(JOB),
                "rewind": In(1),
                "start": In(1),
                "busy": Out(1),
                "i": In(stream.Signature(block(spec.activations))),
                "o": Out(beats(block=block(spec.activations), last=1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, job, depth = Module(), self.job, self.spec.input_blocks
        m.submodules.blocks = store = memory.Memory(
            shape=self.i.payload.shape(), depth=depth, init=[]
        )
        write, read = store.write_port(), store.read_port()
        multiplies = named(m, "multiplies", job.opcode == Opcode.MULTIPLY)

        filled = Signal.like(write.addr, reset_less=True)
        with m.If(self.rewind):
            m.d.sync += filled.eq(Mux(multiplies, job.target, job.source))
        with m.Elif(self.i.valid):
            m.d.sync += filled.eq(filled + 1)
        m.d.comb += [
            write.addr.eq(filled),
            write.data.eq(self.i.payload),
            write.en.eq(self.i.valid),
            self.i.ready.eq(1),
        ]

        # A product goes down the rows for each block; a read goes along them.
        wanted = beats().create(path=("wanted",))
        advance = Pipeline(m, wanted, self.o, 1).advance
        counts = {
            "inner": Mux(multiplies, job.rows, job.depth),
            "outer": Mux(multiplies, job.depth, job.rows),
            "group": Mux(multiplies, job.groups, 1),
        }
        loops = Loops(m, "walk", self.start, wanted.valid & advance, counts)
        wraps = loops.ends["inner"]
        offset = loops.offset(
            job.depth, len(read.addr), grows=multiplies | wraps, clears=multiplies & wraps
        )
        along = Mux(multiplies, loops.index["outer"], loops.index["inner"])
        m.d.comb += [
            wanted.valid.eq(loops.busy),
            read.addr.eq(job.source + offset + along),
            read.en.eq(advance),
            self.o.payload.block.eq(read.data),
            self.o.payload.last.eq(register(m, wraps, advance, "last")),
            self.busy.eq(loops.busy | self.o.valid),
        ]
        return m


class _BufferEncoder(wiring.Component):
    def __init__(self, spec: AcceleratorSpec, **ports: Any) -> None:
        self.spec = spec
        blocks = stream.Signature(block(spec.activations))
        super().__init__({**ports, "o": Out(blocks), "overflow": Out(1), "busy": Out(1)})

    def add_encoder(
        self, m: Module, spec: EncoderSpec, *, peak_given: bool
    ) -> tuple[Encoder, Value]:
        """The encoder, wired to `o`, and whether it holds a block."""
        m.submodules.encoder = encoder = Encoder(spec, peak_given=peak_given)
        inside = Signal(range(spec.stages + 1))
        m.d.sync += inside.eq(inside + encoder.i.valid - encoder.o.valid)
        m.d.comb += [
            encoder.o.ready.eq(1),
            self.o.valid.eq(encoder.o.valid),
            self.o.payload.eq(Cat(encoder.o.payload.codes, encoder.o.payload.exponent)),
            self.overflow.eq(encoder.o.valid & encoder.o.payload.overflow),
        ]
        return encoder, inside.any()


class InputEncoder(_BufferEncoder):
    """Encodes the beats of a LOAD command."""

    def __init__(self, spec: AcceleratorSpec) -> None:
        body = stream.Signature(spec.bus_bits)
        super().__init__(spec, job=In(JOB), start=In(1), starved=In(1), i=In(body))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        encoder, occupied = self.add_encoder(m, self.spec.input_encoder, peak_given=False)
        step = self.i.ready & (self.i.valid | self.starved)
        loops = Loops(m, "taken", self.start, step, {"block": self.job.depth, "row": self.job.rows})
        m.d.comb += [
            self.i.ready.eq(loops.busy),
            encoder.i.valid.eq(self.i.valid & loops.busy),
            encoder.i.payload["values"].eq(self.i.payload),
            self.busy.eq(loops.busy | occupied),
        ]
        return m


class OutputEncoder(_BufferEncoder):
    """Gathers words of results into blocks and encodes them, on the max unit's exponent.

    `ends_block` tells the max unit which word is a block's last; `peak` follows a cycle later.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        words = beats(values=word(spec), last=1)
        super().__init__(spec, i=In(words), ends_block=Out(1), peak=In(8))

    def elaborate(self, platform: Any) -> Module:
        m, spec, beat = Module(), self.spec, self.i.payload
        encoder, occupied = self.add_encoder(m, spec.output_encoder, peak_given=True)
        count = spec.rows // spec.columns
        place = Signal(range(count))
        m.d.comb += [self.i.ready.eq(1), self.ends_block.eq(beat.last | (place == count - 1))]
        with m.If(self.i.valid):
            m.d.sync += place.eq(Mux(self.ends_block, 0, place + 1))
        words = []
        for index in range(count):  # a block's first word clears the others, in case it is short
            here = place == index
            new = Mux(here, beat["values"], Const(0, spec.columns * WORD_BITS))
            words.append(register(m, new, self.i.valid & (here | (place == 0)), f"word{index}"))
        m.d.sync += encoder.i.valid.eq(self.i.valid & self.ends_block)
        m.d.comb += [
            encoder.i.payload["values"].eq(Cat(words)),
            encoder.i.payload.peak.eq(self.peak),
            self.busy.eq(encoder.i.valid | occupied),
        ]
        return m
