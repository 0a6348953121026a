"""A mapped netlist as arrays: what drives each net, how late, and what a toggle costs."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.support.errors import InputError
from blockspike.synth.area import MEMORY_CELL, OUTPUT_LOAD_FF, Synthesis
from blockspike.synth.cells import Cell
from blockspike.synth.functions import variables

Nets = NDArray[np.intp]


@dataclass(frozen=True)
class Gates:
    """Gates that compute one function. `inputs` has a row for each of its variables."""

    function: str
    inputs: Nets
    outputs: Nets


def net_numbers(bits: list[int | str]) -> Nets:
    """Yosys numbers nets from 2, which leaves 0 and 1 for the constants."""
    return np.array([bit if isinstance(bit, int) else bit == "1" for bit in bits], np.intp)


class Netlist:
    """A flip-flop becomes a state net, which copies a next-state net at each clock edge."""

    def __init__(self, synthesis: Synthesis) -> None:
        text = synthesis.netlist_path.read_text(encoding="utf-8")
        module = json.loads(text)["modules"][synthesis.top]
        by_type = defaultdict(list)
        for instance in module["cells"].values():
            by_type[instance["type"]].append(instance)
        by_type.pop("$scopeinfo", None)

        self.ports = {name: net_numbers(port["bits"]) for name, port in module["ports"].items()}
        self.memories: list[dict[str, Any]] = by_type.pop(MEMORY_CELL, [])
        self.gates: list[Gates] = []
        self.states = self.next_states = np.zeros(0, np.intp)
        named = [bit for net in module["netnames"].values() for bit in net["bits"]]
        self.size = int(net_numbers(named).max(initial=1)) + 1

        placed = []
        for kind, instances in by_type.items():
            cell = synthesis.library.cells[kind]
            if cell.sequential and not cell.next_state:
                raise InputError(f"cannot simulate the latch {kind}; use flip-flops only")
            placed.append((cell, self._place(cell, instances)))
        self.leakage_nw = sum(
            synthesis.library.cells[kind].leakage_nw * len(found) for kind, found in by_type.items()
        )

        load_ff = np.zeros(self.size)
        self.toggle_fj = np.zeros(self.size)
        for name, port in module["ports"].items():
            load_ff[self.ports[name]] += OUTPUT_LOAD_FF * (port["direction"] == "output")
        for cell, nets in placed:
            for name, pin in cell.pins.items():
                np.add.at(load_ff, nets[name], pin.capacitance_ff)
                np.add.at(self.toggle_fj, nets[name], pin.toggle_fj)
        self.toggle_fj += load_ff * synthesis.library.volts**2 / 2
        self.delay_ns = np.zeros(self.size)
        for cell, nets in placed:
            for name in cell.outputs:
                pin = cell.pins[name]
                self.delay_ns[nets[name]] = pin.delay_ns + pin.ns_per_ff * load_ff[nets[name]]

    def _new_nets(self, count: int) -> Nets:
        self.size += count
        return np.arange(self.size - count, self.size)

    def _place(self, cell: Cell, instances: list[dict[str, Any]]) -> dict[str, Nets]:
        """Add the gates of all instances of one cell, and return each pin's nets."""
        count = len(instances)
        nets = {
            name: net_numbers(
                [(i["connections"].get(name) or self._new_nets(1).tolist())[0] for i in instances]
            )
            for name in cell.pins
        }

        def add(function: str, outputs: Nets) -> None:
            inputs = np.array([nets[name] for name in variables(function)], np.intp)
            self.gates.append(Gates(function, inputs.reshape(-1, count), outputs))

        if cell.next_state:
            state, inverse = cell.state_names
            nets |= {state: self._new_nets(count), inverse: self._new_nets(count)}
            following = self._new_nets(count)
            add(f"!{state}", nets[inverse])
            add(cell.next_state, following)
            self.states = np.concatenate([self.states, nets[state]])
            self.next_states = np.concatenate([self.next_states, following])
        for name in cell.outputs:
            add(cell.pins[name].function, nets[name])
        return nets
