"""Counts the toggles between two settled states of a netlist, by replaying its gates' delays."""

from collections import deque

import numpy as np
from numpy.typing import NDArray

from blockspike.synth.functions import parse_function, variables
from blockspike.synth.logic import Logic
from blockspike.synth.memory import Bits

_STEPS_PER_GATE = 3  # time steps in the median gate's delay
_LONGEST_GATE_STEPS = 12
_CYCLES_AT_ONCE = 256

Counts = NDArray[np.int64]


def count_glitches(logic: Logic, changes: list[tuple[Bits, Bits]]) -> Counts:
    """Each net's toggles beyond those that take it from each first state to the second."""
    glitches = np.zeros(logic.size, np.int64)
    for start in range(0, len(changes), _CYCLES_AT_ONCE):
        some = changes[start : start + _CYCLES_AT_ONCE]
        some += [(some[0][0],) * 2] * (-len(some) % 64)  # fills the last word, and toggles nothing
        before, after = (_one_bit_a_cycle(np.array(states)) for states in zip(*some, strict=True))
        glitches += _timed_toggles(logic, before, after) - _ones(before ^ after)
    return glitches


def delay_steps(logic: Logic) -> NDArray[np.intp]:
    """The delay of each net's driver, in time steps."""
    netlist, delays = logic.netlist, np.zeros(logic.size)
    rows, pins = np.nonzero(netlist.kinds.is_output[netlist.kind] & (netlist.pins > 1))
    nets, at = netlist.pins[rows, pins], (netlist.kind[rows], pins)
    load_ff = netlist.edge_ff[nets].mean(axis=1)
    delays[nets] = netlist.kinds.delay_ns[at] + netlist.kinds.ns_per_ff[at] * load_ff
    step = np.median(delays[delays > 0]) / _STEPS_PER_GATE if delays.any() else 1.0
    return np.clip(np.rint(delays / step), 1, _LONGEST_GATE_STEPS).astype(np.intp)


def _one_bit_a_cycle(states: Bits) -> NDArray[np.uint64]:
    return np.ascontiguousarray(np.packbits(states, axis=0).T).view(np.uint64)


def _ones(words: NDArray[np.uint64]) -> Counts:
    return np.bitwise_count(words).sum(axis=1, dtype=np.int64)


def _timed_toggles(logic: Logic, before: NDArray[np.uint64], after: NDArray[np.uint64]) -> Counts:
    """Replay every cycle at once, a bit each, with inertial gate delays.

    A gate's output takes a value once its function has held that value for its whole delay.
    """
    driven = np.zeros(logic.size, bool)
    for gates in logic.gates:
        driven[gates.outputs] = True
    # With the slowest drivers first, those that look back k steps are a prefix of the rows.
    steps = delay_steps(logic)
    order = np.argsort(-steps, kind="stable")
    row = np.argsort(order)
    slower = [int((steps > age).sum()) for age in range(steps.max())]
    groups = [
        (parse_function(g.function), variables(g.function), row[g.inputs], row[g.outputs])
        for g in logic.gates
    ]

    values = np.where(driven[:, None], before, after)[order]
    toggles = np.bitwise_count(values ^ before[order]).astype(np.uint16)
    recent = deque([values] * len(slower), maxlen=len(slower))
    while True:
        target = values.copy()
        for function, names, inputs, outputs in groups:
            operands = dict(zip(names, values.take(inputs, axis=0), strict=True))
            target[outputs] = function({"0": np.uint64(0), **operands})
        flips = target ^ values
        if not flips.any():
            return toggles.sum(axis=1, dtype=np.int64)[row]
        recent.appendleft(target)
        for age, count in enumerate(slower[1:], 1):
            flips[:count] &= recent[age][:count] ^ values[:count]
        values = values ^ flips
        toggles += np.bitwise_count(flips)
