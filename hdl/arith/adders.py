"""Half, full and carry-propagating adders on planes of bits."""

from collections.abc import Sequence
from enum import Enum, auto
from functools import cache
from operator import and_, or_, xor

from blockspike.hdl.arith.timeline import AND, XOR, Plane, Timeline

#: A node of the carry network drives several others, so it counts as a slow gate.
_NODE = XOR


def half_adder(line: Timeline, name: str, a: Plane, b: Plane) -> tuple[Plane, Plane]:
    (x, y), start, stage = line.meet(XOR, a, b)
    carry = line.wire(f"{name}_carry", x & y, start + AND, stage)
    return line.wire(f"{name}_sum", (x | y) & ~carry.bits, start + XOR, stage), carry


class Carry(Enum):
    """How a full adder forms its carry. All are the same function, but they map differently."""

    #: Chooses between two inputs. The smallest in a tree of independent bits.
    CHOSEN = auto()
    #: Reuses a gate of the first XOR. The smallest on AND gates' outputs, as in a multiplier.
    SHARED = auto()
    #: A majority gate beside the XORs: sooner, and a little larger.
    QUICK = auto()


def full_adder(
    line: Timeline, name: str, a: Plane, b: Plane, late: Plane, style: Carry
) -> tuple[Plane, Plane]:
    """Sum and carry. `late` passes one XOR only."""
    head_start = min(max(late.time - max(a.time, b.time), 0), XOR)
    (x, y, z), start, stage = line.meet(2 * XOR - head_start, a, b, late)
    if stage > max(a.stage, b.stage, late.stage):
        head_start = 0
    middle = start + XOR - head_start
    if style is Carry.SHARED:
        only_x = line.wire(f"{name}_only", x & ~y).bits
        differ = line.wire(f"{name}_differ", only_x | y & ~x).bits
        carry, ready = x & ~only_x | differ & z, middle + 0.5
    elif style is Carry.CHOSEN:
        differ = line.wire(f"{name}_differ", y ^ x).bits
        carry, ready = differ & z | ~differ & y, middle + 0.85
    else:
        differ = line.wire(f"{name}_differ", y ^ x).bits
        carry, ready = y & x | (y | x) & z, start + max(AND - head_start, 0) + 0.85
    total = line.wire(f"{name}_sum", differ ^ z, middle + XOR, stage)
    return total, line.wire(f"{name}_carry", carry, ready, stage)


def prefix_adder(
    line: Timeline, name: str, columns: Sequence[Sequence[Plane]], slack: float = 0.0
) -> list[Plane]:
    """Add columns of one or two planes, dropping the carry out of the last.

    The carry network is shaped to the arrival times. It is the quickest possible, give or take
    `slack`, and reuses its nodes wherever that costs no time.
    """
    first = next((k for k, column in enumerate(columns) if len(column) == 2), len(columns))

    @cache
    def soonest(low: int, high: int) -> float:
        if low == high:
            return max(plane.time for plane in columns[low]) + AND
        splits = range(low, high)
        return min(max(soonest(low, k), soonest(k + 1, high)) for k in splits) + _NODE

    #: How each span of columns is split, and when its carry is then ready.
    plan: dict[tuple[int, int], tuple[int, float]] = {}

    def schedule(low: int, high: int, deadline: float) -> float:
        if low == high:
            return soonest(low, low)
        if (low, high) not in plan or plan[low, high][1] > deadline + 1e-6:
            inner = deadline - _NODE
            splits = [
                k
                for k in range(low, high)
                if max(soonest(low, k), soonest(k + 1, high)) <= inner + 1e-6
            ]
            split = max(splits, key=lambda k: ((low, k) in plan, k))
            ready = max(schedule(low, split, inner), schedule(split + 1, high, inner))
            plan[low, high] = split, ready + _NODE
        return plan[low, high][1]

    tops = range(first, len(columns) - 1)
    deadline = max((soonest(first, top) for top in tops), default=0) + slack
    for top in reversed(tops):
        schedule(first, top, deadline)

    @cache
    def passes(low: int, high: int) -> Plane:
        label = f"{name}_pass{high}_{low}"
        if low < high:
            split = plan[low, high][0]
            return line.gate(label, AND, and_, passes(low, split), passes(split + 1, high))
        return line.gate(label, AND, or_, *columns[low]) if columns[low][1:] else columns[low][0]

    @cache
    def makes(low: int, high: int) -> Plane | None:
        label = f"{name}_carry{high}_{low}"
        if low == high:
            return line.gate(label, AND, and_, *columns[low]) if columns[low][1:] else None
        split = plan[low, high][0]
        below, above = makes(low, split), makes(split + 1, high)
        if below is None:
            return above
        through = passes(split + 1, high)
        if above is None:
            return line.gate(label, AND, and_, through, below)
        return line.gate(label, _NODE, lambda g, p, c: g | p & c, above, through, below)

    sums = []
    for k, column in enumerate(columns):
        total = line.gate(f"{name}_half{k}", XOR, xor, *column) if column[1:] else column[0]
        carry = makes(first, k - 1) if k > first else None
        sums.append(total if carry is None else line.gate(f"{name}{k}", XOR, xor, total, carry))
    return sums
