"""The control unit: it takes a command, checks it, starts its phases and reports its status."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.commands import (
    FUNCTIONS,
    Destination,
    Opcode,
    Start,
    Status,
    function_codes,
)
from blockspike.golden.accelerator.spec import SIZE_CYCLES, WORD_BITS, AcceleratorSpec
from blockspike.hdl.accelerator.parts import HEADER, JOB
from blockspike.hdl.arith.bits import named
from blockspike.hdl.streams import beats, lanes

PHASES = ("load", "multiply", "drain", "read", "count")
_STATUS_BITS = len(Status)


def bus(spec: AcceleratorSpec) -> stream.Signature:
    return beats(data=lanes(WORD_BITS, spec.rows), last=1)


class Control(wiring.Component):
    """Runs one command at a time, and stays in step with the packets whatever they hold.

    A phase begins with a pulse on its `start` and ends when `busy` is low. `body` passes on the
    beats after the header. When a packet ends early, `starved` goes high; the beats of one that
    runs on are dropped.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "i": In(bus(spec)),
                "body": Out(stream.Signature(spec.bus_bits)),
                "starved": Out(1),
                "job": Out(JOB),
                **{f"start_{phase}": Out(1) for phase in PHASES},
                "busy": In(1),
                "overflows": In(_STATUS_BITS),
                "idle": Out(1),
                "status": Out(stream.Signature(_STATUS_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec, job, status = Module(), self.spec, self.job, self.status.payload
        ended, wants_more = Signal(), Signal()
        held, held_shape = Signal(), Signal(len(job.rows) + len(job.width), reset_less=True)
        multiplies = named(m, "multiplies", job.opcode == Opcode.MULTIPLY)
        has_body = named(m, "has_body", multiplies | (job.opcode == Opcode.LOAD))
        sizing, step = Signal(), Signal(range(SIZE_CYCLES))
        malformed = self._malformed(m, held & (held_shape == Cat(job.rows, job.width)))
        too_large = self._too_large(m, sizing, step)
        m.d.comb += [self.body.payload.eq(self.i.payload.data), self.starved.eq(ended)]
        with m.If(self.i.valid & self.i.ready):
            m.d.sync += ended.eq(self.i.payload.last)

        with m.FSM():
            with m.State("HEADER"):
                m.d.comb += [self.i.ready.eq(1), self.idle.eq(~self.i.valid)]
                with m.If(self.i.valid):
                    header = HEADER(Value.cast(self.i.payload.data)[: HEADER.size])
                    groups = (header.width + spec.columns - 1) >> (spec.columns.bit_length() - 1)
                    m.d.sync += [job.eq(Cat(header, groups)), wants_more.eq(0)]
                    m.next = "SIZE"
            with m.State("SIZE"):
                m.d.comb += sizing.eq(1)
                m.d.sync += step.eq(step + 1)
                with m.If(step == SIZE_CYCLES - 1):
                    m.next = "CHECK"
            with m.State("CHECK"):
                refusal = Mux(
                    too_large, Status.TOO_LARGE, Mux(ended == has_body, Status.BAD_LENGTH, 0)
                )
                refusal = named(m, "refusal", Mux(malformed, Status.BAD_COMMAND, refusal))
                m.d.sync += [status.eq(refusal), held.eq(held & ~multiplies)]
                with m.If(refusal.any() & ended):
                    m.next = "STATUS"
                with m.Elif(refusal.any()):
                    m.next = "SKIP"
                with m.Else():
                    m.d.comb += [
                        self.start_load.eq(job.opcode == Opcode.LOAD),
                        self.start_multiply.eq(multiplies),
                        self.start_read.eq(job.opcode == Opcode.READ),
                        self.start_count.eq(job.opcode == Opcode.COUNTERS),
                    ]
                    m.next = "RUN"
            with m.State("RUN"):
                m.d.comb += [
                    self.body.valid.eq(self.i.valid & ~ended),
                    self.i.ready.eq(self.body.ready & ~ended),
                ]
                m.d.sync += status.eq(status | self.overflows)
                with m.If(self.body.ready & ended):
                    m.d.sync += wants_more.eq(1)
                with m.If(~self.busy):
                    with m.If(~ended):
                        m.d.sync += status.eq(Status.BAD_LENGTH)
                        m.next = "SKIP"
                    with m.Elif(wants_more):
                        m.d.sync += status.eq(Status.BAD_LENGTH)
                        m.next = "STATUS"
                    with m.Elif(multiplies & (job.destination != Destination.HOLD)):
                        m.d.comb += self.start_drain.eq(1)
                        m.next = "DRAIN"
                    with m.Else():
                        with m.If(multiplies):
                            m.d.sync += [held.eq(1), held_shape.eq(Cat(job.rows, job.width))]
                        m.next = "STATUS"
            with m.State("DRAIN"):
                m.d.sync += status.eq(status | self.overflows)
                with m.If(~self.busy):
                    m.next = "STATUS"
            with m.State("SKIP"):
                m.d.comb += self.i.ready.eq(1)
                with m.If(self.i.valid & self.i.payload.last):
                    m.next = "STATUS"
            with m.State("STATUS"):
                m.d.comb += self.status.valid.eq(1)
                with m.If(self.status.ready):
                    m.next = "HEADER"
        return m

    def _malformed(self, m: Module, can_resume: Value) -> Value:
        job = self.job
        bad_product = (
            (job.width == 0)
            | ~job.function.matches(0, *function_codes(self.spec))
            | (job.start > max(Start))
            | (job.destination > max(Destination))
            | ((job.start == Start.HELD) & ~can_resume)
        )
        bad = (
            ~job.opcode.matches(Opcode.LOAD, Opcode.MULTIPLY, Opcode.READ)
            | (job.rows == 0)
            | (job.depth == 0)
            | ((job.opcode == Opcode.MULTIPLY) & bad_product)
        )
        return named(m, "malformed", bad & (job.opcode != Opcode.COUNTERS))

    def _too_large(self, m: Module, sizing: Value, step: Value) -> Value:
        spec, job = self.spec, self.job

        def times_rows(name: str, factor: Value) -> Value:
            product = Signal(len(factor) + SIZE_CYCLES, name=name, reset_less=True)
            with m.If(sizing):
                so_far = Mux(step == 0, 0, Cat(Const(0, 1), product))
                m.d.sync += product.eq(so_far + Mux(job.rows.bit_select(~step, 1), factor, 0))
            return product

        result_blocks = (job.width + spec.rows - 1).shift_right(spec.rows.bit_length() - 1)
        inputs = job.source + times_rows("source_blocks", job.depth) > spec.input_blocks
        outputs = times_rows("result_words", job.groups) > spec.output_words
        kept = job.target + times_rows("target_blocks", result_blocks) > spec.input_blocks
        long_row = (job.function == FUNCTIONS.index("softmax")) & (job.width > spec.max_row)
        product = outputs | long_row | (kept & (job.destination == Destination.INPUT_BUFFER))
        found = inputs | (product & (job.opcode == Opcode.MULTIPLY))
        return named(m, "too_large", found & (job.opcode != Opcode.COUNTERS))
