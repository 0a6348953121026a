"""What one instruction takes by itself: its cycles, its bus beats and its RAM accesses.

Each engine has a front, which takes operands from the bus, and a core behind it: the array, or the
vector unit. Small constants are the depths of the hardware's pipelines.
"""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from math import gcd
from operator import attrgetter
from typing import NamedTuple

from blockspike.golden.accelerator.accesses import Access, accesses, group_width, sum_bytes
from blockspike.golden.accelerator.instructions import (
    RECORD_BYTES,
    Instruction,
    Output,
    Product,
    RowOperation,
    Start,
    Weights,
    encoding,
)
from blockspike.golden.accelerator.layout import Layout, whole
from blockspike.golden.accelerator.spec import BURST_BEATS, WORD_BITS
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.vector.spec import REDUCTIONS, Operation

#: From a request to the return of its first beat's place in the buffer, but for the memory's part.
_ROUND_TRIP = 8
#: Loops settle after this many rounds, and are extrapolated from there.
_SETTLED = 4


class Timing(NamedTuple):
    """Times count from the cycle in which the front could take its first operand."""

    #: When the core begins, when the front is done, and when the core is.
    head: float
    fed: float
    busy: float
    #: Further cycles until its last result is on the bus.
    tail: float
    #: Cycles in which it alone keeps the write channel full.
    writing: float
    counts: Counter[str]
    #: A product's first inputs are in the buffer by `loaded`, in place of the last product's.
    loaded: float = 0


def timing(layout: Layout, instruction: Instruction, latency: int) -> Timing:
    """Instructions that differ only in which beats they touch share a result."""
    bus = layout.spec.bus_bytes
    found = tuple(
        (name, Access(address % bus, size, outer, stride % bus, inner, inner_stride % bus))
        for name, (address, size, outer, stride, inner, inner_stride) in accesses(
            layout, instruction
        ).items()
    )
    return _timing(
        layout, type(instruction), _SHAPES[type(instruction)](instruction), found, latency
    )


_FIELDS = {
    Product: ("weights_kind", "start_kind", "result_kind", "rows", "depth", "width"),
    RowOperation: (
        "operation",
        "function",
        "x_kind",
        "y_kind",
        "result_kind",
        "rows",
        "width",
        "y_stride",
    ),
}
_SHAPES = {kind: attrgetter(*names) for kind, names in _FIELDS.items()}


@lru_cache(maxsize=1 << 14)
def _timing(
    layout: Layout,
    kind: type[Instruction],
    shape: tuple[int, ...],
    found: tuple[tuple[str, Access], ...],
    latency: int,
) -> Timing:
    instruction = kind(**dict(zip(_FIELDS[kind], shape, strict=True)))
    if isinstance(instruction, Product):
        return _of_product(layout, instruction, dict(found), latency)
    return _of_row_operation(layout, instruction, dict(found), latency)


def beats(access: Access, bus: int) -> int:
    """Each run is a transfer of its own, in whole beats."""
    address, size, outer, outer_stride, inner, inner_stride = access
    return _beats(address % bus, size, outer, outer_stride % bus, inner, inner_stride % bus, bus)


@lru_cache(maxsize=1 << 16)
def _beats(
    skip: int, size: int, outer: int, stride: int, inner: int, inner_stride: int, bus: int
) -> int:
    period = bus // gcd(stride, bus)
    total = 0
    for index in range(min(outer, period)):
        start = (skip + index * stride) % bus
        each = _beats(start, size, inner, inner_stride, 1, 0, bus) if inner > 1 else 0
        total += whole(outer - index, period) * (each or whole(start + size, bus))
    return total


def _supply_time(count: float, window: int, runs: float, latency: int, pace: float) -> float:
    """The least time for beats that are used every `pace` cycles: a bufferful a round trip."""
    burst = count / runs / (1 + (count / runs - 1) / BURST_BEATS)
    trips, rest = divmod(count - 1, window - BURST_BEATS + burst)
    return max(count * pace, trips * (latency + _ROUND_TRIP + burst * pace) + rest * pace)


def _weight_beats(layout: Layout, p: Product, weights: Access) -> tuple[int, int]:
    """Those of the first group, which has inputs between its tiles, and those of all others."""
    bus = layout.spec.bus_bytes
    first, later = weights._replace(outer=1), weights._replace(outer=weights.outer - 1)
    later = later._replace(address=weights.address + weights.outer_stride)
    if p.weights_kind != Weights.PACKED:
        return beats(first, bus), beats(later, bus)
    cuts = (weights.address + layout.packed_bytes(tile) for tile in range(1, p.depth))
    shared = sum(cut % bus > 0 for cut in cuts)
    size = layout.packed_bytes(1) if p.start_kind != Start.ZERO and p.depth > 1 else weights.size
    rest = later._replace(address=later.address + size, size=weights.size - size)
    return (
        beats(first, bus) + shared,
        beats(later._replace(size=size), bus) + (rest.size and beats(rest, bus)),
    )


def _written_beats(whole_rows: Access, piece: int, bus: int) -> int:
    """Rows that are written `piece` bytes at a time."""
    count, rest = divmod(whole_rows.size, piece)
    pieces = whole_rows._replace(size=piece, inner=count, inner_stride=piece)
    ends = whole_rows._replace(address=whole_rows.address + count * piece, size=rest)
    return (count and beats(pieces, bus)) + (rest and beats(ends, bus))


def _of_product(layout: Layout, p: Product, found: dict[str, Access], latency: int) -> Timing:
    spec, bus, step = layout.spec, layout.spec.bus_bytes, group_width(layout, p)
    groups, window = whole(p.width, step), spec.buffers["weight_buffer"].words
    written = _written_beats(found["result"], step * sum_bytes(p), bus)
    input_beats = beats(found["inputs"], bus)
    start_beats = beats(found["start"], bus) if "start" in found else 0
    tile_beats = _weight_beats(layout, p, found["weights"])
    total, passes = input_beats + start_beats + sum(tile_beats), groups * p.depth

    starts = found["start"].outer if start_beats else 0
    runs = 2 * p.depth + groups * starts
    runs += (groups - 1) * (1 + bool(starts) if p.weights_kind == Weights.PACKED else p.depth)
    ragged = p.width - (groups - 1) * step
    last_beats = _written_beats(
        found["result"]._replace(
            address=found["result"].address + (groups - 1) * step * sum_bytes(p),
            size=ragged * sum_bytes(p),
        ),
        step * sum_bytes(p),
        bus,
    )
    sum_loop = 2 * spec.chain + 2
    to_adder = spec.array_latency + 4
    # When the front is done, the tile register is free, the array is done, and the writes are.
    fed = free = array = stored = 0.0
    head = loaded = -1.0

    def take(count: float, words: float, earliest: float = 0) -> None:
        """The buffer gives a beat a cycle, of which a few can wait beyond it."""
        nonlocal fed
        begin = max(fed, earliest)
        fed = begin + max(count - min(begin - fed, _RING), words)

    def one_pass(group: int, depth: int) -> None:
        nonlocal fed, free, array, stored, head, loaded
        if not group:
            take(input_beats / p.depth, p.rows)
            loaded = fed if loaded < 0 else loaded
        take(tile_beats[group > 0] / p.depth / max((groups - 1) * (group > 0), 1), step, free)
        begin = max(fed, array)
        head = begin if head < 0 else head
        free = max(fed + 1, array + 2) if spec.tile_cycles == 1 else begin + spec.tile_cycles + 2
        length = max(p.rows, spec.tile_cycles, sum_loop * (depth < p.depth - 1))
        if starts and not depth:
            take(start_beats / groups, starts, begin + to_adder - 1)
            length = max(length, fed - to_adder - begin)
            fed = max(fed, begin + to_adder + p.rows - 1)
        if depth == p.depth - 1:
            count = last_beats if group == groups - 1 else (written - last_beats) / (groups - 1)
            stored = max(max(stored, begin) + count, begin + length)
            length = max(length, stored - begin - _PIECES * count / p.rows)
        array = begin + length

    def settle(rounds: range, each: Callable[[int], None]) -> None:
        """Later rounds take what the last one that is worked through did."""
        nonlocal fed, free, array, stored
        for index in rounds[:_SETTLED]:
            before = fed, free, array
            each(index)
        if skipped := len(rounds[_SETTLED:]):
            gap = max(now - then for now, then in zip((fed, free, array), before, strict=True))
            gap *= skipped
            stored += gap * (stored > before[-1])
            fed, free, array = fed + gap, free + gap, array + gap

    def one_group(group: int) -> None:
        settle(range(p.depth - 1), lambda depth: one_pass(group, depth))
        one_pass(group, p.depth - 1)

    settle(range(groups - 1), one_group)
    one_group(groups - 1)
    starved = max(_supply_time(total, window, runs, latency, 1) - fed, 0)
    counts = {
        "array_cycles": passes * p.rows,
        "beats_in": total + whole(RECORD_BYTES, bus),
        "beats_out": written,
        "input_buffer writes": p.rows * p.depth,
        "input_buffer reads": passes * p.rows,
        **{f"weight_buffer {kind}": total for kind in ("reads", "writes")},
        **{f"output_buffer {kind}": (passes - groups) * p.rows for kind in ("reads", "writes")},
    }
    tail = max(stored - array, 0) + spec.array_latency + 2 * spec.chain + 7
    return Timing(head, fed + starved, array + starved, tail, written, Counter(counts), loaded)


_RING = 2
_PIECES = 2


def _of_row_operation(
    layout: Layout, r: RowOperation, found: dict[str, Access], latency: int
) -> Timing:
    spec, bus, operation = layout.spec, layout.spec.bus_bytes, Operation(r.operation)
    passes, row = 1 + (operation in REDUCTIONS), whole(r.width, spec.lanes)
    through = spec.vector.cycles_through(operation)
    padded, tail = row, through + 4.0
    if r.result_kind == Output.FP32:
        piece = max(bus, spec.lanes * WORD_BITS // 8)
        written = _written_beats(found["result"], piece, bus)
    else:
        padded = whole(r.width, spec.item_values) * spec.item_values // spec.lanes
        written = beats(found["result"], bus)
        tail += (
            spec.encoder(spec.encodings[encoding(r.result_kind)]).latency
            - spec.rows // spec.lanes
            + 2
        )
    each, head = float(max(row, padded)), 3.0
    if operation in REDUCTIONS:
        reduction = spec.vector.cycles_through(REDUCTIONS[operation])
        each = max(2 * row + reduction + through - 1, padded)
    if function := r.nonlinear(spec):
        head += spec.nonlinear.latency + 2 * (row - 1) * (function is SOFTMAX)
    core = r.rows * each - through * (passes - 1)
    read = {name: beats(found[name], bus) for name in ("x", "y") if name in found}
    read["x"] *= passes
    fetched = dict(read)
    if "y" in read and not r.y_stride and found["y"].size <= spec.kept_bytes:
        fetched["y"] //= r.rows
    for name, count in read.items():
        buffer, runs = spec.buffers[f"{name}_buffer"], r.rows * (passes if name == "x" else 1)
        pace = max(runs * row / count, 2 / buffer.banks)
        supply = _supply_time(count, buffer.words, runs, latency * (count == fetched[name]), pace)
        core = max(core, supply)
    core = max(core, sum(fetched.values()), written)
    counts = {
        "vector_cycles": passes * r.rows * row,
        "function_cycles": passes * r.rows * row * bool(r.function),
        "beats_in": sum(fetched.values()) + whole(RECORD_BYTES, bus),
        "beats_out": written,
        **{f"{name}_buffer reads": count for name, count in read.items()},
        **{f"{name}_buffer writes": count for name, count in fetched.items()},
    }
    return Timing(head, core + 1, head + core, tail, 0, Counter(counts))
