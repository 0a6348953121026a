"""When each instruction of a program runs, as the two engines wait for each other and the bus."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from blockspike.golden.accelerator.instructions import RECORD_BYTES, Product, Record, RowOperation
from blockspike.golden.accelerator.layout import whole
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.vector.spec import Operation
from blockspike.runtime.timing import Shape, Timing, shape_timing

# Cycles beside the memory's: to fetch and check a record, to bring an instruction's first
# operand, and from a write to the start of what waited for it or to the end of the run.
_FETCH, _FIRST_OPERAND, _RELEASE, _FINISH = 9, 9, 6, 5
#: Shares of a channel are rounded to this, so that instructions have timings in common.
_GRAIN = 1 / 32


class _Engine:
    """Its latest instruction: when it was `taken` and will `start`, and how much is `left`."""

    def __init__(self, first: int, taken: float) -> None:
        self.next, self.index, self.taken = first, 0, taken
        self.start, self.left = math.inf, 0.0
        #: When the front, the core and the buffers were done with the one before.
        self.fed = self.core_free = self.buffers_free = 0.0


def overlapped_cycles(
    spec: AcceleratorSpec, program: Sequence[Record], shapes: Mapping[int, Shape], latency: int
) -> float:
    """From the start of a run to its end. `shapes` has each instruction's, by index."""
    record_beats = whole(RECORD_BYTES, spec.bus_bytes)
    fetch, windows = latency + record_beats + _FETCH, _windows(spec)
    header, finished, now = program[0], {0: fetch - 3.0}, 0.0
    engines = [_Engine(header.after_matrix, fetch - 2.0), _Engine(header.after_vector, fetch)]
    alone = {index: shape_timing(shape, latency) for index, shape in shapes.items()}

    def plan(engine: _Engine) -> None:
        """Fix the next instruction's start, once all that it waits for has a known end."""
        record, found = program[engine.next], alone[engine.next]
        if record.after_matrix in finished and record.after_vector in finished:
            released = max(finished[record.after_matrix], finished[record.after_vector]) + _RELEASE
            offered = max(engine.taken + fetch, released)
            idle = _handover(spec, program[engine.index], record, found)
            behind = engine.core_free + idle - found.head
            engine.start = max(
                offered + latency + _FIRST_OPERAND, engine.fed, behind, engine.buffers_free
            )
            engine.buffers_free = engine.start + found.buffered
            # The next record is asked for behind the first of this one's operands.
            queued = min(found.counts["beats_in"] - record_beats, windows[engine is engines[1]])
            engine.taken = max(offered + max(queued - 4, 0), engine.fed)
            engine.index, engine.next, engine.left = engine.next, record.next, found.fed

    while True:
        for engine in engines:
            if engine.next and engine.start == math.inf:
                plan(engine)
        speeds = [float(engine.start <= now) for engine in engines]
        if all(speeds):
            speeds = [*_shared_speeds(*(shapes[engine.index] for engine in engines), latency)]
        events = [
            now + engine.left / speed if speed else engine.start
            for engine, speed in zip(engines, speeds, strict=True)
        ]
        if (event := min(events)) == math.inf:
            return max(finished.values()) + _FINISH
        for engine, speed, own in zip(engines, speeds, events, strict=True):
            engine.left -= (event - now) * speed
            if speed and own == event:
                found = alone[engine.index]
                engine.start, engine.fed = math.inf, event
                engine.core_free = event + found.busy - found.fed
                finished[engine.index] = engine.core_free + found.tail + latency
        now = event


def _handover(spec: AcceleratorSpec, before: Record, record: Record, found: Timing) -> float:
    """How long the core stands idle between two instructions, at the least."""
    if isinstance(before, Product) and isinstance(record, Product):
        # New inputs go in just behind the last reading of the old, and only then comes a tile.
        still_to_read = max(before.rows * before.depth - record.rows, 0)
        return max(found.head - record.rows - still_to_read, 0)
    if isinstance(before, RowOperation) and isinstance(record, RowOperation):
        changes = before.operation != record.operation
        return changes * spec.vector.cycles_through(Operation(before.operation))
    return 0


@lru_cache(maxsize=1 << 14)
def _shared_speeds(matrix: Shape, vector: Shape, latency: int) -> tuple[float, float]:
    """Each engine's speed beside the other, as a share of its speed alone.

    The matrix engine has what the vector engine leaves of each channel. The vector engine's reads
    queue behind the matrix engine's, which lengthens their latency.
    """
    product, rows = shape_timing(matrix, latency), shape_timing(vector, latency)
    windows = _windows(matrix.layout.spec)
    streams = 1 + (2 * rows.counts["y_buffer writes"] > rows.counts["x_buffer writes"])
    full_queue = max(windows[0] + streams * windows[1] - latency, 0)
    beside, slowed = product, rows
    for _ in range(2):
        reading, writing = (
            1 - _rounded(min(slowed.counts[name] / slowed.fed, 0.75))
            for name in ("beats_in", "beats_out")
        )
        beside = shape_timing(matrix, latency, reading, writing)
        crowding = min(beside.counts["beats_in"] / beside.fed / reading, 1)
        waiting = 4 * round(full_queue * crowding / 4)
        storing = _rounded(beside.counts["beats_out"] / beside.busy)
        slowed = shape_timing(vector, latency + waiting, 1, max(1 - storing, 0.5))
    return product.busy / beside.busy, rows.fed / slowed.fed


def _windows(spec: AcceleratorSpec) -> tuple[int, int]:
    """The beats that each engine may have in flight for one operand."""
    return spec.buffers["weight_buffer"].words, spec.buffers["x_buffer"].words


def _rounded(share: float) -> float:
    return round(share / _GRAIN) * _GRAIN
