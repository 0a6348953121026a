"""Matrix products of quantised operands, bit for bit as `dot` and the accelerator form them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.floats import scaled_to_float32
from blockspike.golden.tensor import BlockTensor

# A tile of sums and its term stay in the processor's cache, and BLAS still has enough to do.
_TILE_ROWS, _TILE_COLUMNS = 256, 256

Terms = Callable[[int, slice, slice, NDArray[np.float32]], object]


def accumulate_products(sums: NDArray[np.float32], a: BlockTensor, b: BlockTensor) -> bool:
    """sums += a @ b.T, one block at a time. Returns whether any sum became infinite.

    Each block's dot product is exact and is rounded once to FP32; BLAS forms it wherever a float
    type holds it exactly.
    """
    write_term, may_overflow = _term_maker(a, b)
    may_overflow |= bool((np.abs(sums) >= 2.0**126).any())
    overflow = False
    for top in range(0, sums.shape[0], _TILE_ROWS):
        for left in range(0, sums.shape[1], _TILE_COLUMNS):
            rows, columns = slice(top, top + _TILE_ROWS), slice(left, left + _TILE_COLUMNS)
            total = sums[rows, columns].copy()
            term = np.empty_like(total)
            with np.errstate(over="ignore", invalid="ignore"):
                for block in range(a.exponents.shape[1]):
                    write_term(block, rows, columns, term)
                    total += term
                    overflow = overflow or (may_overflow and bool(np.isinf(total).any()))
            sums[rows, columns] = total + np.float32(0)  # the hardware has no -0
    return overflow


def _unit_powers(tensor: BlockTensor) -> tuple[int, int]:
    """The least and greatest power of two among the units of blocks that hold numbers."""
    fields = tensor.exponents.reshape(-1)
    used = (fields > 0) & (fields != tensor.format.nan_exponent)
    used[fields == 0] = tensor.code_blocks()[fields == 0].any(axis=1)
    powers = fields[used].astype(int) - tensor.format.unit_bias
    return int(powers.min(initial=0)), int(powers.max(initial=0))


def _term_maker(a: BlockTensor, b: BlockTensor) -> tuple[Terms, bool]:
    size, depth = a.format.block_size, a.exponents.shape[1]
    bits = (size * a.format.smallest * b.format.smallest).bit_length()
    lowest, highest = (x + y for x, y in zip(_unit_powers(a), _unit_powers(b), strict=True))
    may_overflow = highest + bits + depth.bit_length() >= 126

    def by_block(values: NDArray[Any], dtype: Any) -> NDArray[Any]:
        padded = np.pad(values, ((0, 0), (0, depth * size - values.shape[1])))
        return padded.reshape(len(values), depth, size).swapaxes(0, 1).astype(dtype, order="C")

    if bits > 53:
        x, y = (by_block(t.format.integers(t.codes), np.int64) for t in (a, b))
        x_power, y_power = (t.exponents.T.astype(int) - t.format.unit_bias for t in (a, b))
        x_nan, y_nan = (np.equal(t.exponents.T, t.format.nan_exponent) for t in (a, b))

        def integer_term(k: int, rows: slice, columns: slice, out: NDArray[np.float32]) -> None:
            powers = np.add.outer(x_power[k, rows], y_power[k, columns])
            out[:] = scaled_to_float32(x[k, rows] @ y[k, columns].T, powers)
            out[np.logical_or.outer(x_nan[k, rows], y_nan[k, columns])] = np.nan

        return integer_term, may_overflow

    values = [tensor.dequantize() for tensor in (a, b)]
    fits = bits <= 24 and lowest >= -149 and not may_overflow
    x, y = (by_block(v, np.result_type(*values) if fits else np.float64) for v in values)

    def float_term(k: int, rows: slice, columns: slice, out: NDArray[np.float32]) -> None:
        np.matmul(x[k, rows], y[k, columns].T, out=out)

    return float_term, may_overflow
