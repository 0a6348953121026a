"""What one instruction takes by itself: its cycles, its bus beats and its RAM accesses."""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache
from math import gcd

from blockspike.golden.accelerator.accesses import Access, accesses, group_width, sum_bytes
from blockspike.golden.accelerator.instructions import (
    RECORD_BYTES,
    Instruction,
    Product,
    RowOperation,
    Start,
    Weights,
)
from blockspike.golden.accelerator.layout import Layout, whole
from blockspike.golden.vector.spec import REDUCTIONS, Operation


@dataclass(frozen=True)
class Timing:
    #: Cycles for which it keeps its engine from the next instruction.
    busy: float
    #: Further cycles until its last result is on the bus.
    tail: float
    counts: Counter[str]


def timing(layout: Layout, instruction: Instruction, latency: int) -> Timing:
    found = accesses(layout, instruction)
    if isinstance(instruction, Product):
        return _of_product(layout, instruction, found, latency)
    return _of_row_operation(layout, instruction, found, latency)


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


def _of_product(layout: Layout, p: Product, found: dict[str, Access], latency: int) -> Timing:
    spec, bus, step = layout.spec, layout.spec.bus_bytes, group_width(layout, p)
    groups = whole(p.width, step)
    size = sum_bytes(p)
    written = beats(
        Access(p.result, step * size, p.rows, p.result_stride, groups, step * size), bus
    )
    read = {name: beats(access, bus) for name, access in found.items() if name != "result"}
    tile = max(read["weights"] / groups / p.depth, step, spec.tile_cycles)
    passes = groups * p.depth
    busy = passes * max(p.rows, tile) + max(written - groups * p.rows, 0)
    busy += max(read["inputs"] + p.depth * (tile - max(p.rows, tile)), 0)
    if p.start_kind != Start.ZERO and p.rows > tile:
        busy += max(read["start"] - groups * p.rows, 0) + groups * tile
    total = sum(read.values())
    counts = {
        "array_cycles": passes * p.rows,
        "beats_in": total + whole(RECORD_BYTES, bus),
        "beats_out": written,
        "input_buffer writes": p.rows * p.depth,
        "input_buffer reads": passes * p.rows,
        "weight_buffer writes": total,
        "weight_buffer reads": total,
        "output_buffer writes": (passes - groups) * p.rows,
        "output_buffer reads": (passes - groups) * p.rows,
    }
    assert Weights
    return Timing(busy, spec.array_latency + 2 * spec.chain + 10, Counter(counts))


def _of_row_operation(
    layout: Layout, r: RowOperation, found: dict[str, Access], latency: int
) -> Timing:
    spec, bus, operation = layout.spec, layout.spec.bus_bytes, Operation(r.operation)
    passes = 1 + (operation in REDUCTIONS)
    row = whole(r.width, spec.lanes)
    x, y = passes * beats(found["x"], bus), beats(found["y"], bus) if "y" in found else 0
    written = beats(found["result"], bus)
    each = (
        whole(r.width, spec.item_values) * spec.item_values // spec.lanes if r.result_kind else row
    )
    if operation in REDUCTIONS:
        each = 2 * row + sum(map(spec.vector.cycles_through, (operation, REDUCTIONS[operation])))
    depth = spec.vector.cycles_through(operation) + 10
    if r.function:
        depth += spec.nonlinear.latency + 2 * row * (r.visible > 0 or r.function == 1)
    counts = {
        "vector_cycles": passes * r.rows * row,
        "function_cycles": passes * r.rows * row * bool(r.function),
        "beats_in": x + y + whole(RECORD_BYTES, bus),
        "beats_out": written,
        **{f"x_buffer {kind}": x for kind in ("reads", "writes")},
        **{f"y_buffer {kind}": y for kind in ("reads", "writes")},
    }
    return Timing(max(r.rows * each, x + y, written) + depth, 4, Counter(counts))
