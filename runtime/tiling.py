"""Cuts a matrix product into instructions that fit the buffers. It needs its shape only."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from blockspike.golden.accelerator.instructions import MOST_WIDTH, Product, Start, Sums
from blockspike.golden.accelerator.layout import layout_of, whole
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.support.errors import InputError

_MOST_DEPTH = (1 << 16) - 1
#: What a beat on the bus counts for beside a cycle, since the vector engine needs the bus too.
_BEAT_WEIGHT = 0.6


class Rows(NamedTuple):
    """Rows of floats in memory."""

    address: int
    stride: int

    def at(self, row: int) -> int:
        return self.address + row * self.stride


def equal_parts(total: int, most: int) -> Iterator[range]:
    """The fewest runs of nearly equal length."""
    size = whole(total, whole(total, most))
    return (range(start, min(start + size, total)) for start in range(0, total, size))


@dataclass(frozen=True)
class Tiling:
    """Rows go through the array a batch at a time, and long rows a part at a time.

    Each batch's encoded inputs lie together, so that one can be written while another is read.
    """

    spec: AcceleratorSpec
    rows: int
    #: Items in a row, and the most rows and items that one instruction takes.
    depth: int
    batch_rows: int
    part_depth: int

    @property
    def batches(self) -> Iterator[range]:
        return equal_parts(self.rows, self.batch_rows)

    @property
    def has_parts(self) -> bool:
        """Whether sums wait in memory, as FP32, between the parts of a row."""
        return self.part_depth < self.depth

    @property
    def input_bytes(self) -> int:
        return self.rows * self.depth * layout_of(self.spec).inputs.size

    def encoded(self, inputs: int, batch: range, row: int | None = None) -> dict[str, Any]:
        """The fields of a RowOperation that writes a batch's inputs, from its start or `row`."""
        size = layout_of(self.spec).inputs.size
        skipped = batch.start * self.depth + (0 if row is None else row - batch.start)
        strides = {"result_stride": size, "piece_stride": len(batch) * size}
        return {"result": inputs + skipped * size, **strides}

    def products(
        self,
        batch: range,
        inputs: int,
        weights: int,
        width: int,
        result: Rows,
        result_kind: Sums = Sums.FP32,
        start: Rows | None = None,
        partial: Rows | None = None,
    ) -> Iterator[Product]:
        """One batch times packed weights. A `start` whose stride is 0 is a bias.

        With `has_parts`, a result that is not FP32 needs `partial`: FP32 rows to work in.
        """
        if width > MOST_WIDTH:
            raise InputError(f"a product has at most {MOST_WIDTH} outputs, not {width}")
        layout, place = layout_of(self.spec), self.encoded(inputs, batch)
        for first in range(0, self.depth, self.part_depth):
            final = first + self.part_depth >= self.depth
            target = result if final else partial or result
            yield Product(
                start_kind=Start.ZERO if not start else Start.ROWS if start.stride else Start.BIAS,
                result_kind=result_kind if final else Sums.FP32,
                rows=len(batch),
                depth=min(self.part_depth, self.depth - first),
                width=width,
                inputs=place["result"] + first * place["piece_stride"],
                inputs_stride=place["piece_stride"],
                weights=weights + layout.packed_bytes(first),
                group_stride=layout.packed_bytes(self.depth),
                start=start.at(batch.start) if start else 0,
                start_stride=start.stride if start else 0,
                result=target.at(batch.start),
                result_stride=target.stride,
            )
            start = target


@lru_cache(maxsize=4096)
def tiling(spec: AcceleratorSpec, rows: int, inputs: int) -> Tiling:
    """The quickest way to take this many rows of this many values. Results do not depend on it."""
    layout, depth = layout_of(spec), whole(inputs, spec.item_values)
    tile_beats = layout.packed_bytes(layout.period) / layout.period / spec.bus_bytes
    word_beats = whole(4 * spec.breadth, spec.bus_bytes)
    most_rows = min(spec.output_words, rows)

    def candidates() -> Iterator[Tiling]:
        deepest = min(spec.input_items, _MOST_DEPTH) // layout.period
        parts = whole(whole(depth, layout.period), deepest)
        while True:
            part_depth = min(whole(whole(depth, parts), layout.period) * layout.period, depth)
            fitting = spec.input_items // part_depth
            yield Tiling(spec, rows, depth, min(fitting, most_rows), part_depth)
            if fitting >= most_rows or part_depth <= layout.period:
                return
            parts += whole(parts, 8)

    def cost(way: Tiling) -> float:
        """For one group of results."""
        batches, resumed = whole(rows, way.batch_rows), whole(depth, way.part_depth) - 1
        beats = batches * depth * tile_beats + 2 * resumed * rows * word_beats
        passes = max(rows, batches * max(tile_beats, spec.breadth, spec.tile_cycles))
        waits = resumed * (2 * rows * (word_beats - 1) + batches * tile_beats)
        return depth * passes + waits + _BEAT_WEIGHT * beats

    return min(candidates(), key=cost)
