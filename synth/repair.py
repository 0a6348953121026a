"""Buffers and resizes a netlist for the loads that ABC does not see.

Those are wires, the pins on registers' outputs, RAMs' pins, and nets between parts. Each round
weighs every net by how much the period depends on it, and makes the changes worth their area.
"""

from dataclasses import replace

import numpy as np

from blockspike.synth.kinds import Floats, Indices
from blockspike.synth.netlist import Netlist, ranges
from blockspike.synth.timing import Timing

_MOST_FANOUT, _TREE_FANOUT = 24, 12
_MOST_ROUNDS, _PATIENCE = 24, 4
#: Paths within about this share of the longest count as urgent.
_SOFTNESS = 0.012
#: How much of a pin's urgency is carried over from earlier rounds, which keeps them from swinging.
_MEMORY = 0.5
#: The share of worthwhile changes that a round makes, since neighbours do not see each other's.
_BOLDNESS = 0.7
#: A load also slows the edge, and so the next gate.
_SLEW_EFFECT = 1.35
#: On any path, a buffer is worth its area if it saves this many times its own delay.
_ALWAYS_WORTH = 10.0
#: The estimates of gain run high, so a change must pay for its area this many times.
_THRIFT = 1.7


def repair(netlist: Netlist, other_um2: float = 0.0) -> Timing:
    """The timing of the best netlist found, by period x (its area + `other_um2`)."""

    def cost(timing: Timing) -> float:
        return timing.period_ns * (timing.netlist.area_um2 + other_um2)

    best = timing = Timing(_with_trees(netlist))
    rng, idle = np.random.default_rng(0), 0
    urgency = np.zeros((0, netlist.kinds.width))
    for _ in range(_MOST_ROUNDS):
        if idle == _PATIENCE or not cost(timing):
            break
        earlier, urgency = urgency, timing.urgency(_SOFTNESS * timing.period_ns)
        urgency[: len(earlier)] += _MEMORY * (earlier - urgency[: len(earlier)])
        timing = Timing(_Round(timing, urgency, other_um2).apply(rng))
        idle = 0 if cost(timing) < 0.998 * cost(best) else idle + 1
        best = min(best, timing, key=cost)
    return best


def _with_trees(netlist: Netlist) -> Netlist:
    """A tree of buffers on each net that drives very many pins."""
    kind = netlist.kinds.number[netlist.kinds.library.driving_cell]
    while len(nets := np.flatnonzero(netlist.fanout > _MOST_FANOUT)):
        counts = netlist.fanout[nets]
        inputs = ranges(np.cumsum(netlist.fanout)[nets] - counts, counts)
        buffers = -(-counts // _TREE_FANOUT)
        share = ranges(0 * counts, counts) * np.repeat(buffers, counts) // np.repeat(counts, counts)
        behind = np.repeat(np.cumsum(buffers) - buffers, counts) + share
        netlist = _buffered(netlist, inputs, behind, np.full(buffers.sum(), kind), netlist.kind)
    return netlist


def _buffered(
    netlist: Netlist, inputs: Indices, behind: Indices, buffers: Indices, kind: Indices
) -> Netlist:
    """Put each of the `inputs` behind one of the new `buffers`. The old rows become `kind`."""
    rows, places = (array[inputs] for array in netlist.inputs)
    source, owner = np.zeros((2, len(buffers)), np.intp)
    source[behind], owner[behind] = netlist.pins[rows, places], netlist.owner[rows]
    pins = netlist.pins.copy()
    pins[rows, places] = netlist.size + behind
    outputs = netlist.size + np.arange(len(buffers))
    added = np.where(netlist.kinds.is_output[buffers, :2], outputs[:, None], source[:, None])
    return replace(netlist, pins=pins, kind=kind).with_rows(buffers, added, owner)


class _Round:
    """A change's gain is the period that it saves, less the price of its area, in ns."""

    def __init__(self, timing: Timing, urgency: Floats, other_um2: float) -> None:
        self._netlist = netlist = timing.netlist
        kinds = netlist.kinds
        self._softness_ns = _SOFTNESS * timing.period_ns
        self._ns_per_um2 = _THRIFT * timing.period_ns / (netlist.area_um2 + other_um2)
        #: Each kind's delay is `start + slope * load`.
        self._start = kinds.delay_ns.max(axis=1)
        self._slope = _SLEW_EFFECT * kinds.ns_per_ff.max(axis=1)
        self._buffers = np.array([kinds.number[name] for name in kinds.library.buffers])
        smallest = self._buffers[0]
        least = self._ns_per_um2 * kinds.area_um2[smallest] / self._start[smallest] / _ALWAYS_WORTH
        nets = netlist.pins[netlist.inputs]
        self._urgency = urgency[netlist.inputs] + least / netlist.fanout[nets]
        self._net_urgency = np.bincount(nets, self._urgency, netlist.size)
        self._net_slope = self._slope[netlist.kind[netlist.driver]] * (netlist.driver >= 0)
        self._load_ff = netlist.edge_ff.mean(axis=1)

    def apply(self, rng: np.random.Generator) -> Netlist:
        """On some of the nets, the better of a new buffer and another size of driver."""
        netlist = self._netlist
        chosen = (
            (netlist.driver >= 0) & (netlist.fanout > 0) & (rng.random(netlist.size) < _BOLDNESS)
        )
        kind = netlist.kind.copy()
        gains = np.zeros(netlist.size)
        has_sizes = (netlist.kinds.sizes != np.arange(len(self._start))[:, None]).any(axis=1)
        sized = np.flatnonzero(chosen & has_sizes[kind[netlist.driver]])
        gains[sized], sizes = self._best_sizes(sized)

        at_stake = self._net_urgency * self._net_slope * self._load_ff
        cheapest = self._ns_per_um2 * netlist.kinds.area_um2[self._buffers[0]]
        nets = np.flatnonzero(chosen & (at_stake > cheapest) & (netlist.fanout > 1))
        gain, buffers, inputs, first = self._best_buffers(nets)
        buffered = gain > gains[nets]
        gains[nets[buffered]] = 0
        kind[netlist.driver[sized]] = np.where(gains[sized] > 0, sizes, kind[netlist.driver[sized]])
        counts = (np.cumsum(netlist.fanout[nets]) - first)[buffered]
        moved, behind = (
            inputs[ranges(first[buffered], counts)],
            np.repeat(np.arange(len(counts)), counts),
        )
        return _buffered(netlist, moved, behind, buffers[buffered], kind)

    def _worth(self, saved_ns: Floats) -> Floats:
        """Time lost counts for more and more, since it makes its path more urgent."""
        lost = np.clip(-saved_ns / self._softness_ns, 0, 30)
        return np.maximum(saved_ns, 0) - self._softness_ns * np.expm1(lost)

    def _best_buffers(self, nets: Indices) -> tuple[Floats, Indices, Indices, Indices]:
        """For each net, the gain and kind of the best buffer to put before its less urgent pins.

        Then the nets' inputs, most urgent first, and where among them each net's buffer begins.
        """
        netlist, kinds, buffers = self._netlist, self._netlist.kinds, self._buffers
        counts = netlist.fanout[nets]
        inputs = ranges(np.cumsum(netlist.fanout)[nets] - counts, counts)
        group, last = np.repeat(np.arange(len(nets)), counts), np.cumsum(counts) - 1
        inputs, net = inputs[np.lexsort((-self._urgency[inputs], group))], nets[group, None]

        def from_here_on(values: Floats) -> Floats:
            total = np.cumsum(values)
            return (total[last][group] - total + values)[:, None]

        rows, places = (array[inputs] for array in netlist.inputs)
        wire_ff = netlist.wire_ff[net] / netlist.fanout[net]
        load = from_here_on(kinds.pin_ff[netlist.kind[rows], places] + wire_ff[:, 0])
        urgency = from_here_on(self._urgency[inputs])
        saved = self._net_slope[net] * (load - kinds.pin_ff[buffers].max(axis=1) - wire_ff)
        delay = self._start[buffers] + self._slope[buffers] * load
        gain = np.maximum(self._net_urgency[net] - urgency, 0) * self._worth(saved)
        gain += urgency * self._worth(saved - delay) - self._ns_per_um2 * kinds.area_um2[buffers]
        best = np.lexsort((gain.max(axis=1), group))[last]
        return gain[best].max(axis=1), buffers[gain[best].argmax(axis=1)], inputs, best

    def _best_sizes(self, nets: Indices) -> tuple[Floats, Indices]:
        """For each net, the gain and kind of the best cell to put in its driver's place."""
        netlist, kinds = self._netlist, self._netlist.kinds
        before, old = netlist.pins[netlist.driver[nets]], netlist.kind[netlist.driver[nets]]
        # A larger cell also loads the nets before it.
        ns_per_ff = (
            (self._net_urgency * self._net_slope)[before] * (before > 1) * kinds.is_input[old]
        )
        delay = self._start[old] + self._slope[old] * self._load_ff[nets]
        loading = (kinds.pin_ff[old] * ns_per_ff).sum(axis=1)
        gains, best = np.zeros(len(nets)), old.copy()
        for column in kinds.sizes.T:
            at = np.flatnonzero(column[old] != old)
            new = column[old[at]]
            saved = delay[at] - self._start[new] - self._slope[new] * self._load_ff[nets[at]]
            gain = self._net_urgency[nets[at]] * self._worth(saved)
            gain += loading[at] - (kinds.pin_ff[new] * ns_per_ff[at]).sum(axis=1)
            gain -= self._ns_per_um2 * (kinds.area_um2[new] - kinds.area_um2[old[at]])
            better = gain > gains[at]
            gains[at[better]], best[at[better]] = gain[better], new[better]
        return gains, best
