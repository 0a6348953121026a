"""Static timing of a whole netlist under one ideal clock, from the library's tables."""

from functools import cached_property

import numpy as np

from blockspike.support.cache import Record
from blockspike.synth.kinds import SINK, Floats, Indices, locate
from blockspike.synth.netlist import Netlist, ranges

#: A wire's delay to half its swing, over its resistance times its load.
_WIRE_DELAY = 0.69


class Timing:
    """A node is an edge of a net: 2 x net for its rise, and one more for its fall.

    Two more nodes stand for the clock's edge, at which every path begins, and for the next one.
    """

    def __init__(self, netlist: Netlist) -> None:
        self.netlist = netlist
        self._clock, self._end = 2 * netlist.size, 2 * netlist.size + 1
        self._list_arcs()
        self._propagate()
        #: The shortest clock period.
        self.period_ns = max(float(self._arrival[self._end]), 0.0)

    def _list_arcs(self) -> None:
        """Every arc of every cell, level by level, with the set-up times as the last level."""
        netlist, arcs = self.netlist, self.netlist.kinds.arcs
        rows = np.concatenate([*netlist.levels, np.zeros(0, np.intp)])
        level = np.repeat(np.arange(len(netlist.levels)), [len(r) for r in netlist.levels])
        counts = np.diff(arcs.starts)[netlist.kind[rows]]
        table, rows = ranges(arcs.starts[netlist.kind[rows]], counts), np.repeat(rows, counts)
        source, target = arcs.source[table], arcs.target[table]
        first, last = netlist.pins[rows, source], netlist.pins[rows, target]
        live = ((source < 0) | (first > 1)) & ((target < 0) | (last > 1))
        order = np.concatenate(
            [np.flatnonzero(live & (target >= 0)), np.flatnonzero(live & (target < 0))]
        )
        level = np.where(target < 0, len(netlist.levels), np.repeat(level, counts))[order]
        edges = np.searchsorted(level, np.arange(len(netlist.levels) + 2)).tolist()
        self._levels = list(map(slice, edges, edges[1:]))
        self._table, self._row, self._pin = table[order], rows[order], source[order]
        self._from = np.where(source < 0, self._clock, 2 * first + arcs.source_edge[table])[order]
        self._to = np.where(target < 0, self._end, 2 * last + arcs.target_edge[table])[order]

    def _propagate(self) -> None:
        netlist, arcs = self.netlist, self.netlist.kinds.arcs
        load = np.append(netlist.edge_ff, [0, 0])
        column, across = locate(arcs.loads, load)
        across, width = across.astype(np.float32), len(arcs.loads)
        # Each pin hangs on its own share of the wire.
        model, pins = netlist.kinds.library.wire_load, np.maximum(netlist.fanout, 1)
        kohm = model.length(netlist.fanout) * model.kohm_per_length / pins**2
        wire_ns = _WIRE_DELAY * np.append(np.repeat(kohm, 2), [0, 0]) * load / 1e3

        self._arrival, slew = np.full(len(load), -np.inf), np.zeros(len(load))
        self._arrival[self._clock] = 0
        self._delay = netlist.offset_ns[self._row] + wire_ns[self._from]
        for level in self._levels:
            first, last = self._from[level], self._to[level]
            row, down = locate(arcs.slews, slew[first])
            corner = (self._table[level] * len(arcs.slews) + row) * width + column[last]
            a, b, c, d = (arcs.tables[step:].take(corner) for step in (0, 1, width, width + 1))
            share = across[last]
            above, below = a + (b - a) * share, c + (d - c) * share
            found = above + (below - above) * down.astype(np.float32)
            self._delay[level] += found.real
            np.maximum.at(self._arrival, last, self._arrival[first] + self._delay[level])
            np.maximum.at(slew, last, found.imag.astype(float))

    def urgency(self, softness_ns: float) -> Floats:
        """How much the period depends on each input pin, shaped as the netlist's `pins`.

        One unit flows back from the clock's next edge. At each node it divides among the arcs, and
        an arc that is `softness_ns` earlier than another gets 1/e as much.
        """
        arrival = np.maximum(self._arrival, -1e6)
        early = np.minimum(arrival[self._from] + self._delay - arrival[self._to], 0)
        flow = np.exp(np.maximum(early / softness_ns, -60))
        flow /= np.bincount(self._to, flow)[self._to]
        at_node = np.zeros(len(arrival))
        at_node[self._end] = 1
        for level in reversed(self._levels):
            flow[level] *= at_node[self._to[level]]
            np.add.at(at_node, self._from[level], flow[level])
        pins, inputs = self.netlist.pins, self._pin >= 0
        places = self._row[inputs] * pins.shape[1] + self._pin[inputs]
        return np.bincount(places, flow[inputs], pins.size).astype(float).reshape(pins.shape)

    def from_rows(self) -> Floats:
        """The longest path that begins at each row."""
        rest = np.full(len(self._arrival), -np.inf)
        rest[self._end] = 0
        for level in reversed(self._levels):
            np.maximum.at(rest, self._from[level], self._delay[level] + rest[self._to[level]])
        longest, starts = np.full(len(self.netlist.kind), -np.inf), self._pin < 0
        np.maximum.at(longest, self._row[starts], self._delay[starts] + rest[self._to[starts]])
        return longest

    def worst_path(self, owners: Indices | None = None) -> Record | None:
        """The longest path, or the longest that ends in one of these owners."""
        ends = np.arange(len(self._row))[self._levels[-1]]
        if owners is not None:
            ends = ends[np.isin(self.netlist.owner[self._row[ends]], owners)]
        path: list[int] = []
        while np.isfinite(times := self._arrival[self._from[ends]] + self._delay[ends]).any():
            path.insert(0, ends[times.argmax()])
            ends = self._arcs_into(self._from[path[0]])
        if not path:
            return None
        steps = [self._step(arc) for arc in path]
        first, last = (self.netlist.name_of(self._row[path[end]]) for end in (0, -1))
        return {"ns": steps[-1]["ns"], "from": first, "to": last, "steps": steps}

    def _arcs_into(self, node: int) -> Indices:
        if node == self._clock:
            return np.zeros(0, np.intp)
        level = self._levels[self._level_of[self.netlist.driver[node // 2]]]
        return level.start + np.flatnonzero(self._to[level] == node)

    @cached_property
    def _level_of(self) -> Indices:
        level_of = np.zeros(len(self.netlist.kind), np.intp)
        for level, rows in enumerate(self.netlist.levels):
            level_of[rows] = level
        return level_of

    def _step(self, arc: int) -> Record:
        netlist, row, ends = self.netlist, self._row[arc], self._to[arc] == self._end
        cell = netlist.kinds.names[netlist.kind[row]]
        if netlist.kind[row] <= SINK:
            cell = "RAM" if netlist.ram[row] >= 0 else "port"
        return {
            "ns": round(float(self._arrival[self._from[arc]] + self._delay[arc]), 3),
            "cell": cell,
            "fanout": 0 if ends else int(netlist.fanout[self._to[arc] // 2]),
            "inside": ".".join(netlist.owners[netlist.owner[row]]["path"]),
        }
