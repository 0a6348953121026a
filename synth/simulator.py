"""Cycle-by-cycle simulation of a mapped netlist, one level of logic at a time."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from blockspike.support.errors import InputError
from blockspike.synth.functions import truth_table
from blockspike.synth.memory import Bits, Memory
from blockspike.synth.netlist import Netlist, Nets


@dataclass(frozen=True)
class _Level:
    inputs: Nets
    outputs: Nets
    #: Where each gate's truth table starts.
    tables: NDArray[np.intp]
    reads: list[tuple[Memory, int]]


class GateSimulator:
    """All state starts at 0, and there is one clock. Call `settle` before `peek` and `clock`."""

    def __init__(self, netlist: Netlist) -> None:
        self.netlist = netlist
        self.values: Bits = np.zeros(netlist.size, np.uint8)
        self.values[1] = 1
        self._memories = [Memory(instance) for instance in netlist.memories]

        tables = [truth_table(gates.function) for gates in netlist.gates]
        self._tables = np.concatenate([*tables, np.zeros(1, np.uint8)])
        fan_in = max((len(gates.inputs) for gates in netlist.gates), default=0)
        inputs = np.zeros((fan_in, netlist.size), np.intp)
        starts = np.full(netlist.size, -1)
        start = 0
        for gates, table in zip(netlist.gates, tables, strict=True):
            inputs[: len(gates.inputs), gates.outputs] = gates.inputs
            starts[gates.outputs] = start
            start += len(table)
        self._weights = (1 << np.arange(fan_in)).astype(np.float32)
        self._levels = self._levelise(inputs, starts)

    def poke(self, port: str, value: int) -> None:
        nets = self.netlist.ports[port]
        octets = np.frombuffer(value.to_bytes(len(nets) // 8 + 1, "little"), np.uint8)
        self.values[nets] = np.unpackbits(octets, count=len(nets), bitorder="little")

    def peek(self, port: str) -> int:
        octets = np.packbits(self.values[self.netlist.ports[port]], bitorder="little")
        return int.from_bytes(octets.tobytes(), "little")

    def settle(self) -> None:
        values = self.values
        for level in self._levels:
            rows = (self._weights @ values.take(level.inputs)).astype(np.intp)
            values[level.outputs] = self._tables.take(level.tables + rows)
            for memory, port in level.reads:
                values[memory.nets["RD_DATA"][port]] = memory.read(values, port)

    def clock(self) -> None:
        following = self.values.copy()
        following[self.netlist.states] = self.values[self.netlist.next_states]
        for memory in self._memories:
            memory.clock(self.values, following)
        self.values = following

    def _levelise(self, inputs: Nets, starts: NDArray[np.intp]) -> list[_Level]:
        known = np.ones(self.netlist.size, bool)
        gates = np.flatnonzero(starts >= 0)
        reads = [
            (memory, port)
            for memory in self._memories
            for port in np.flatnonzero(memory.clocked == 0).tolist()
        ]
        known[gates] = False
        for memory, port in reads:
            known[memory.nets["RD_DATA"][port]] = False
        levels = []
        while len(gates) or reads:
            ready = known[inputs[:, gates]].all(axis=0)
            due = [read for read in reads if known[read[0].nets["RD_ADDR"][read[1]]].all()]
            if not ready.any() and not due:
                raise InputError("cannot simulate a design that has a combinational loop")
            outputs, gates = gates[ready], gates[~ready]
            levels.append(_Level(inputs[:, outputs], outputs, starts[outputs], due))
            reads = [read for read in reads if read not in due]
            known[outputs] = True
            for memory, port in due:
                known[memory.nets["RD_DATA"][port]] = True
        return levels
