"""What a group of neurons shares: the decay table and the threshold schedule."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value, signed
from amaranth.lib.wiring import In, Member

from blockspike.golden.ttfs.device import ideal_table
from blockspike.golden.ttfs.neuron import zero_level
from blockspike.golden.ttfs.spec import NeuronSpec
from blockspike.hdl.streams import beats, register

TABLE_NOTE = "One entry of the decay table a beat."


def table_ports(spec: NeuronSpec) -> dict[str, Member]:
    if spec.table == "rom":
        return {}
    return {"table": In(beats(step=spec.bits, entry=spec.largest_entry.bit_length()))}


def step_at(m: Module, spec: NeuronSpec, time: Value, name: str = "step") -> Value:
    """The step that `time` falls in; T, all ones, for no spike."""
    if not spec.clock:
        return time
    passed = Signal(spec.steps, name=f"{name}s_passed")
    m.d.comb += passed.eq(Cat(time >= int(tick) for tick in spec.ticks[1:]))
    # In a thermometer code, bit b of the count flips at every multiple of 2^b.
    step = Signal(spec.bits, name=name)
    m.d.comb += step.eq(Cat(passed[(1 << b) - 1 :: 1 << b].xor() for b in range(spec.bits)))
    return step


def look_up(m: Module, spec: NeuronSpec, step: Value, spiking: Value, load: Any) -> Signal:
    """The table's entry for `step`, or zero without a spike. `load` is a loaded table's stream."""
    response = Signal(spec.largest_entry.bit_length(), name="response")
    entries = spec.nominal_table.tolist()
    if spec.table == "loaded":
        # So few entries are smaller as registers than as a RAM.
        m.d.comb += load.ready.eq(1)
        held = [
            register(m, load.payload.entry, load.valid & (load.payload.step == k), f"entry{k}")
            for k in range(spec.steps)
        ]
        entry = Array([*held, 0])[step]
    elif entries == ideal_table(spec.bits, spec.fraction_bits).tolist():
        entry = (~step).shift_left(spec.fraction_bits)
    else:
        entry = Array([*entries, 0])[step]
    m.d.comb += response.eq(Mux(spiking, entry, 0))
    return response


class Schedule:
    """The threshold, which falls by `threshold` at each sample time while `firing` lasts.

    Outside that window it is infinite: `open` is low, and no comparison counts. The caller drives
    `advance`, and ends the window with `restart`.
    """

    def __init__(
        self, m: Module, spec: NeuronSpec, threshold: Value, firing: Value, restart: Value
    ) -> None:
        self.advance = Signal(name="advance")
        self.time = Signal(spec.silent.bit_length(), name="now")
        self.height = Signal(signed(spec.membrane_bits), name="height", reset_less=True)
        self.closed = Signal(name="closed")
        self.open = Signal(name="open")
        m.d.comb += [self.closed.eq(self.time == spec.silent), self.open.eq(firing & ~self.closed)]
        with m.If(restart):
            m.d.sync += self.time.eq(0)
        with m.Elif(self.advance):
            m.d.sync += self.time.eq(self.time + 1)

        falls = self.advance
        if spec.clock:
            falls = falls & self.time.matches(*(int(tick) - 1 for tick in spec.ticks[1:]))
        # The first height is one fall below a power of two times the threshold.
        above = spec.steps + 1 - zero_level(spec.bits, spec.signed)
        top = threshold.shift_left(above.bit_length() - 1)
        m.d.sync += self.height.eq(
            Mux(firing, self.height, top) - Mux(falls | ~firing, threshold, 0)
        )
