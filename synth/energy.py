"""A pre-layout estimate of energy: toggles in the mapped netlist, plus leakage.

There is no wire capacitance and no clock tree, and memory macros cost nothing here.
"""

from collections import deque
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from blockspike.synth.functions import parse_function, variables
from blockspike.synth.memory import Bits
from blockspike.synth.netlist import Netlist

CLOCK_PORT = "clk"
_STEPS_PER_GATE = 3  # time steps in the median gate's delay
_LONGEST_GATE_STEPS = 12
_CYCLES_AT_ONCE = 256

Counts = NDArray[np.int64]


def energy_pj(netlist: Netlist, history: Sequence[Bits], period_ns: float) -> dict[str, float]:
    """The energy of the cycles between consecutive settled states of all nets, by cause."""
    cycles = len(history) - 1
    settled, timed = count_toggles(netlist, history)
    clock = netlist.ports.get(CLOCK_PORT, np.zeros(0, np.intp))
    return {
        "switching": float(settled @ netlist.toggle_fj) / 1e3,
        "glitch": float((timed - settled) @ netlist.toggle_fj) / 1e3,
        "clock": 2 * cycles * float(netlist.toggle_fj[clock].sum()) / 1e3,
        "leakage": cycles * period_ns * netlist.leakage_nw / 1e6,
    }


def count_toggles(netlist: Netlist, history: Sequence[Bits]) -> tuple[Counts, Counts]:
    """Each net's toggles from one settled state to the next, and with glitches included."""
    settled, timed = np.zeros((2, netlist.size), np.int64)
    for start in range(0, len(history) - 1, _CYCLES_AT_ONCE):
        states = np.array(history[start : start + _CYCLES_AT_ONCE + 1])
        # Repeats of the last state fill the last word and toggle nothing.
        states = np.pad(states, [(0, (1 - len(states)) % 64), (0, 0)], mode="edge")
        before, after = _one_bit_a_cycle(states[:-1]), _one_bit_a_cycle(states[1:])
        settled += _ones(before ^ after)
        timed += _timed_toggles(netlist, before, after)
    return settled, timed


def delay_steps(netlist: Netlist) -> NDArray[np.intp]:
    """The delay of each net's driver, in time steps."""
    delays = netlist.delay_ns[netlist.delay_ns > 0]
    step = np.median(delays) / _STEPS_PER_GATE if len(delays) else 1.0
    return np.clip(np.rint(netlist.delay_ns / step), 1, _LONGEST_GATE_STEPS).astype(np.intp)


def _one_bit_a_cycle(states: Bits) -> NDArray[np.uint64]:
    return np.ascontiguousarray(np.packbits(states, axis=0).T).view(np.uint64)


def _ones(words: NDArray[np.uint64]) -> Counts:
    return np.bitwise_count(words).sum(axis=1, dtype=np.int64)


def _timed_toggles(
    netlist: Netlist, before: NDArray[np.uint64], after: NDArray[np.uint64]
) -> Counts:
    """Replay every cycle at once, a bit each, with inertial gate delays.

    A gate's output takes a value once its function has held that value for its whole delay.
    """
    driven = np.zeros(netlist.size, bool)
    for gates in netlist.gates:
        driven[gates.outputs] = True
    # With the slowest drivers first, those that look back k steps are a prefix of the rows.
    steps = delay_steps(netlist)
    order = np.argsort(-steps, kind="stable")
    row = np.argsort(order)
    slower = [int((steps > age).sum()) for age in range(steps.max())]
    groups = [
        (parse_function(g.function), variables(g.function), row[g.inputs], row[g.outputs])
        for g in netlist.gates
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
