"""When each instruction of a program runs, as the two engines wait for each other and the bus."""

import math
from collections.abc import Mapping, Sequence

from blockspike.golden.accelerator.instructions import RECORD_BYTES, Product, Record, RowOperation
from blockspike.golden.accelerator.layout import whole
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.vector.spec import Operation
from blockspike.runtime.timing import Timing

# Cycles beside the memory's: to fetch and check a record, to bring an instruction's first
# operand, and from a write to the start of what waited for it or to the end of the run.
_FETCH, _FIRST_OPERAND, _RELEASE, _FINISH = 9, 9, 6, 5


class _Engine:
    """Its latest instruction, and how much of that one's feeding is `left`."""

    def __init__(self, first: int, taken: float) -> None:
        self.next, self.index, self.taken = first, 0, taken
        self.start, self.left = math.inf, 0.0
        self.fed = self.core_free = 0.0
        self.reads = self.writes = self.writing = 0.0


def overlapped_cycles(
    spec: AcceleratorSpec, program: Sequence[Record], timings: Mapping[int, Timing], latency: int
) -> float:
    fetch = latency + whole(RECORD_BYTES, spec.bus_bytes) + _FETCH
    header, finished = program[0], {0: fetch - 3.0}
    engines = [_Engine(header.after_matrix, fetch - 2.0), _Engine(header.after_vector, fetch)]
    windows = [spec.buffers[f"{name}_buffer"].words for name in ("weight", "x")]
    now = 0.0

    def plan(engine: _Engine) -> None:
        """Fix the next instruction's start, if all that it waits for has a known end."""
        record = program[engine.next]
        waits = [
            finished.get(index) for index in (record.after_matrix, record.after_vector) if index
        ]
        if None in waits:
            return
        offered = max([engine.taken + fetch, *(end + _RELEASE for end in waits if end)])
        found = timings[engine.next]
        behind = (
            engine.core_free - found.head + _handover(spec, program[engine.index], record, found)
        )
        engine.start = max(offered + latency + _FIRST_OPERAND, engine.fed, behind)
        engine.taken = max(offered, engine.fed)
        engine.index, engine.next, engine.left = engine.next, record.next, found.fed
        engine.reads = found.counts["beats_in"] / found.fed
        engine.writes, engine.writing = (
            n / found.busy for n in (found.counts["beats_out"], found.writing)
        )

    while True:
        for engine in engines:
            if engine.next and engine.start == math.inf:
                plan(engine)
        running = [engine.start <= now for engine in engines]
        speeds = _shared_speeds(engines, windows) if all(running) else (1.0, 1.0)
        events = [
            now + engine.left / speed if runs else engine.start
            for engine, runs, speed in zip(engines, running, speeds, strict=True)
        ]
        if (event := min(events)) == math.inf:
            return max(finished.values()) + _FINISH
        for engine, runs, speed, own in zip(engines, running, speeds, events, strict=True):
            engine.left -= (event - now) * speed * runs
            if runs and own == event:
                found = timings[engine.index]
                engine.start, engine.fed = math.inf, event
                engine.core_free = event + found.busy - found.fed
                finished[engine.index] = engine.core_free + found.tail + latency
        now = event


def _handover(spec: AcceleratorSpec, before: Record, record: Record, found: Timing) -> float:
    """How long the core stands idle between two instructions, at the least."""
    if isinstance(before, Product) and isinstance(record, Product):
        # New inputs go in just behind the last reading of the old, and only then comes a tile.
        still_to_read = max(before.rows * before.depth - record.rows, 0)
        return max(found.head - found.loaded - still_to_read, 0)
    if isinstance(before, RowOperation) and isinstance(record, RowOperation):
        return (before.operation != record.operation) * spec.vector.cycles_through(
            Operation(before.operation)
        )
    return 0


def _shared_speeds(engines: Sequence[_Engine], windows: Sequence[int]) -> tuple[float, float]:
    """Each engine's speed beside the other, as a share of its speed alone.

    A full read channel is divided as the engines' reads in flight are. Every beat that the vector
    engine writes while the matrix engine is storing holds the array for a cycle.
    """
    matrix, vector = engines
    fair = windows[1] / sum(windows)
    vector_speed = min(max(1 - matrix.reads, fair) / vector.reads, 1)
    vector_speed = min(vector_speed, max(1 - matrix.writes, 0.5) / vector.writes)
    stolen = vector.writes * vector_speed
    matrix_speed = min(
        1 / (1 + matrix.writing * stolen / (1 - stolen + 1e-9)),
        (1 - vector.reads * vector_speed) / matrix.reads,
    )
    return max(matrix_speed, 1e-3), vector_speed
