"""What crosses a unit's ports, in the form that models, benches and simulators share.

`Beats` maps each field of a stream's payload to an integer array with one row a beat: shaped
(beats,) for a scalar field and (beats, lanes) for an array field. Signed fields hold signed
values and floats hold their bit patterns. Elements wider than 63 bits are Python integers, in an
array of dtype `object`.

`Traffic` maps stream names to their beats. A combinational unit's inputs count as the stream
`i` and its outputs as the stream `o`.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Beats = dict[str, NDArray[Any]]
Traffic = dict[str, Beats]


def beat_count(beats: Beats) -> int:
    return len(next(iter(beats.values())))


def join_beats(parts: Iterable[Beats]) -> Beats:
    """One run of beats after another."""
    runs = list(parts)
    return {field: np.concatenate([run[field] for run in runs]) for field in runs[0]}
