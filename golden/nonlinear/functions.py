"""The functions that the nonlinear unit can be built with."""

import math
import re
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from blockspike.support.errors import InputError

FP16_MAX = 65504.0
_NARROWEST_RANGE, _WIDEST_RANGE = 2.0**-8, 2.0**15


@dataclass(frozen=True)
class Function:
    """An elementwise function: a table inside its active range, and an asymptote on each side."""

    name: str
    #: Takes and returns a float64 array.
    evaluate: Callable[[NDArray[np.float64]], Any]
    _: KW_ONLY
    #: The open interval that the table covers. It must reach zero.
    active: tuple[float, float]
    #: The result at and beyond each end of the range: a number, or "x" for the input itself.
    below: float | Literal["x"]
    above: float | Literal["x"]
    #: Tabulate f(x) / x and multiply by the exact input, which keeps small results precise.
    gated: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name) or self.name == "all":
            raise InputError(
                f"a function cannot be called {self.name!r}; use lower-case letters, digits and "
                "underscores, and not the word 'all'"
            )
        low, high = self.active
        object.__setattr__(self, "active", (float(low), float(high)))
        if not (low <= 0 <= high and _NARROWEST_RANGE <= max(-low, high) <= _WIDEST_RANGE):
            raise InputError(
                f"{self.name}: the active range {self.active} must run from at most 0 to at "
                f"least 0, and its far end must lie 2^-8 to 2^15 away"
            )
        for asymptote in (self.below, self.above):
            if asymptote != "x" and not (
                isinstance(asymptote, Real) and abs(asymptote) <= FP16_MAX
            ):
                raise InputError(
                    f"{self.name}: an asymptote is 'x' or a number that FP16 holds, "
                    f"not {asymptote!r}"
                )

    @property
    def span(self) -> int:
        """The active range lies within plus and minus 2^span."""
        return math.ceil(math.log2(max(self.reach(negative=True), self.reach(negative=False))))

    def reach(self, negative: bool) -> float:
        """The magnitude at which inputs of one sign leave the active range."""
        return -self.active[0] if negative else self.active[1]


def _exp(x: NDArray[np.float64]) -> Any:
    # The factor cancels in softmax. It keeps exp(0) below 1, where it fills its entry's bits.
    return np.exp(x) * (1 - 2.0**-9)


def _sigmoid(x: NDArray[np.float64]) -> Any:
    return 1 / (1 + np.exp(-x))


def _silu(x: NDArray[np.float64]) -> Any:
    return x * _sigmoid(x)


def _gelu(x: NDArray[np.float64]) -> Any:
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


#: Softmax's table is exp, of each value less its row's maximum.
SOFTMAX = Function("softmax", _exp, active=(-16, 0), below=0, above=1)
SIGMOID = Function("sigmoid", _sigmoid, active=(-8, 8), below=0, above=1)
SILU = Function("silu", _silu, active=(-8, 8), below=0, above="x", gated=True)
GELU = Function("gelu", _gelu, active=(-4, 4), below=0, above="x", gated=True)

BUILT_IN = (SOFTMAX, SIGMOID, SILU, GELU)
