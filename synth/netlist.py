"""A whole design's cells as arrays, with a row for each cell."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from blockspike.support.cache import Record
from blockspike.support.errors import InputError
from blockspike.synth.kinds import SINK, SOURCE, Floats, Indices, Kinds

_ARRAYS = ("kind", "pins", "owner", "ram", "offset_ns")
_FACTS = ("size", "owners", "ports", "memories", "names")


@dataclass(frozen=True, eq=False)
class Netlist:
    """Nets are numbered below `size`. Nets 0 and 1 are the constants, and -1 is no net."""

    kinds: Kinds
    kind: Indices
    #: The net on each of the cell's pins, in the library's order.
    pins: Indices
    #: The instance of a part that the cell lies in, as an index into `owners`.
    owner: Indices
    #: For a RAM's pin, an index into `memories`; otherwise -1.
    ram: Indices
    #: A source's time of arrival, or a sink's set-up time.
    offset_ns: Floats
    size: int
    #: Each has its `path` of instance names, the top-level `part` that it lies in, and for a RAM
    #: built from flip-flops, `memory`.
    owners: list[Record]
    #: Each port's sources or sinks, as rows.
    ports: dict[str, list[int]]
    #: The RAMs that are not built from flip-flops: `name`, `owner`, Yosys's `parameters` and
    #: `connections`, and what an access costs.
    memories: list[Record]
    #: The name of each register's net, within its owner.
    names: list[tuple[int, str]]

    @cached_property
    def inputs(self) -> tuple[Indices, Indices]:
        """The row and the pin of every input that a net drives, in the order of their nets."""
        rows, pins = np.nonzero(self.kinds.is_input[self.kind] & (self.pins > 1))
        order = np.argsort(self.pins[rows, pins], kind="stable")
        return rows[order], pins[order]

    @cached_property
    def fanout(self) -> Indices:
        return np.bincount(self.pins[self.inputs], minlength=self.size)

    @cached_property
    def driver(self) -> Indices:
        """The row that drives each net, or -1."""
        rows, pins = np.nonzero(self.kinds.is_output[self.kind] & (self.pins > 1))
        driver = np.full(self.size, -1)
        driver[self.pins[rows, pins]] = rows
        return driver

    @cached_property
    def wire_ff(self) -> Floats:
        model = self.kinds.library.wire_load
        return model.length(self.fanout) * model.ff_per_length

    @cached_property
    def edge_ff(self) -> Floats:
        """Each net's load on a rising and on a falling edge, with its wire."""
        rows, pins = self.inputs
        nets, loads = self.pins[rows, pins], self.kinds.edge_ff[self.kind[rows], pins]
        sums = [np.bincount(nets, edge, self.size) + self.wire_ff for edge in loads.T]
        return np.stack(sums, axis=1)

    @cached_property
    def levels(self) -> list[Indices]:
        """Every row, in groups. A gate comes after the rows that drive it."""
        rows, pins = self.inputs
        first = np.cumsum(self.fanout) - self.fanout
        waits = (self.driver[self.pins[rows, pins]] >= 0) & ~self.kinds.sequential[self.kind[rows]]
        waiting = np.bincount(rows[waits], minlength=len(self.kind))
        levels, ready = [], np.flatnonzero(waiting == 0)
        while len(ready):
            levels.append(ready)
            nets = self.pins[ready][self.kinds.is_output[self.kind[ready]]]
            nets = nets[nets > 1]
            readers = rows[ranges(first[nets], self.fanout[nets])]
            np.subtract.at(waiting, readers, 1)
            waiting[ready] = -1
            ready = np.flatnonzero(waiting == 0)
        if (waiting > 0).any():
            raise InputError("cannot time a design that has a combinational loop")
        return levels

    @property
    def area_um2(self) -> float:
        return float(self.kinds.area_um2[self.kind].sum())

    def port_nets(self, name: str) -> Indices:
        return self.pins[self.ports[name], 0]

    def name_of(self, row: int) -> str:
        """The name of the port, RAM or register at which a path begins or ends."""
        if self.ram[row] >= 0:
            return self.memories[self.ram[row]]["name"]
        if self.kind[row] in (SOURCE, SINK):
            name, rows = next(port for port in self.ports.items() if row in port[1])
            return f"{name}[{rows.index(row)}]" if len(rows) > 1 else name
        owner = self.owners[self.owner[row]]
        nets = self.pins[row][self.kinds.is_output[self.kind[row]]].tolist()
        names = [self._names[net] for net in nets if net in self._names and "memory" not in owner]
        return ".".join([*owner["path"], *names[:1]]) or "a register"

    @cached_property
    def _names(self) -> dict[int, str]:
        return dict(self.names)

    def with_rows(
        self, kind: ArrayLike, pins: Indices, owner: ArrayLike, ram: ArrayLike = -1
    ) -> "Netlist":
        pins = np.pad(pins, [(0, 0), (0, self.kinds.width - pins.shape[1])], constant_values=-1)
        added = {"kind": kind, "owner": owner, "ram": ram, "offset_ns": 0.0}
        arrays: Record = {
            name: np.concatenate([getattr(self, name), np.broadcast_to(values, len(pins))])
            for name, values in added.items()
        }
        size = max(self.size, int(pins.max(initial=0)) + 1)
        return replace(self, pins=np.concatenate([self.pins, pins]), size=size, **arrays)

    def save(self, folder: Path) -> None:
        np.savez(folder / "netlist.npz", **{name: getattr(self, name) for name in _ARRAYS})
        facts = json.dumps({name: getattr(self, name) for name in _FACTS})
        (folder / "netlist.json").write_text(facts, encoding="utf-8")

    @staticmethod
    def load(folder: Path, kinds: Kinds) -> "Netlist":
        with np.load(folder / "netlist.npz") as arrays:
            return Netlist(kinds, **arrays, **json.loads((folder / "netlist.json").read_bytes()))


def ranges(starts: Indices, counts: Indices) -> Indices:
    """The numbers from each start, as many as its count, one run after another."""
    return np.repeat(starts - np.cumsum(counts) + counts, counts) + np.arange(counts.sum())
