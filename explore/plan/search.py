"""A local search for the designs that give the most for their area."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain

from blockspike.explore.pareto import pareto_front
from blockspike.explore.plan.space import Design, Space
from blockspike.support.errors import InputError

#: The search steps only from designs whose merits differ by this factor.
STEP = 1.25
#: Merits this close are within the estimates' error, so the smaller design is the better.
TIE = 1.03


class Search:
    """`area` and `merit` may raise InputError, which rules a design out.

    `ceiling` is a bound on the merit that is far quicker to find.
    """

    def __init__(
        self,
        space: Space,
        budget: float,
        area: Callable[[Design], float],
        merit: Callable[[Design], float],
        ceiling: Callable[[Design], float],
    ) -> None:
        self._ceiling = ceiling
        self._space, self._budget, self._area, self._merit = space, budget, area, merit
        self._seen: set[Design] = set()
        #: The area and merit of each design tried that works and is within the budget.
        self.found: dict[Design, tuple[float, float]] = {}

    def run(self) -> None:
        """Leaves only the smallest design in `found`, if even that is over the budget."""
        smallest = self._smallest()
        self._try([smallest, *self._space.seeds()])
        if not self.found:
            self.found[smallest] = self._area(smallest), self._merit(smallest)
            return
        self._climb(self._steps, self._space.neighbours)
        self._climb(self.leaders, self._space.neighbours)
        self._climb(
            lambda: [self.ranked()[0], spaced(self.front(), self._found_merit, TIE)[-1]],
            lambda design: chain(self._space.neighbours(design), self._space.trades(design)),
        )

    def front(self) -> list[Design]:
        """From the smallest up."""
        return pareto_front(self.found, lambda d: (self.found[d][0], -self.found[d][1]))

    def ranked(self) -> list[Design]:
        return sorted(self.found, key=lambda d: (-self.found[d][1], self.found[d][0]))

    def leaders(self) -> list[Design]:
        """The best design in each format."""
        return list({design[0]: design for design in reversed(self.ranked())}.values())

    def _found_merit(self, design: Design) -> float:
        return self.found[design][1]

    def _steps(self) -> list[Design]:
        return spaced(self.front(), self._found_merit, STEP)

    def _climb(
        self, starts: Callable[[], list[Design]], moves: Callable[[Design], Iterable[Design]]
    ) -> None:
        left: set[Design] = set()
        while start := next((d for d in reversed(starts()) if d not in left), None):
            left.add(start)
            self._try(moves(start))

    def _try(self, designs: Iterable[Design]) -> None:
        for design in designs:
            if design not in self._seen:
                self._seen.add(design)
                with suppress(InputError):
                    if (area := self._area(design)) <= self._budget and self._may_win(design, area):
                        self.found[design] = area, self._merit(design)

    def _may_win(self, design: Design, area: float) -> bool:
        ceiling = self._ceiling(design)
        return not any(
            other[0] == design[0] and smaller <= area and merit >= ceiling
            for other, (smaller, merit) in self.found.items()
        )

    def _smallest(self) -> Design:
        areas: dict[Design, float] = {}
        moves = list(self._space.seeds())
        while moves:
            for design in moves:
                with suppress(InputError):
                    areas[design] = self._area(design)
            best = min(areas, key=areas.__getitem__)
            moves = [d for d in self._space.neighbours(best) if best in moves and d not in areas]
        return best


def spaced(front: list[Design], merit: Callable[[Design], float], step: float) -> list[Design]:
    """The smallest design in each band of a front's merit, `step` wide, counted from the top."""
    kept: list[Design] = []
    floor = float("inf")
    for design in reversed(front):
        if merit(design) < floor:
            floor = merit(design) / step
            kept.append(design)
        else:
            kept[-1] = design
    return kept[::-1]
