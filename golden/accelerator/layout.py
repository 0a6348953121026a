"""How blocks lie in memory. Bit 0 is the lowest bit of the first byte.

An *item* is `chain` successive blocks of one row, each its elements and then its scale. A *tile*
is one item for each of a group's `breadth` results.

- Inputs: the rows' items at one depth follow each other, each in whole bytes.
- Packed weights: a tile's items lie end to end, bit by bit, and so do a group's tiles. A scale
  that spans several blocks stands once, after the first of them.
- Keys: a tile's items are in whole bytes, so that the chip can write one token at a time.
- Values: a tile holds a *strip* of codes, in whole bytes, for each of an item's worth of tokens.
  Strips have no scales.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.formats import Format
from blockspike.golden.nonlinear.traffic import memories
from blockspike.golden.packing import pack_rows
from blockspike.golden.tensor import BlockTensor

Octets = NDArray[np.uint8]
_BITS_AT_ONCE = 1 << 22


def whole(amount: int, unit: int) -> int:
    """How many units hold this amount."""
    return -(-amount // unit)


@dataclass(frozen=True, eq=False)
class Arrangement:
    """Where the blocks of a few rows lie in a run of bytes."""

    format: Format
    #: The first bit of each element, shaped rows x blocks x elements.
    codes: NDArray[np.int64]
    #: The first bit of each block's scale, shaped rows x blocks. Without, every scale is 1.
    scales: NDArray[np.int64] | None
    size: int

    def read(self, octets: Octets) -> tuple[NDArray[Any], NDArray[Any]]:
        """The codes and scales in each run along the last axis, whose missing end counts as 0."""
        fmt, runs = self.format, np.zeros((*octets.shape[:-1], self.size + 3), np.uint8)
        runs[..., : octets.shape[-1]] = octets
        codes = _fields(runs, self.codes, fmt.element_bits).astype(fmt.code_dtype)
        if self.scales is None:
            return codes, np.full(codes.shape[:-1], unit_scale(fmt), fmt.scale.dtype)
        return codes, _fields(runs, self.scales, fmt.scale_bits).astype(fmt.scale.dtype)

    def write(self, codes: NDArray[Any], scales: NDArray[Any]) -> Octets:
        """The inverse of `read`."""
        leading = codes.shape[: -self.codes.ndim]
        parts = [(self.codes, codes, self.format.element_bits)]
        if self.scales is not None:
            parts.append((self.scales, scales, self.format.scale_bits))
        bits = np.zeros((8 * self.size, int(np.prod(leading))), np.uint8)
        for places, values, width in parts:
            columns = np.ascontiguousarray(values.reshape(-1, places.size).T)
            for bit in range(width):
                bits[places.ravel() + bit] = columns >> bit & 1
        packed = np.packbits(np.ascontiguousarray(bits.T), axis=1, bitorder="little")
        return packed.reshape(*leading, self.size)


def _fields(runs: Octets, places: NDArray[np.int64], bits: int) -> NDArray[Any]:
    word = np.dtype("<u2" if bits <= 9 else "<u4")
    shape = (*runs.shape[:-1], runs.shape[-1] - 3)
    words = np.ndarray(shape, word, runs, strides=runs.strides)  # one beginning at every byte
    found = np.ascontiguousarray(words).take(places >> 3, axis=-1)
    found >>= (places & 7).astype(word)
    found &= (1 << bits) - 1
    return found


def unit_scale(fmt: Format) -> int:
    """The scale field that stands for 1."""
    return fmt.bias << fmt.scale.mantissa_bits


@dataclass(frozen=True, eq=False)
class Layout:
    spec: AcceleratorSpec

    @cached_property
    def blocks(self) -> Format:
        """The weights' format as the array sees it: a scale for each of its own blocks."""
        return Format.parse(self.spec.weights, block_size=self.spec.rows)

    @property
    def span(self) -> int:
        """The array's blocks that share one scale in packed weights."""
        return self.spec.weights.block_size // self.spec.rows

    @property
    def period(self) -> int:
        """Tiles of packed weights from one that holds scales to the next."""
        return whole(self.span, self.spec.chain)

    @property
    def strip(self) -> int:
        """Codes in a strip, and so the results in a group of a product with values."""
        return min(1 << self.spec.breadth.bit_length() - 1, self.spec.rows)

    @property
    def strip_bytes(self) -> int:
        return whole(self.strip * self.blocks.element_bits, 8)

    @cached_property
    def inputs(self) -> Arrangement:
        """One item."""
        return self._items(self.spec.activations, rows=1, padded=True)

    @cached_property
    def key(self) -> Arrangement:
        """One item."""
        return self._items(self.blocks, rows=1, padded=True)

    @cached_property
    def keys(self) -> Arrangement:
        """One tile."""
        return self._items(self.blocks, rows=self.spec.breadth, padded=True)

    @cached_property
    def values(self) -> Arrangement:
        """One tile."""
        tokens = np.arange(self.spec.item_values).reshape(-1, self.spec.rows) * self.strip_bytes
        codes = np.add.outer(np.arange(self.strip) * self.blocks.element_bits, 8 * tokens)
        return Arrangement(self.blocks, codes, None, self.spec.item_values * self.strip_bytes)

    @cached_property
    def strips(self) -> Arrangement:
        """One strip."""
        codes = np.arange(self.strip).reshape(1, 1, -1) * self.blocks.element_bits
        return Arrangement(self.blocks, codes, None, self.strip_bytes)

    @cached_property
    def packed(self) -> Arrangement:
        """One period of tiles."""
        first = self._items(self.blocks, self.spec.breadth, span=self.span)
        later = self._items(self.blocks, self.spec.breadth, span=0)
        starts = [8 * self.packed_bytes(tile) for tile in range(1, self.period)]
        codes = np.hstack([first.codes, *(later.codes + start for start in starts)])
        assert first.scales is not None
        scales = np.tile(first.scales, self.period)
        return Arrangement(self.blocks, codes, scales, self.packed_bytes(self.period))

    def item_bits(self, fmt: Format, span: int = 1) -> int:
        """With a scale for each `span` blocks, or none if that is 0."""
        scales = whole(self.spec.chain, span) if span else 0
        return self.spec.item_values * fmt.element_bits + scales * fmt.scale_bits

    def packed_bytes(self, tiles: int) -> int:
        """The size of a group's first tiles."""
        with_scales = whole(tiles, self.period)
        first, later = self._tile_bytes
        return with_scales * first + (tiles - with_scales) * later

    @cached_property
    def _tile_bytes(self) -> list[int]:
        bits = (self.item_bits(self.blocks, span) for span in (self.span, 0))
        return [whole(self.spec.breadth * size, 8) for size in bits]

    def _items(self, fmt: Format, rows: int, span: int = 1, padded: bool = False) -> Arrangement:
        size, codes_bits = self.item_bits(fmt, span), self.spec.rows * fmt.element_bits
        size += -size % 8 * padded
        blocks = np.arange(self.spec.chain)
        starts = blocks * codes_bits + (-(-blocks // span) * fmt.scale_bits if span else 0)
        starts = np.add.outer(np.arange(rows) * size, starts)
        codes = np.add.outer(starts, np.arange(self.spec.rows) * fmt.element_bits)
        scales = starts[:, blocks // span * span] + codes_bits if span else None
        return Arrangement(fmt, codes, scales, whole(rows * size, 8))

    def pack_weights(self, weights: BlockTensor) -> Octets:
        """A matrix in the weights' format, with one row of bytes for each group of its rows."""
        spec, (outputs, inputs) = self.spec, weights.codes.shape
        depth, groups = whole(inputs, spec.item_values), whole(outputs, spec.breadth)
        periods, blocks = whole(depth, self.period), self.period * spec.chain
        packed = np.empty((groups, self.packed_bytes(depth)), np.uint8)
        step = max(_BITS_AT_ONCE // (8 * packed.shape[1]), 1)
        for first in range(0, groups, step):
            count = min(step, groups - first)
            rows = slice(first * spec.breadth, (first + count) * spec.breadth)
            parts = (weights.codes[rows], weights.scales[rows].repeat(self.span, axis=1))
            codes, scales = (
                _padded(part, count * spec.breadth, periods * blocks * size)
                .reshape(count, spec.breadth, periods, -1)
                .swapaxes(1, 2)
                for part, size in zip(parts, (spec.rows, 1), strict=True)
            )
            runs = self.packed.write(
                codes.reshape(count, periods, *self.packed.codes.shape), scales
            )
            packed[first : first + count] = runs.reshape(count, -1)[:, : packed.shape[1]]
        return packed


def _padded(values: NDArray[Any], rows: int, columns: int) -> NDArray[Any]:
    return np.pad(values, [(0, rows - len(values)), (0, columns - values.shape[1])])


@lru_cache(maxsize=64)
def layout_of(spec: AcceleratorSpec) -> Layout:
    return Layout(spec)


def table_image(spec: AcceleratorSpec) -> Octets:
    """Loaded tables: the nonlinear unit's image, with each word in whole beats of the bus."""
    bits = sum(spec.nonlinear.entries.widths.values())
    words = pack_rows([(memories(spec.nonlinear)["table"], bits)])
    return _padded(words, len(words), table_word_bytes(spec))


def table_word_bytes(spec: AcceleratorSpec) -> int:
    """A power of two, so that a word's address is a shift."""
    bits = spec.nonlinear.word_entries * sum(spec.nonlinear.entries.widths.values())
    return max(1 << (whole(bits, 8) - 1).bit_length(), spec.bus_bytes)
