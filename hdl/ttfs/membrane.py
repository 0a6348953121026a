"""One neuron's own arithmetic, in each style. A layer repeats it and shares everything else."""

from amaranth import Module, Mux, Shape, Signal, Value, signed, unsigned
from amaranth.lib.wiring import In, Out

from blockspike.golden.ttfs.spec import LayerSpec, NeuronSpec
from blockspike.hdl.arith.heap import BitHeap
from blockspike.hdl.arith.timeline import AND, Plane, Timeline
from blockspike.hdl.repeats import Repeatable


def weight_shape(spec: NeuronSpec) -> Shape:
    return signed(spec.weight_bits) if spec.weight_bits > 1 else unsigned(1)


def response_shape(spec: NeuronSpec) -> Shape:
    bits = spec.largest_entry.bit_length()
    return signed(bits + 1) if isinstance(spec, LayerSpec) and spec.silent_zero else unsigned(bits)


def multiply_add(m: Module, base: Signal, weight: Value, response: Value) -> Value:
    """base + weight * response, as wide as `base`, from one compressor tree.

    A zero response adds nothing even if the weight is undefined, as an unread memory's is.
    """
    line = Timeline(m)
    heap = BitHeap(line, "total", len(base))
    for place in range(len(base)):
        heap.add(Plane(base[place], AND), place)
    signs = [1] * (len(response) - 1) + [-1 if response.shape().signed else 1]
    bits = response.as_unsigned()
    if len(weight) == 1:
        # No multiplier: the response or its complement, and a carry to finish the negation.
        negative = line.wire("negative", ~weight & bits.any(), AND)
        row = line.wire("row", bits ^ negative.bits.replicate(len(bits)), 2 * AND)
        for place, sign in enumerate(signs):
            heap.add(row[place : place + 1], place, sign)
        heap.add(negative, 0)
        if not response.shape().signed:
            heap.add(negative, len(row), -1)
    else:
        for shift in range(len(weight)):
            row = line.wire(f"row{shift}", bits & weight[shift].replicate(len(bits)), AND)
            worth = -1 if shift == len(weight) - 1 else 1
            for place, sign in enumerate(signs):
                heap.add(row[place : place + 1], place + shift, worth * sign)
    return line.word(heap.total(), 0)


class Membrane(Repeatable):
    """One neuron's potential, which restarts from `bias` while `fresh` and sums its inputs.

    It gains weight * response each cycle. The running-sum style keeps the sum of the weights of the
    spikes so far, and gains that on each `tick`: a spike at step k is then added T - k times. A
    neuron that `fires` shows whether it has reached `height`; any other shows its potential.
    """

    def __init__(self, spec: NeuronSpec, fires: bool) -> None:
        self._spec, self._fires = spec, fires
        ports = {
            "fresh": In(1),
            "bias": In(signed(spec.bias_bits)),
            "weight": In(weight_shape(spec)),
        }
        if fires:
            ports |= {"height": In(signed(spec.membrane_bits)), "reached": Out(1)}
        else:
            ports["value"] = Out(signed(spec.membrane_bits))
        if spec.style == "running-sum":
            ports |= {"spike": In(1), "tick": In(1), "clear": In(1)}
        else:
            ports["response"] = In(response_shape(spec))
        super().__init__((spec, fires), ports)

    def build(self) -> Module:
        m, spec = Module(), self._spec
        potential = Signal(signed(spec.membrane_bits), name="membrane", reset_less=True)
        base = Signal.like(potential, name="base")
        m.d.comb += [
            base.eq(Mux(self.fresh, self.bias, potential)),
            self.reached.eq(potential >= self.height) if self._fires else self.value.eq(potential),
        ]
        if spec.style != "running-sum":
            m.d.sync += potential.eq(multiply_add(m, base, self.weight, self.response))
            return m
        low, high = spec.weight_range
        running = Signal(range(low * spec.fan_in, high * spec.fan_in + 1), name="running")
        weight = self.weight if spec.weight_bits > 1 else Mux(self.weight, 1, -1)
        m.d.sync += [
            running.eq(Mux(self.clear, 0, running + Mux(self.spike, weight, 0))),
            potential.eq(base + Mux(self.tick, running, 0)),
        ]
        return m
