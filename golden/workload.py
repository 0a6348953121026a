"""The work under which a unit's rate and energy are measured, and the data that it is made from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from blockspike.golden.rounding import Floats
from blockspike.golden.traffic import Traffic
from blockspike.support.cache import digest

TILES, TOKENS, OUTPUTS, DEPTH = 8, 64, 32, 128
#: About how long a workload runs.
BEATS = 256
ARRAYS = ("weights", "inputs", "scores", "activations")


@dataclass(frozen=True, eq=False)
class Operands:
    source: str
    #: A tile from each of several linear layers: TILES x OUTPUTS x DEPTH.
    weights: Floats
    #: What those tiles multiply: TILES x TOKENS x DEPTH.
    inputs: Floats
    #: Rows of attention scores, TOKENS long, and rows of a SiLU's or GELU's inputs.
    scores: Floats
    activations: Floats

    @cached_property
    def digest(self) -> str:
        return digest(*(getattr(self, name).tobytes() for name in ARRAYS))


@dataclass(frozen=True)
class Workload:
    #: What counts as one operation, such as "MAC".
    operation: str
    #: The operations in each beat of `i`, for a spec. At its peak a unit takes a beat a cycle.
    per_cycle: Callable[[Any], int]
    traffic: Callable[[Any, Operands], Traffic]


@dataclass(frozen=True)
class ProgramWorkload:
    """For a unit that runs a program from memory."""

    operation: str
    #: The operations a cycle at the unit's peak.
    per_cycle: Callable[[Any], int]
    #: The job, and the useful operations in it.
    job: Callable[[Any, Operands], tuple[Any, int]]


def synthetic_operands() -> Operands:
    rng = np.random.default_rng(0)
    arrays = (
        rng.normal(0, 0.1, (TILES, OUTPUTS, DEPTH)),
        rng.standard_t(4, (TILES, TOKENS, DEPTH)),
        rng.normal(0, 2, (TILES * TOKENS, TOKENS)),
        rng.normal(0, 1, (TILES * TOKENS, TOKENS)),
    )
    source = "synthetic data (normal weights, Student-t activations)"
    return Operands(source, *(array.astype(np.float32) for array in arrays))
