"""A layer of time-to-first-spike neurons, with events in and events out."""

from typing import Any, ClassVar

from amaranth import Module, Mux, Signal, Value, signed
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.ttfs.spec import LayerSpec, index_bits
from blockspike.hdl.arith.bits import named
from blockspike.hdl.ram import SinglePortRam
from blockspike.hdl.streams import beats, delay, lanes, register
from blockspike.hdl.ttfs.membrane import response_shape, weight_shape
from blockspike.hdl.ttfs.outputs import send_membranes, send_quotients, send_spikes
from blockspike.hdl.ttfs.timing import TABLE_NOTE, look_up, step_at, table_ports
from blockspike.hdl.ttfs.window import Window, add_neurons, hold_setup


def events(spec: LayerSpec, sources: int) -> stream.Signature:
    return beats(index=index_bits(sources), time=spec.silent.bit_length(), last=1, error=1)


class TtfsLayer(wiring.Component):
    """A layer of time-to-first-spike neurons on one weight RAM. Each input spike updates every
    neuron in one cycle; after a window's last beat the layer sends its own result.

    The neurons are as in `TtfsNeuron`. `o` gives the spikes in order of time and then index (in
    the mac style, of index alone), and a closing beat that has no spike. So `o` connects directly
    to the next layer's `i`, and each layer fires while the next integrates. With `readout`, `o`
    gives one beat of membranes instead.

    Too many spikes, an index past the fan-in, an incoming `error`, or in the running-sum style a
    spike out of time order, silence the window and set `error` on its closing beat. Send
    `weights`, `setup` and `table` between windows.
    """

    port_notes: ClassVar = {
        "i": "One input spike a beat; `last` ends the window.",
        "o": "Each window's spikes and a closing beat, or with readout its membranes.",
        "weights": "One input's weight for every neuron.",
        "setup": "The biases, and how the neurons read and send spikes.",
        "table": TABLE_NOTE,
    }

    def __init__(self, spec: LayerSpec) -> None:
        self._spec = spec
        weights = lanes(weight_shape(spec), spec.neurons)
        membranes = beats(membranes=lanes(signed(spec.membrane_bits), spec.neurons), error=1)
        setup: dict[str, Any] = {} if spec.readout else {"threshold": spec.threshold_bits}
        setup["biases"] = lanes(signed(spec.bias_bits), spec.neurons)
        if spec.silent_zero:
            setup["signed_inputs"] = 1
        if spec.has_dead_zone:
            setup["dead_zone"] = spec.bits - 1
        super().__init__(
            {
                "i": In(events(spec, spec.fan_in)),
                "o": Out(membranes if spec.readout else events(spec, spec.neurons)),
                "weights": In(beats(index=index_bits(spec.fan_in), values=weights)),
                "setup": In(beats(**setup)),
                **table_ports(spec),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec, beat = Module(), self._spec, self.i.payload
        setup = hold_setup(m, self.setup)
        step = step_at(m, spec, beat.time)
        spiking = named(m, "spiking", self.i.valid & (step != spec.steps))
        wanted = named(m, "wanted", self._if_known(spiking, beat.index))

        # Two stages: the RAM's slow read has a cycle to itself, and the table is read meanwhile.
        moves = self.i.ready
        read_valid, held_valid = Signal(name="read_valid"), Signal(name="held_valid")
        with m.If(moves):
            m.d.sync += [read_valid.eq(self.i.valid), held_valid.eq(read_valid)]
        read = self._read_weights(m, named(m, "reading", moves & wanted))
        weights = list(register(m, read, moves, "held_weights"))
        read_step = register(m, step, moves, "read_step")
        window = Window(
            m,
            spec,
            held_valid,
            register(m, read_step, moves, "held_step"),
            delay(m, beat.last, moves, 2, "last"),
            delay(m, beat.error | spiking & ~wanted, moves, 2, "fault"),
        )
        m.d.comb += moves.eq(~held_valid | window.ready)
        response = None
        if spec.style != "running-sum":
            entry = look_up(m, spec, read_step, read_valid, getattr(self, "table", None))
            if spec.silent_zero:
                centred = Signal(response_shape(spec), name="centred")
                m.d.comb += centred.eq(entry - Mux(setup["signed_inputs"], spec.input_zero, 0))
                entry = centred
            response = Signal.like(entry, name="applied")
            m.d.comb += response.eq(Mux(window.spike, register(m, entry, moves, "held_entry"), 0))

        fires = not spec.readout and spec.style != "mac"
        neurons = add_neurons(m, spec, window, weights, list(setup["biases"]), response, fires)
        if spec.readout:
            send_membranes(m, self.o, window, neurons)
        else:
            send = send_spikes if fires else send_quotients
            send(m, spec, self.o, window, neurons, setup["threshold"], setup.get("dead_zone"))
        return m

    def _if_known(self, flag: Value, index: Value) -> Value:
        """`flag`, unless `index` is past the fan-in."""
        return flag & (index < self._spec.fan_in) if self._spec.fan_in < 1 << len(index) else flag

    def _read_weights(self, m: Module, reading: Value) -> Any:
        """Weights are loaded between windows, so one port serves; a read goes first."""
        load, layout = self.weights, self.weights.payload.values.shape()
        m.submodules.synapses = ram = SinglePortRam(layout.size, max(self._spec.fan_in, 2))
        m.d.comb += [
            load.ready.eq(~reading),
            ram.enable.eq(reading | self._if_known(load.valid, load.payload.index)),
            ram.write.eq(~reading),
            ram.address.eq(Mux(reading, self.i.payload.index, load.payload.index)),
            ram.write_data.eq(load.payload.values),
        ]
        return layout(ram.read_data)
