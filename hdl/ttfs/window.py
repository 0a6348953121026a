"""Control of a window: take its spikes, then let the neurons fire."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value

from blockspike.golden.ttfs.spec import NeuronSpec
from blockspike.hdl.streams import register
from blockspike.hdl.ttfs.membrane import Membrane
from blockspike.hdl.ttfs.timing import Schedule


class Window:
    """Takes beats until `last`, and is then `firing` until the caller raises `finish`.

    `error` rises, until the window ends, on a `fault` or on one spike more than the fan-in. So a
    membrane that could have overflowed is never used.
    """

    def __init__(
        self,
        m: Module,
        spec: NeuronSpec,
        valid: Value,
        step: Value,
        last: Value,
        fault: Value | None = None,
    ) -> None:
        self.ready, self.finish = Signal(name="take"), Signal(name="finish")
        self.fresh, self.firing = Signal(name="fresh", init=1), Signal(name="firing")
        self.error, self.tick = Signal(name="error"), Signal(name="tick")
        self.spike = Signal(name="spike")
        taken, spiking = valid & self.ready, step != spec.steps
        count = Signal(range(spec.fan_in + 1), name="count")
        broken = spiking & (count == spec.fan_in)
        if fault is not None:
            broken |= fault
        m.d.comb += self.spike.eq(taken & spiking)

        if spec.style == "running-sum":
            # Time moves on a step when a later spike waits, and runs out after the last beat.
            summed, closing = Signal(spec.bits, name="summed"), Signal(name="closing")
            behind = valid & spiking & (step > summed)
            broken |= spiking & (step < summed)
            m.d.comb += [
                self.tick.eq(~self.firing & (closing | behind)),
                self.ready.eq(~self.firing & ~closing & ~(behind & (step != summed + 1))),
            ]
            complete = closing & (summed == spec.steps - 1)
            m.d.sync += [
                summed.eq(Mux(complete, 0, summed + self.tick)),
                closing.eq(closing & ~complete | taken & last),
            ]
        else:
            m.d.comb += self.ready.eq(~self.firing)
            complete = taken & last

        with m.If(self.finish):
            m.d.sync += [self.fresh.eq(1), self.firing.eq(0), self.error.eq(0), count.eq(0)]
        with m.Else():
            m.d.sync += [
                self.fresh.eq(self.fresh & ~taken),
                self.firing.eq(self.firing | complete),
                self.error.eq(self.error | taken & broken),
                count.eq(count + self.spike),
            ]


def hold_setup(m: Module, setup: Any, *fields: str) -> list[Any]:
    """These fields of the latest beat of `setup`."""
    m.d.comb += setup.ready.eq(1)
    return [register(m, setup.payload[name], setup.valid, f"held_{name}") for name in fields]


def add_neurons(
    m: Module,
    spec: NeuronSpec,
    window: Window,
    schedule: Schedule,
    weights: Sequence[Value],
    biases: Sequence[Value],
    response: Value | None,
) -> Signal:
    """A membrane for each weight. Gives the neurons that stand at or above the threshold."""
    membranes = [Membrane(spec) for _ in weights]
    for index, (membrane, weight, bias) in enumerate(zip(membranes, weights, biases, strict=True)):
        m.submodules[f"neuron{index}"] = membrane
        m.d.comb += [
            membrane.fresh.eq(window.fresh),
            membrane.bias.eq(bias),
            membrane.weight.eq(weight),
            membrane.height.eq(schedule.height),
        ]
        if response is None:
            m.d.comb += [
                membrane.spike.eq(window.spike),
                membrane.tick.eq(window.tick),
                membrane.clear.eq(window.firing),
            ]
        else:
            m.d.comb += membrane.response.eq(response)
    above = Signal(len(membranes), name="above")
    reached = Cat(membrane.reached for membrane in membranes)
    m.d.comb += above.eq(Mux(schedule.open & ~window.error, reached, 0))
    return above
