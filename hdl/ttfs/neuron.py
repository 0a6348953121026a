"""One time-to-first-spike neuron, and the integer neuron that it is measured against."""

from typing import Any, ClassVar

from amaranth import Cat, Module, Mux, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.ttfs.spec import NeuronSpec
from blockspike.hdl.streams import beats
from blockspike.hdl.ttfs.membrane import multiply_add, weight_shape
from blockspike.hdl.ttfs.timing import TABLE_NOTE, Schedule, look_up, step_at, table_ports
from blockspike.hdl.ttfs.window import Window, above_threshold, add_neurons, hold_setup


class TtfsNeuron(wiring.Component):
    """A time-to-first-spike neuron. It sums a window's weighted spikes, and then fires once, at
    the first step whose falling threshold that sum reaches.

    The sum is V = bias + the sum of weight * table[step]. The threshold at step k is
    threshold * (T - k), or threshold * (T - k - (T + 1) / 2) when signed. Each window of
    `i` gives one beat of `o`, whose time is the spec's `silent` if the neuron did not fire. V
    cannot overflow; a window of more than `fan_in` spikes gives no spike and sets `error`.

    It takes a spike a cycle, then one cycle for each unit of time until it fires. Send `setup`
    and `table` between windows.
    """

    port_notes: ClassVar = {
        "i": "One input spike a beat, with its weight; `last` ends the window.",
        "o": "The time of each window's output spike.",
        "setup": "The threshold's fall in one step, and the bias.",
        "table": TABLE_NOTE,
    }

    def __init__(self, spec: NeuronSpec) -> None:
        self._spec = spec
        time = spec.silent.bit_length()
        super().__init__(
            {
                "i": In(beats(time=time, weight=weight_shape(spec), last=1)),
                "o": Out(beats(time=time, error=1)),
                "setup": In(beats(threshold=spec.threshold_bits, bias=signed(spec.bias_bits))),
                **table_ports(spec),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec, beat = Module(), self._spec, self.i.payload
        threshold, bias = hold_setup(m, self.setup).values()
        step = step_at(m, spec, beat.time)
        window = Window(m, spec, self.i.valid, step, beat.last)
        m.d.comb += [
            self.i.ready.eq(window.ready),
            self.o.payload.error.eq(window.error),
            window.finish.eq(self.o.valid & self.o.ready),
        ]
        response = None
        if spec.style != "running-sum":
            response = look_up(m, spec, step, window.spike, getattr(self, "table", None))
        if spec.style == "mac":
            self._multiply_and_divide(m, window, response, threshold, bias)
            return m
        schedule = Schedule(m, spec, threshold, window.firing, window.finish)
        membranes = add_neurons(m, spec, window, [beat.weight], [bias], response)
        fires = above_threshold(m, window, schedule, membranes)
        m.d.comb += [
            self.o.valid.eq(fires | schedule.closed),
            self.o.payload.time.eq(schedule.time),
            schedule.advance.eq(window.firing & ~self.o.valid),
        ]
        return m

    def _multiply_and_divide(
        self, m: Module, window: Window, level: Value, threshold: Value, bias: Value
    ) -> None:
        """The same function as clip(floor(V / threshold)), by restoring division, a bit a cycle."""
        spec = self._spec
        divisor = threshold.shift_left(spec.bits - 1)
        # Headroom for the shifts of a V that is negative or saturates, which never shrinks.
        width = spec.membrane_bits + spec.signed
        potential = Signal(signed(width + spec.bits - 1), name="membrane", reset_less=True)
        base = Signal(signed(width), name="base")
        remainder = Signal(signed(len(potential) + 1), name="remainder")
        m.d.comb += [
            base.eq(Mux(window.fresh, bias + divisor if spec.signed else bias, potential)),
            remainder.eq(potential - divisor),
        ]
        total = multiply_add(m, base, self.i.payload.weight, level).as_signed()
        below = remainder[-1]
        shifted = Mux(below, potential, remainder).shift_left(1)
        # A marker bit shifts up through the quotient, and reaches the top when it is whole.
        quotient = Signal(spec.bits + 1, name="quotient", init=1)
        m.d.sync += potential.eq(Mux(window.firing, shifted, total))
        with m.If(window.finish):
            m.d.sync += quotient.eq(1)
        with m.Elif(window.firing & ~self.o.valid):
            m.d.sync += quotient.eq(Cat(below | window.error, quotient))
        m.d.comb += [self.o.valid.eq(quotient[-1]), self.o.payload.time.eq(quotient)]
