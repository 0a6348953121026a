"""Cycle-by-cycle simulation of a mapped netlist, one level of logic at a time."""

from dataclasses import dataclass

import numpy as np

from blockspike.synth.functions import truth_table
from blockspike.synth.kinds import Indices
from blockspike.synth.logic import Logic
from blockspike.synth.memory import Bits, Memory
from blockspike.synth.netlist import Netlist

#: A level with more gates than this is split by their number of inputs.
_LARGE_LEVEL = 2000


@dataclass(frozen=True)
class _Step:
    inputs: Indices
    outputs: Indices
    #: Where each gate's truth table starts.
    tables: Indices
    #: Each input's worth in a table's index.
    weights: np.ndarray


class GateSimulator:
    """All state starts at 0, and there is one clock. Call `settle` before `peek` and `clock`."""

    def __init__(self, netlist: Netlist) -> None:
        self.logic = logic = Logic(netlist)
        self.values: Bits = np.zeros(logic.size, np.uint8)
        self.values[1] = 1
        self.memories = [Memory(memory) for memory in netlist.memories]
        self.ports = {name: netlist.port_nets(name) for name in netlist.ports}

        tables = [truth_table(gates.function) for gates in logic.gates]
        self._tables = np.concatenate([*tables, np.zeros(1, np.uint8)])
        most = max((len(gates.inputs) for gates in logic.gates), default=0)
        self._inputs = np.zeros((most, logic.size), np.intp)
        self._starts, self._fan_in = np.full((2, logic.size), -1)
        start = 0
        for gates, table in zip(logic.gates, tables, strict=True):
            self._inputs[: len(gates.inputs), gates.outputs] = gates.inputs
            self._starts[gates.outputs], self._fan_in[gates.outputs] = start, len(gates.inputs)
            start += len(table)
        self._steps = self._in_order()

    def poke(self, port: str, value: int) -> None:
        nets = self.ports[port]
        octets = np.frombuffer(value.to_bytes(len(nets) // 8 + 1, "little"), np.uint8)
        self.values[nets] = np.unpackbits(octets, count=len(nets), bitorder="little")

    def peek(self, port: str) -> int:
        octets = np.packbits(self.values[self.ports[port]], bitorder="little")
        return int.from_bytes(octets.tobytes(), "little")

    def settle(self) -> None:
        values = self.values
        for step in self._steps:
            bits = values.take(step.inputs) * step.weights
            rows = np.add.reduce(bits, dtype=bits.dtype)
            values[step.outputs] = self._tables.take(step.tables + rows)

    def clock(self) -> None:
        following = self.values.copy()
        following[self.logic.states] = self.values[self.logic.next_states]
        for memory in self.memories:
            memory.clock(self.values, following)
        self.values = following

    def _in_order(self) -> list[_Step]:
        known, steps = self._starts < 0, []
        waiting = np.flatnonzero(~known)
        while (ready := known[self._inputs[:, waiting]].all(axis=0)).any():
            level, waiting = waiting[ready], waiting[~ready]
            known[level] = True
            groups = self._fan_in[level] * (len(level) > _LARGE_LEVEL)
            steps += [self._step(level[groups == group]) for group in np.unique(groups)]
        return steps

    def _step(self, outputs: Indices) -> _Step:
        fan_in = int(self._fan_in[outputs].max())
        weights = (1 << np.arange(fan_in)[:, None]).astype(np.min_scalar_type((1 << fan_in) - 1))
        inputs = np.ascontiguousarray(self._inputs[:fan_in, outputs])
        return _Step(inputs, outputs, self._starts[outputs], weights)
