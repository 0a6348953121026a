"""What a netlist's cells compute, as gates on numbered nets."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from blockspike.support.errors import InputError
from blockspike.synth.functions import variables
from blockspike.synth.kinds import SINK, Indices
from blockspike.synth.netlist import Netlist


@dataclass(frozen=True)
class Gates:
    """Gates that compute one function. `inputs` has a row for each of its variables."""

    function: str
    inputs: Indices
    outputs: Indices


class Logic:
    """A flip-flop becomes a state net, which copies a next-state net at each clock edge.

    Those nets are numbered after the netlist's own.
    """

    def __init__(self, netlist: Netlist) -> None:
        self.netlist, self.size = netlist, netlist.size
        self.states = self.next_states = np.zeros(0, np.intp)
        self._found: dict[str, list[Indices]] = defaultdict(list)
        for kind in np.unique(netlist.kind[netlist.kind > SINK]).tolist():
            self._add(kind, netlist.pins[netlist.kind == kind].T)
        joined = ((function, np.hstack(nets)) for function, nets in self._found.items())
        self.gates = [Gates(function, nets[1:], nets[0]) for function, nets in joined]

    def _new_nets(self, count: int) -> Indices:
        self.size += count
        return np.arange(self.size - count, self.size)

    def _add(self, kind: int, pins: Indices) -> None:
        cell = self.netlist.kinds.cells[kind]
        if cell.sequential and not cell.next_state:
            name = self.netlist.kinds.names[kind]
            raise InputError(f"cannot simulate the latch {name}; use flip-flops only")
        nets = dict(zip(cell.pins, np.maximum(pins, 0), strict=False))

        def gate(function: str, outputs: Indices) -> None:
            columns = np.array([outputs, *(nets[name] for name in variables(function))])
            self._found[function].append(columns[:, outputs > 1])

        def net_for(function: str) -> Indices:
            if function in nets:
                return nets[function]
            gate(function, outputs := self._new_nets(pins.shape[1]))
            return outputs

        if cell.next_state:
            state, inverse = cell.state_names
            nets[state] = self._new_nets(pins.shape[1])
            if any(inverse in variables(pin.function) for pin in cell.pins.values()):
                nets[inverse] = net_for(f"!{state}")
            self.states = np.concatenate([self.states, nets[state]])
            self.next_states = np.concatenate([self.next_states, net_for(cell.next_state)])
        for name in cell.outputs:
            gate(cell.pins[name].function, nets[name])
