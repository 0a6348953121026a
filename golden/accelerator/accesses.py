"""The memory that an instruction reads and writes."""

from typing import NamedTuple

from blockspike.golden.accelerator.instructions import (
    Floats,
    Instruction,
    Output,
    Product,
    RowOperation,
    Start,
    Sums,
    Weights,
)
from blockspike.golden.accelerator.layout import Layout, whole

FLOAT_BYTES = {Floats.FP32: 4, Floats.FP16: 2, Floats.BF16: 2}
SCALE_BYTES = 2


class Access(NamedTuple):
    """Runs of `size` bytes, at address + i * outer_stride + j * inner_stride."""

    address: int
    size: int
    outer: int = 1
    outer_stride: int = 0
    inner: int = 1
    inner_stride: int = 0

    @property
    def end(self) -> int:
        last = (self.outer - 1) * self.outer_stride + (self.inner - 1) * self.inner_stride
        return self.address + last + self.size


def accesses(layout: Layout, instruction: Instruction) -> dict[str, Access]:
    """By the name of the instruction's address field. Only "result" is written."""
    if isinstance(instruction, Product):
        return _of_product(layout, instruction)
    return _of_row_operation(layout, instruction)


def group_width(layout: Layout, product: Product) -> int:
    return layout.strip if product.weights_kind == Weights.VALUES else layout.spec.breadth


def sum_bytes(product: Product) -> int:
    return 4 if product.result_kind == Sums.FP32 else 2


def _of_product(layout: Layout, p: Product) -> dict[str, Access]:
    step = group_width(layout, p)
    groups = whole(p.width, step)
    if p.weights_kind == Weights.PACKED:
        weights = Access(p.weights, layout.packed_bytes(p.depth), groups, p.group_stride)
    else:
        tile = layout.keys if p.weights_kind == Weights.KEYS else layout.values
        weights = Access(p.weights, tile.size, groups, p.group_stride, p.depth, p.tile_stride)
    found = {
        "inputs": Access(p.inputs, p.rows * layout.inputs.size, p.depth, p.inputs_stride),
        "weights": weights,
        "result": Access(p.result, p.width * sum_bytes(p), p.rows, p.result_stride),
    }
    if p.start_kind != Start.ZERO:
        rows = p.rows if p.start_kind == Start.ROWS else 1
        found["start"] = Access(p.start, 4 * step, rows, p.start_stride, groups, 4 * step)
    return found


def pieces(layout: Layout, kind: int) -> tuple[int, int]:
    """For a result that is stored as blocks: the pieces of each item, and their size."""
    spec = layout.spec
    if kind == Output.VALUE_CODES:
        return spec.item_values // layout.strip, layout.strip_bytes
    if kind == Output.VALUE_SCALES:
        return spec.chain, SCALE_BYTES
    return 1, (layout.key if kind == Output.KEYS else layout.inputs).size


def _of_row_operation(layout: Layout, r: RowOperation) -> dict[str, Access]:
    spec = layout.spec
    read = whole(r.width, spec.lanes) * spec.lanes
    found = {"x": Access(r.x, read * FLOAT_BYTES[Floats(r.x_kind)], r.rows, r.x_stride)}
    if r.y_kind:
        found["y"] = Access(r.y, read * FLOAT_BYTES[Floats(r.y_kind)], r.rows, r.y_stride)
    if r.result_kind == Output.FP32:
        return found | {"result": Access(r.result, 4 * r.width, r.rows, r.result_stride)}
    count, size = pieces(layout, r.result_kind)
    count *= whole(r.width, spec.item_values)
    return found | {
        "result": Access(r.result, size, r.rows, r.result_stride, count, r.piece_stride)
    }
