"""A layer of time-to-first-spike neurons, with events in and events out."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import memory, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.ttfs.spec import LayerSpec, index_bits
from blockspike.hdl.arith.bits import named
from blockspike.hdl.streams import beats, lanes, register
from blockspike.hdl.ttfs.membrane import weight_shape
from blockspike.hdl.ttfs.timing import Schedule, look_up, step_at, table_ports
from blockspike.hdl.ttfs.window import Window, add_neurons, hold_setup


def events(spec: LayerSpec, sources: int) -> stream.Signature:
    return beats(index=index_bits(sources), time=spec.silent.bit_length(), last=1, error=1)


class TtfsLayer(wiring.Component):
    """Neurons as in `TtfsNeuron`, on one weight memory, one decay table and one schedule.

    A beat of `i` is one input's spike, and updates every neuron in one cycle. After `last`, `o`
    gives the spikes in order of time and then index, and a closing beat that has no spike. So `o`
    connects directly to the next layer's `i`, and each layer fires while the next integrates.

    Too many spikes, an index past the fan-in, an incoming `error`, or in the running-sum style a
    spike out of time order, silence the window and set `error` on its closing beat. Send
    `weights`, `setup` and `table` between windows.
    """

    def __init__(self, spec: LayerSpec) -> None:
        self._spec = spec
        weights = lanes(weight_shape(spec), spec.neurons)
        biases = lanes(signed(spec.bias_bits), spec.neurons)
        super().__init__(
            {
                "i": In(events(spec, spec.fan_in)),
                "o": Out(events(spec, spec.neurons)),
                "weights": In(beats(index=index_bits(spec.fan_in), values=weights)),
                "setup": In(beats(threshold=spec.threshold_bits, biases=biases)),
                **table_ports(spec),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec, beat = Module(), self._spec, self.i.payload
        threshold, biases = hold_setup(m, self.setup, "threshold", "biases")
        step = step_at(m, spec, beat.time)
        spiking = named(m, "spiking", self.i.valid & (step != spec.steps))
        wanted = named(m, "wanted", self._if_known(spiking, beat.index))

        # One stage, in which a spike's weights and its table entry are read.
        moves, held = self.i.ready, Signal(name="held")
        weights = self._read_weights(m, moves & wanted)
        with m.If(moves):
            m.d.sync += held.eq(self.i.valid)
        window = Window(
            m,
            spec,
            held,
            register(m, step, moves, "held_step"),
            register(m, beat.last, moves, "held_last"),
            register(m, beat.error | spiking & ~wanted, moves, "held_fault"),
        )
        m.d.comb += moves.eq(~held | window.ready)
        response = None
        if spec.style == "table":
            entry = look_up(m, spec, step, spiking, getattr(self, "table", None))
            response = Signal.like(entry, name="applied")
            m.d.comb += response.eq(Mux(window.spike, register(m, entry, moves, "held_entry"), 0))

        schedule = Schedule(m, spec, threshold, window.firing, window.finish)
        above = add_neurons(m, spec, window, schedule, list(weights), list(biases), response)
        self._send_spikes(m, window, schedule, above)
        return m

    def _if_known(self, flag: Value, index: Value) -> Value:
        """`flag`, unless `index` is past the fan-in."""
        return flag & (index < self._spec.fan_in) if self._spec.fan_in < 1 << len(index) else flag

    def _read_weights(self, m: Module, enable: Any) -> Any:
        load = self.weights
        m.submodules.synapses = synapses = memory.Memory(
            shape=load.payload.values.shape(), depth=max(self._spec.fan_in, 2), init=[]
        )
        write = synapses.write_port()
        read = synapses.read_port()
        m.d.comb += [
            load.ready.eq(1),
            write.en.eq(self._if_known(load.valid, load.payload.index)),
            write.addr.eq(load.payload.index),
            write.data.eq(load.payload.values),
            read.en.eq(enable),
            read.addr.eq(self.i.payload.index),
        ]
        return read.data

    def _send_spikes(self, m: Module, window: Window, schedule: Schedule, above: Signal) -> None:
        """One event a cycle. Time stands still until a step's spikes have all left."""
        out, count = self.o.payload, len(above)
        fired, pending = Signal(count, name="fired"), Signal(count, name="pending")
        rest, first = Signal(count, name="rest"), Signal(count, name="first")
        free, closing = Signal(name="free"), Signal(name="last_pending")
        masks = [sum(1 << n for n in range(count) if n >> b & 1) for b in range(len(out.index))]
        m.d.comb += [
            rest.eq(pending & (pending - 1)),
            first.eq(pending & ~rest),
            free.eq(~self.o.valid | self.o.ready & ~rest.any()),
            schedule.advance.eq(free & window.firing),
            window.finish.eq(free & schedule.closed),
            self.o.valid.eq(pending.any() | closing),
            out.index.eq(Cat((first & mask).any() for mask in masks)),
            out.time.eq(register(m, schedule.time, free, "shown_time")),
            out.last.eq(closing),
            out.error.eq(register(m, window.error, free, "shown_error")),
        ]
        with m.If(free):
            m.d.sync += [pending.eq(above & ~fired), fired.eq(above), closing.eq(schedule.closed)]
        with m.Elif(self.o.ready):
            m.d.sync += pending.eq(rest)
