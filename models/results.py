"""A perplexity, with its confidence interval."""

import math
import sys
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
    #: The parts of the model that stayed in float32.
    in_float: tuple[str, ...] = ()
    #: By layer and operand, if they were measured.
    errors: dict[str, Any] = field(default_factory=dict)

    @property
    def perplexity(self) -> float:
        return _exp(float(np.mean(self.losses)))

    @property
    def interval(self) -> Interval | None:
        """Student's 95% interval over the windows; None if there is only one."""
        found = _interval(np.array(self.losses))
        return found and (max(found[0], 1.0), found[1])  # no perplexity is below 1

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
    return _exp(losses.mean() - reach), _exp(losses.mean() + reach)


def _exp(loss: float) -> float:
    return math.exp(min(loss, math.log(sys.float_info.max)))
