"""Follows one engine's instructions through the program."""

from collections.abc import Callable
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import (
    INDEX_BITS,
    RECORD_BYTES,
    Fault,
    Instruction,
    Product,
    Record,
    function_code,
    outputs,
)
from blockspike.golden.accelerator.layout import whole
from blockspike.golden.accelerator.spec import ADDRESS_BITS, AcceleratorSpec
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.vector.spec import Operation
from blockspike.hdl.accelerator.parts import (
    FAULT,
    OFFSET_BITS,
    PRODUCT,
    ROW_OPERATION,
    assign,
    log2,
    report,
    state,
    update,
)
from blockspike.hdl.accelerator.read_port import read_link
from blockspike.hdl.accelerator.write_port import PROGRESS_BITS
from blockspike.hdl.arith.bits import named
from blockspike.hdl.streams import register

Checks = Callable[[Module, AcceleratorSpec, Any], tuple[Value, Value]]


class Fetcher(wiring.Component):
    """Reads the header and then each instruction, checks it, and offers it once those that it
    waits for have finished. `first` gives the engine's first index.
    """

    def __init__(self, spec: AcceleratorSpec, kind: type[Instruction]) -> None:
        self.spec, self.kind = spec, kind
        super().__init__(
            {
                "program": In(ADDRESS_BITS),
                "progress": In(PROGRESS_BITS).array(2),
                "link": Out(read_link(spec.bus_bits)),
                "first": Out(stream.Signature(INDEX_BITS, always_ready=True)),
                "o": Out(stream.Signature(PRODUCT if kind is Product else ROW_OPERATION)),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec, request, response = Module(), self.spec, self.link.request, self.link.response
        is_matrix, count = self.kind is Product, whole(RECORD_BYTES, spec.bus_bytes)
        index = Signal(INDEX_BITS)
        number = state("number", OFFSET_BITS - log2(RECORD_BYTES))
        m.d.sync += number.eq(self.program[log2(RECORD_BYTES) :] + index)
        beat = named(m, "beat", number.shift_left(log2(RECORD_BYTES) - log2(spec.bus_bytes)))
        arrived = Signal(range(count))
        broken = Signal()
        record = self._collect(m, number, arrived)
        opcode, job = record[:4], self.o.payload
        fields = len(Value.cast(job)) - INDEX_BITS
        m.d.comb += [
            job.eq(Cat(record[4:][:fields], index)),
            *assign(request.payload, beat=beat, final=beat | count - 1, index=index),
            response.ready.eq(1),
            self.first.payload.eq(job.after_matrix if is_matrix else job.after_vector),
        ]
        update(m, broken, (response.valid & response.payload.error, 1))

        waits = list(zip((job.after_matrix, job.after_vector), self.progress, strict=True))
        is_header = named(m, "is_header", index == 0)
        malformed, too_large = (_product_faults if is_matrix else _row_faults)(m, spec, job)
        backward = (job.next != 0) & (job.next <= index)
        malformed |= backward | Cat(after >= index for after, _ in waits).any()
        malformed = Mux(
            is_header, opcode != Record.OPCODE, (opcode != self.kind.OPCODE) | malformed
        )
        may_go = Cat((after == 0) | (progress > after) for after, progress in waits).all()
        malformed = register(m, malformed, 1, "malformed")
        too_large, may_go = register(m, too_large, 1, "too_large"), register(m, may_go, 1, "may_go")

        def go_to(following: Value) -> None:
            m.d.sync += index.eq(following)
            with m.If(following == 0):
                m.next = "FINISHED"
            with m.Else():
                m.next = "LOCATE"

        with m.FSM():
            with m.State("LOCATE"):
                m.next = "REQUEST"
            with m.State("REQUEST"):
                m.d.comb += request.valid.eq(1)
                with m.If(request.ready):
                    m.next = "COLLECT"
            with m.State("COLLECT"), m.If(response.valid):
                m.d.sync += arrived.eq(arrived + 1)
                with m.If(arrived == count - 1):
                    m.next = "MEASURE"
            with m.State("MEASURE"):
                m.next = "COMPARE"
            with m.State("COMPARE"):
                m.next = "JUDGE"
            with m.State("JUDGE"):
                causes = {Fault.TOO_LARGE: too_large & ~is_header, Fault.BAD_INSTRUCTION: malformed}
                report(m, self.fault, index, causes | {Fault.BUS_ERROR: broken})
                with m.If(self.fault.code.any()):
                    m.next = "FINISHED"
                with m.Elif(is_header):
                    m.d.comb += self.first.valid.eq(1)
                    go_to(self.first.payload)
                with m.Elif(may_go):
                    m.next = "OFFER"
            with m.State("OFFER"):
                m.d.comb += self.o.valid.eq(1)
                with m.If(self.o.ready):
                    go_to(job.next)
            with m.State("FINISHED"):
                pass
        return m

    def _collect(self, m: Module, number: Value, arrived: Value) -> Value:
        response, bus = self.link.response, self.spec.bus_bits
        beat = response.payload.data
        if bus > 8 * RECORD_BYTES:
            beat = beat.word_select(number[0], 8 * RECORD_BYTES)
        return Cat(
            register(m, beat, response.valid & (arrived == k), f"record{k}")
            for k in range(whole(8 * RECORD_BYTES, bus))
        )


def _product_faults(m: Module, spec: AcceleratorSpec, job: data.View) -> tuple[Value, Value]:
    """Whether it is malformed, and whether it is too large, as `Product.refusal` says."""
    kinds = Cat(job[name].all() for name in ("weights_kind", "start_kind", "result_kind"))
    rows = job.rows[: spec.output_words.bit_length()]
    depth = job.depth[: spec.input_items.bit_length()]
    items = register(m, rows * depth, 1, "items")
    too_large = (job.rows > spec.output_words) | (items > spec.input_items)
    return (
        kinds.any() | (job.rows == 0) | (job.depth == 0) | (job.width == 0),
        too_large | job.depth[len(depth) :].any(),
    )


def _row_faults(m: Module, spec: AcceleratorSpec, job: data.View) -> tuple[Value, Value]:
    """The same, as `RowOperation.refusal` says."""
    softmax = is_softmax(spec, job)
    malformed = Cat(
        job.rows == 0,
        job.width == 0,
        job.x_kind == 0,
        job.operation > Operation.CENTRE,
        ~job.result_kind.matches(*outputs(spec)),
        ~job.function.matches(*range(len(spec.nonlinear.functions) + 1)),
        job.visible.any() & ~softmax,
    )
    return malformed.any(), softmax & (job.width > spec.max_row)


def is_softmax(spec: AcceleratorSpec, job: data.View) -> Value:
    return job.function.matches(
        *[function_code(spec, SOFTMAX.name)] if spec.nonlinear.has_softmax else []
    )
