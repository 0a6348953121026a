"""Pareto fronts."""

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def pareto_front(items: Iterable[T], costs: Callable[[T], tuple[float, float]]) -> list[T]:
    """The items that no other equals or beats on both costs, by rising first cost. Ties stay."""
    front, last = [], (math.inf, math.inf)
    for pair, item in sorted(((costs(item), item) for item in items), key=lambda entry: entry[0]):
        if pair[1] < last[1] or pair == last:
            front.append(item)
            last = pair
    return front
