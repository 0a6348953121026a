"""Control of a window: take its spikes, then let the neurons fire."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value

from blockspike.golden.ttfs.spec import NeuronSpec
from blockspike.hdl.arith.bits import named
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
        taken = named(m, "taken", valid & self.ready)
        spiking = step != spec.steps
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


def hold_setup(m: Module, setup: Any) -> dict[str, Any]:
    """The fields of the latest beat of `setup`."""
    m.d.comb += setup.ready.eq(1)
    names = [name for name, _ in setup.payload.shape()]
    return {name: register(m, setup.payload[name], setup.valid, f"held_{name}") for name in names}


def add_neurons(
    m: Module,
    spec: NeuronSpec,
    window: Window,
    weights: Sequence[Value],
    biases: Sequence[Value],
    response: Value | None,
    fires: bool = True,
) -> list[Membrane]:
    """A membrane for each weight."""
    membranes = [Membrane(spec, fires) for _ in weights]
    for index, (membrane, weight, bias) in enumerate(zip(membranes, weights, biases, strict=True)):
        m.submodules[f"neuron{index}"] = membrane
        m.d.comb += [
            membrane.fresh.eq(window.fresh),
            membrane.bias.eq(bias),
            membrane.weight.eq(weight),
        ]
        if response is None:
            m.d.comb += [
                membrane.spike.eq(window.spike),
                membrane.tick.eq(window.tick),
                membrane.clear.eq(window.firing),
            ]
        else:
            m.d.comb += membrane.response.eq(response)
    return membranes


def above_threshold(
    m: Module, window: Window, schedule: Schedule, membranes: Sequence[Membrane], forced: Any = 0
) -> Signal:
    """The neurons that stand at or above the threshold; all of them while `forced`."""
    above = Signal(len(membranes), name="above")
    m.d.comb += [membrane.height.eq(schedule.height) for membrane in membranes]
    reached = Cat(membrane.reached | forced for membrane in membranes)
    m.d.comb += above.eq(Mux(schedule.open & ~window.error, reached, 0))
    return above
