"""What a benchmark takes and gives."""

import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class BenchInputs:
    #: The IHP sg13g2 liberty file. Without it, the built-in library is used.
    liberty: Path | None = None
    #: WikiText-2's raw test and validation splits. Without them, model rows are left out.
    text: Path | None = None
    calibration_text: Path | None = None


@dataclass(frozen=True)
class Row:
    figure: str
    value: float
    unit: str
    #: The same figure for the nearest open peer, or for another design of ours.
    peer: str = ""
    peer_value: float | None = None


def best_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time of several runs."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most that Python and NumPy allocate at once during `work`."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()
