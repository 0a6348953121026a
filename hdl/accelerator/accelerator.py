"""The accelerator: its parts, joined."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.commands import COUNTERS, Destination, Opcode, Status
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.hdl.accelerator.control import Control, bus
from blockspike.hdl.accelerator.drain import Drain
from blockspike.hdl.accelerator.inputs import InputBuffer, InputEncoder, OutputEncoder
from blockspike.hdl.accelerator.maximum import MaxUnit
from blockspike.hdl.accelerator.sums import OutputBuffer
from blockspike.hdl.accelerator.weights import WeightBuffer
from blockspike.hdl.arith.bits import named
from blockspike.hdl.linear.array import Array
from blockspike.hdl.nonlinear.loader import memory_ports
from blockspike.hdl.nonlinear.nonlinear import Nonlinear

_COUNTER_BITS = 64


class Counters(wiring.Component):
    """Counts events since reset, and gives the counts one a beat. They pause meanwhile."""

    def __init__(self) -> None:
        counts = stream.Signature(_COUNTER_BITS)
        super().__init__({"events": In(len(COUNTERS)), "start": In(1), "o": Out(counts)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        counts = [Signal(_COUNTER_BITS, name=name) for name in COUNTERS]
        index = Signal(range(len(COUNTERS)))
        for count, event in zip(counts, self.events, strict=True):
            with m.If(event & ~self.o.valid):
                m.d.sync += count.eq(count + 1)
        m.d.comb += self.o.payload.eq(Cat(counts).word_select(index, _COUNTER_BITS))
        with m.If(self.start):
            m.d.sync += self.o.valid.eq(1)
        with m.Elif(self.o.valid & self.o.ready):
            m.d.sync += [index.eq(index + 1), self.o.valid.eq(index != len(COUNTERS) - 1)]
        return m


class Accelerator(wiring.Component):
    """Runs commands from `s_axis`, one a packet, and answers each with one packet on `m_axis`.

    Both are AXI4-Stream. The commands are described in the manual's accelerator page.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        self._table_ports = memory_ports(spec.nonlinear) if spec.tables == "loaded" else {}
        super().__init__({"s_axis": In(bus(spec)), "m_axis": Out(bus(spec)), **self._table_ports})

    def elaborate(self, platform: Any) -> Module:
        m, spec, connect = Module(), self.spec, wiring.connect
        m.submodules.control = control = Control(spec)
        m.submodules.input_encoder = input_encoder = InputEncoder(spec)
        m.submodules.input_buffer = inputs = InputBuffer(spec)
        m.submodules.weight_buffer = weights = WeightBuffer(spec)
        m.submodules.array = array = Array(spec)
        m.submodules.output_buffer = sums = OutputBuffer(spec)
        m.submodules.max_unit = max_unit = MaxUnit(spec)
        m.submodules.nonlinear = nonlinear = Nonlinear(spec.nonlinear)
        m.submodules.drain = drain = Drain(spec, nonlinear)
        m.submodules.output_encoder = output_encoder = OutputEncoder(spec)
        m.submodules.counters = counters = Counters()

        connect(m, wiring.flipped(self.s_axis), control.i)
        connect(m, weights.tiles, array.w)
        connect(m, weights.biases, sums.biases)
        connect(m, array.o, sums.i)
        connect(m, drain.row, max_unit.row)
        connect(m, max_unit.row_maximum, drain.row_maximum)
        connect(m, drain.operands, nonlinear.i)
        connect(m, nonlinear.o, drain.answers)
        for name in self._table_ports:
            connect(m, wiring.flipped(getattr(self, name)), getattr(nonlinear, name))

        job = control.job
        reads = named(m, "reads", job.opcode == Opcode.READ)
        stays = named(m, "stays", job.destination == Destination.INPUT_BUFFER)
        m.d.comb += [part.job.eq(job) for part in (input_encoder, inputs, weights, sums, drain)]
        for taker in (input_encoder, weights):
            m.d.comb += [
                taker.i.valid.eq(control.body.valid),
                taker.i.payload.eq(control.body.payload),
                taker.starved.eq(control.starved),
            ]
        overflows = {
            Status.BLOCK_OVERFLOW: input_encoder.overflow | output_encoder.overflow,
            Status.FP16_OVERFLOW: drain.overflow,
            Status.FP32_OVERFLOW: sums.overflow,
        }
        busy = [part.busy for part in (input_encoder, inputs, sums, drain, output_encoder)]
        m.d.comb += [
            control.body.ready.eq(input_encoder.i.ready | weights.i.ready),
            control.busy.eq(Cat(*busy, counters.o.valid).any()),
            *(control.overflows[flag.bit_length() - 1].eq(v) for flag, v in overflows.items()),
            input_encoder.start.eq(control.start_load),
            inputs.rewind.eq(control.start_load | control.start_multiply),
            inputs.start.eq(control.start_multiply | control.start_read),
            weights.start.eq(control.start_multiply),
            sums.start.eq(control.start_multiply),
            drain.start.eq(control.start_drain),
            counters.start.eq(control.start_count),
        ]

        m.d.comb += [
            inputs.i.valid.eq(input_encoder.o.valid | output_encoder.o.valid),
            inputs.i.payload.eq(
                Mux(input_encoder.o.valid, input_encoder.o.payload, output_encoder.o.payload)
            ),
            inputs.o.ready.eq(Mux(reads, self.m_axis.ready, array.i.ready)),
            array.i.valid.eq(inputs.o.valid & ~reads),
            array.i.payload.eq(inputs.o.payload),
            sums.read_address.eq(drain.read_address),
            sums.read_enable.eq(drain.read_enable),
            drain.read_data.eq(sums.read_data),
            drain.o.ready.eq(stays | self.m_axis.ready),
            output_encoder.i.valid.eq(drain.o.valid & stays),
            output_encoder.i.payload.eq(drain.o.payload),
            output_encoder.peak.eq(max_unit.block_peak),
            max_unit.block_valid.eq(output_encoder.i.valid),
            max_unit.block_values.eq(drain.o.payload["values"]),
            max_unit.block_last.eq(output_encoder.ends_block),
            control.status.ready.eq(self.m_axis.ready),
            counters.o.ready.eq(self.m_axis.ready),
            self.m_axis.payload.last.eq(control.status.valid),
        ]
        self._answer(
            m,
            (control.status.valid, control.status.payload),
            (counters.o.valid, counters.o.payload),
            (inputs.o.valid & reads, inputs.o.payload.block),
            (drain.o.valid & ~stays, drain.o.payload["values"]),
        )
        moves = [end.valid & end.ready for end in (array.i, self.s_axis, self.m_axis)]
        m.d.comb += counters.events.eq(Cat(~control.idle, *moves))
        return m

    def _answer(self, m: Module, *sources: tuple[Value, Any]) -> None:
        """Only one source is ever valid."""
        for valid, payload in sources:
            with m.If(valid):
                m.d.comb += [self.m_axis.valid.eq(1), self.m_axis.payload.data.eq(payload)]
