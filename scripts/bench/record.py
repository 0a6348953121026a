"""What a benchmark takes and gives.

A subject is any module in this folder with `rows(inputs)`, which yields Rows, Tables and Pictures.
"""

import time
import tracemalloc
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class BenchInputs:
    #: The IHP sg13g2 liberty file. Without it, the built-in library is used.
    liberty: Path | None = None
    #: WikiText-2's raw test and validation splits. Without them, model rows are left out.
    text: Path | None = None
    calibration_text: Path | None = None
    #: A folder with GLUE's SST-2, MRPC, RTE and STS-B, for the spiking transformer.
    glue: Path | None = None
    model: str = "HuggingFaceTB/SmolLM2-135M"
    #: Run every step at its smallest size, in seconds, only to show that it still works.
    tiny: bool = False


@dataclass(frozen=True)
class Row:
    figure: str
    value: float
    unit: str
    #: The same figure for the nearest open peer, or for another design of ours.
    peer: str = ""
    peer_value: float | None = None


@dataclass(frozen=True)
class Table:
    """A table of the manual, which stands between `<!-- table: NAME -->` and `<!-- end -->`."""

    name: str
    header: Sequence[str]
    #: Text is kept as it is, a number is rounded by `figure`, and None leaves its cell empty.
    rows: Sequence[Sequence[Any]]

    def markdown(self) -> str:
        lines = [
            "| " + " | ".join(_cell(cell) for cell, _ in zip(row, self.header, strict=True)) + " |"
            for row in (self.header, *self.rows)
        ]
        return "\n".join([lines[0], "|---" * len(self.header) + "|", *lines[1:]])


@dataclass(frozen=True)
class Picture:
    """A Matplotlib figure, which the manual holds as docs/img/NAME.png."""

    name: str
    figure: Any


def figure(value: float) -> str:
    """A count in full; any other number to three figures, or to the unit from 100 up."""
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 99.95 else f"{value:#.3g}"


def _cell(cell: str | float | None) -> str:
    if cell is None:
        return ""
    return cell.replace("|", "\\|") if isinstance(cell, str) else figure(cell)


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
