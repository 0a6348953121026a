"""A perplexity, with its confidence interval."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.support.errors import InputError

CONFIDENCE = 0.95

Interval = tuple[float, float]


@dataclass(frozen=True)
class Perplexity:
    #: Each window's mean negative log-likelihood.
    losses: tuple[float, ...]
    context: int
    #: The linear layers that were quantised, and the functions that the nonlinear unit computed.
    layers: tuple[str, ...] = ()
    functions: tuple[str, ...] = ()
    #: By layer and operand, if they were measured.
    errors: dict[str, Any] = field(default_factory=dict)

    @property
    def perplexity(self) -> float:
        return math.exp(np.mean(self.losses))

    @property
    def interval(self) -> Interval | None:
        """Student's 95% interval over the windows; None if there is only one."""
        return _interval(np.array(self.losses))

    @property
    def windows(self) -> int:
        return len(self.losses)

    @property
    def tokens(self) -> int:
        """How many tokens were predicted: all but the first of each window."""
        return self.windows * (self.context - 1)

    def ratio_interval(self, other: "Perplexity") -> Interval | None:
        """The 95% interval of this perplexity over another of the same text.

        It pairs the windows, so it is far narrower than either figure's own interval.
        """
        if (self.windows, self.context) != (other.windows, other.context):
            raise InputError("only perplexities of the same windows can be compared")
        return _interval(np.subtract(self.losses, other.losses))


def _interval(losses: NDArray[np.float64]) -> Interval | None:
    from scipy.special import stdtrit

    count = len(losses)
    if count < 2:
        return None
    reach = stdtrit(count - 1, (1 + CONFIDENCE) / 2) * losses.std(ddof=1) / math.sqrt(count)
    return math.exp(losses.mean() - reach), math.exp(losses.mean() + reach)
