"""Matrix products of quantised operands, bit for bit as `dot` and the accelerator form them."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.floats import scaled_to_float32
from blockspike.golden.formats import Format
from blockspike.golden.rows import Floats, padded
from blockspike.golden.tensor import BlockTensor
from blockspike.support.errors import InputError

# A tile of sums and its term stay in the processor's cache, and BLAS still has enough to do.
_TILE_ROWS, _TILE_COLUMNS = 256, 256


def check_partners(activations: Format, weights: Format) -> None:
    """Refuse operands whose rotations would not cancel in their product."""
    if weights.rotation != weights.weights_for(activations).rotation or (
        activations.rotation and activations.rotation.of_weights
    ):
        raise InputError(
            "the operands' rotations do not cancel: rotate both or neither, and quantise the "
            "weights in `weights_format.weights_for(activations_format)`"
        )


def accumulate_products(sums: NDArray[np.float32], a: BlockTensor, b: BlockTensor) -> bool:
    """sums += a @ b.T, one block at a time. Returns whether any sum became infinite.

    Each block's dot product, with both scales, is exact and is rounded once to FP32. Where the
    block sizes differ, the smaller counts. Tensor scales are left to the caller.
    """
    if a.format.rotated and b.format.rotated:
        check_partners(a.format, b.format)
    size = min(a.format.block_size, b.format.block_size)
    x, y = _Operand(a, size), _Operand(b, size)
    bits = (size * x.reach * y.reach - 1).bit_length()
    may_overflow = x.peak * y.peak * size * x.depth >= 2.0**126
    # BLAS forms the terms in whichever float type holds them exactly.
    narrow = bits <= 24 and x.least * y.least >= 2.0**-149 and not may_overflow
    real = np.result_type(x.values, y.values) if narrow else np.float64
    left, right = x.values.astype(real, copy=False), y.values.astype(real, copy=False)
    may_overflow |= bool((np.abs(sums) >= 2.0**126).any())
    overflow = False
    for top in range(0, sums.shape[0], _TILE_ROWS):
        for first in range(0, sums.shape[1], _TILE_COLUMNS):
            rows, columns = slice(top, top + _TILE_ROWS), slice(first, first + _TILE_COLUMNS)
            total = sums[rows, columns].copy()
            term = np.empty_like(total)
            with np.errstate(over="ignore", invalid="ignore"):
                for k in range(x.depth):
                    np.matmul(left[rows, k], right[columns, k].T, out=term)
                    if bits > 53:
                        _redo_wide_terms(term, x, y, rows, columns, k)
                    total += term
                    overflow = overflow or (may_overflow and bool(np.isinf(total).any()))
            sums[rows, columns] = total + np.float32(0)  # the hardware has no -0
    return overflow


class _Operand:
    """A matrix's values as rows x depth x `size`, and bounds on them."""

    def __init__(self, tensor: BlockTensor, size: int) -> None:
        fmt = tensor.format
        values = padded(tensor.block_values(), size)
        if fmt.special_codes:
            values[np.isinf(values)] = np.nan
        self.depth = values.shape[1] // size
        self.values: Floats = values.reshape(len(values), self.depth, size)
        #: No element times its scale's significand exceeds this.
        self.reach = -fmt.smallest * fmt.scale.largest_significand
        #: No value has more significant bits than this.
        self.precision = fmt.significand_bits + 1 + fmt.scale.mantissa_bits
        scales = tensor.scales.reshape(-1)
        used = (scales > 0) & (scales < fmt.scale.nan)
        used[scales == 0] = tensor.code_blocks()[scales == 0].any(axis=1)
        fields = scales[used] if used.any() else np.array([fmt.bias << fmt.scale.mantissa_bits])
        #: Every value is a multiple of `least`, and none is above `peak`.
        self.least = 2.0 ** (int(fmt.scale.split(fields.min())[1]) - fmt.unit_bias)
        self.peak = float(fmt.units(fields.max())) * -fmt.smallest

    @cached_property
    def grids(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """For each run, a power of two that all its values are multiples of, and their bits."""
        sizes = np.abs(self.values)
        least = np.where(sizes > 0, sizes, np.inf).min(axis=2)
        lowest = np.frexp(np.nan_to_num(least, posinf=0))[1] - self.precision
        return lowest, np.frexp(np.nan_to_num(sizes.max(axis=2)))[1] - lowest

    def integers(self, rows: NDArray[Any], k: int) -> NDArray[Any]:
        """These rows of run `k`, as Python integers on their grids."""
        whole = np.ldexp(self.values[rows, k].astype(np.float64), -self.grids[0][rows, k, None])
        integers: NDArray[Any] = np.frompyfunc(int, 1, 1)(whole)
        return integers


def _redo_wide_terms(
    term: NDArray[np.float32], x: _Operand, y: _Operand, rows: slice, columns: slice, k: int
) -> None:
    """Replace the terms that float64 may have rounded. Real data has few blocks that wide."""
    (x_grid, x_bits), (y_grid, y_bits) = x.grids, y.grids
    room = 54 - x.values.shape[2].bit_length()
    if x_bits[rows, k].max() + y_bits[columns, k].max() <= room:
        return
    i, j = np.nonzero((np.add.outer(x_bits[rows, k], y_bits[columns, k]) > room) & ~np.isnan(term))
    (x_rows, x_at), (y_rows, y_at) = (
        np.unique(index, return_inverse=True) for index in (i + rows.start, j + columns.start)
    )
    exact = (x.integers(x_rows, k)[x_at] * y.integers(y_rows, k)[y_at]).sum(axis=1)
    term[i, j] = scaled_to_float32(exact, x_grid[x_rows, k][x_at] + y_grid[y_rows, k][y_at])
