"""Arrays as rows of one block each, and quick whole-array passes over such rows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]

_CHUNK_VALUES = 1 << 16  # a chunk's temporaries stay in the processor's cache


def padded(values: NDArray[Any], multiple: int) -> NDArray[Any]:
    """`values` with zeros added until the last axis is a multiple of this."""
    values = np.atleast_1d(values)
    if padding := -values.shape[-1] % multiple:
        values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, padding)])
    return values


def as_blocks(values: NDArray[Any], block_size: int) -> NDArray[Any]:
    """One block a row; the last axis is padded with zeros to whole blocks."""
    return padded(values, block_size).reshape(-1, block_size)


def from_blocks(blocks: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """The inverse of `as_blocks`."""
    *leading, length = shape or (1,)
    whole = blocks.reshape(*leading, length + -length % blocks.shape[1])
    return np.ascontiguousarray(whole[..., :length]).reshape(shape)


def chunks(blocks: NDArray[Any], values: int = _CHUNK_VALUES) -> Iterator[slice]:
    """Runs of rows small enough to work on in the processor's cache."""
    step = max(values // math.prod(blocks.shape[1:]), 1)
    return (slice(start, start + step) for start in range(0, len(blocks), step))


def float_bits(values: Floats) -> NDArray[Any]:
    return values.view(f"i{values.itemsize}")


def row_maxima(magnitudes: Floats) -> NDArray[np.float64]:
    """Each row's largest magnitude, or NaN if it has one."""
    # NumPy reduces short rows several times slower than runs of a flat array of integers, and
    # bit order puts NaN above everything.
    bits = float_bits(magnitudes).reshape(-1)
    peaks = np.maximum.reduceat(bits, np.arange(0, len(bits), magnitudes.shape[1]))
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return peaks.view(magnitudes.dtype).astype(np.float64)


def copy_signs(magnitudes: Floats, signs: Floats) -> Floats:
    """np.copysign in place, and several times quicker."""
    bits = float_bits(magnitudes)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        bits |= float_bits(signs.astype(magnitudes.dtype, copy=False)) & np.iinfo(bits.dtype).min
    return magnitudes


def narrowed(factors: NDArray[np.float64], like: Floats) -> Floats:
    """A factor for each row of `like`, as a column: in its type if that holds them exactly."""
    with np.errstate(over="ignore"):
        narrow = factors.astype(like.dtype)
    return (factors if ((narrow < factors) | (narrow > factors)).any() else narrow)[:, None]
