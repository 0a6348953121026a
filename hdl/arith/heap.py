"""A bit heap: any number of weighted bits, summed by one timing-driven compressor tree."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import groupby

from amaranth import Cat, Const, Module, Shape, Signal, Value

from blockspike.hdl.arith.adders import Carry, full_adder, half_adder, prefix_adder
from blockspike.hdl.arith.timeline import Plane, Timeline

# The last adders of a tall column are few and all on the longest path, so speed is cheap there.
_QUICK_HEIGHT = 6


class BitHeap:
    """Sums modulo 2^width, always adding the earliest bits first.

    With `lanes` above 1 it is that many separate sums side by side, and each plane holds one bit
    of each. Otherwise all of a plane's bits count towards the one sum.
    """

    def __init__(self, line: Timeline, name: str, width: int, lanes: int = 1) -> None:
        self._line, self._name, self._width, self._lanes = line, name, width, lanes
        self._columns: defaultdict[int, list[Plane]] = defaultdict(list)
        self._constant = 0

    def add(self, plane: Plane, column: int, sign: int = 1) -> None:
        """Each bit is worth sign * 2^column."""
        self._columns[column].append(plane if sign > 0 else ~plane)
        if sign < 0:
            self._constant -= len(plane) // self._lanes << column

    def add_count(self, name: str, plane: Plane, signs: Mapping[int, int]) -> None:
        """Add the same bits to several columns, but count them only once."""
        counter = BitHeap(self._line, name, len(plane).bit_length())
        counter.add(plane, 0)
        for place, bit in enumerate(counter.ripple()):
            for column, sign in signs.items():
                self.add(bit, column + place, sign)

    def ripple(self) -> list[Plane]:
        """The sum, lowest plane first, with rippling carries: the smallest."""
        return [column[0] for column in self._compress(1)]

    def total(self, slack: float = 0.0) -> list[Plane]:
        """The sum, lowest plane first, from a prefix adder that may be `slack` off its best."""
        return prefix_adder(self._line, self._name, self.two_rows(), slack)

    def two_rows(self) -> list[list[Plane]]:
        """One or two planes for each column, which a last adder must still add."""
        return self._compress(2)

    def _compress(self, target: int) -> list[list[Plane]]:
        lanes, result = self._lanes, []
        for place in range(self._width):
            column = self._columns[place]
            if self._constant >> place & 1:
                column.append(Plane(Const((1 << lanes) - 1, lanes), time=-1))
            height, step = sum(map(len, column)) // lanes, 0
            while height > target:
                column = self._in_order(column)
                name = f"{self._name}_c{place}_{step}"
                if (height - target) % 2:
                    count, (a, b) = 1, [self._take(column, 1) for _ in range(2)]
                    total, carry = half_adder(self._line, name, a, b)
                    height -= 1
                else:
                    count = max(min(len(column[0]) // lanes // 3, (height - target) // 2), 1)
                    a, b, c = (self._take(column, count) for _ in range(3))
                    style = self._style(height, target)
                    total, carry = full_adder(self._line, name, a, b, c, style)
                    height -= 2 * count
                column.append(total)
                self._columns[place + 1].append(carry)
                step += 1
            rows = [self._take(column, 1) for _ in range(height)]
            result.append(rows or [Plane(Const(0, lanes))])
        return result

    def _style(self, height: int, target: int) -> Carry:
        if self._lanes > 1:
            return Carry.SHARED
        return Carry.QUICK if target == 2 and height <= _QUICK_HEIGHT else Carry.CHOSEN

    def _in_order(self, column: list[Plane]) -> list[Plane]:
        """Earliest first. Bits that arrive together are joined, to be added as whole vectors."""

        def arrival(plane: Plane) -> tuple[int, float]:
            return plane.stage, round(plane.time, 3)

        column = sorted(column, key=arrival)
        if self._lanes > 1:
            return column
        runs = [list(run) for _, run in groupby(column, arrival)]
        return [
            Plane(Cat(p.bits for p in run), run[0].time, run[0].stage) if run[1:] else run[0]
            for run in runs
        ]

    def _take(self, column: list[Plane], count: int) -> Plane:
        size = count * self._lanes
        if len(column[0]) == size:
            return column.pop(0)
        taken, column[0] = column[0][:size], column[0][size:]
        return taken


def add_all(m: Module, name: str, terms: Sequence[Value], shape: Shape) -> Signal:
    """The sum of signed or unsigned values as `shape`, from one compressor tree."""
    line = Timeline(m)
    heap = BitHeap(line, name, shape.width)
    for term in terms:
        for place in range(len(term)):
            is_sign = term.shape().signed and place == len(term) - 1
            heap.add(Plane(term[place]), place, -1 if is_sign else 1)
    total = Signal(shape, name=name)
    m.d.comb += total.eq(line.word(heap.total(), 0))
    return total
