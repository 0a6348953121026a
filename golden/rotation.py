"""Hadamard rotation of blocks, in integer arithmetic that hardware can match bit for bit.

Rotating both operands of a product leaves it unchanged, and spreads an outlier over its block.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.rows import (
    Floats,
    as_blocks,
    chunks,
    copy_signs,
    narrowed,
    padded,
    row_maxima,
)


@dataclass(frozen=True)
class Rotation:
    """For each run of `size` values x, with H[i, j] = (-1)^popcount(i & j):

        E = max(floor(log2(max |x|)), lowest_exponent)
        u = 2^(E + 1 - aligned_bits)
        n = sign(x) * min(floor(|x| / u + 1/2), 2^aligned_bits - 1)
        y = (H n) * u / 2^shift

    A run that holds a NaN or an infinity becomes all NaN.
    """

    size: int
    aligned_bits: int
    lowest_exponent: int
    of_weights: bool

    @staticmethod
    def for_activations(size: int, precision: int, lowest_exponent: int) -> "Rotation":
        """As narrow as elements of `precision` bits allow, since an encoder pays for each bit.

        A lone outlier shrinks by sqrt(size), and one bit more keeps the alignment's error below
        the elements' own.
        """
        return Rotation(size, precision + size.bit_length() // 2 + 1, lowest_exponent, False)

    @staticmethod
    def for_weights(size: int) -> "Rotation":
        """As wide as float64 adds exactly, since weights are rotated ahead of time."""
        return Rotation(size, 45, -512, True)

    @property
    def stages(self) -> int:
        return self.size.bit_length() - 1

    @property
    def shift(self) -> int:
        """Both operands' shifts add up to `stages`; the weights keep any odd sqrt(2)."""
        return (self.stages + (not self.of_weights)) // 2

    def align(self, blocks: Floats) -> tuple[Floats, NDArray[np.float64]]:
        """The integers n, as floats, and each row's u, which is NaN for a row that is."""
        magnitudes = np.abs(blocks)
        peaks = row_maxima(magnitudes)
        with np.errstate(invalid="ignore"):
            powers = np.maximum(np.frexp(peaks)[1], self.lowest_exponent + 1) - self.aligned_bits
            steps = np.where(np.isfinite(peaks), np.ldexp(1.0, powers), np.nan)
            if self.aligned_bits + self.stages > 24:
                magnitudes = magnitudes.astype(np.float64, copy=False)
            # Truncating to halves first keeps the addition of one half exact.
            halves = np.floor(magnitudes * narrowed(2 / steps, magnitudes))
            halves *= 0.5
            np.ceil(halves, out=halves)
            halves.clip(0, 2.0**self.aligned_bits - 1, out=halves)
            return copy_signs(halves, blocks), steps

    def of_blocks(self, blocks: Floats) -> Floats:
        """The rotation of each row, exactly: in float64 where float32 would not hold it."""
        integers, steps = self.align(blocks)
        sums = integers @ _hadamard(self.size, integers.dtype)
        steps *= 2.0**-self.shift
        if (steps >= 2.0 ** (127 - self.aligned_bits - self.stages)).any():
            # Beyond float64 too, the largest float makes the block too large for any scale.
            with np.errstate(over="ignore"):
                return np.clip(sums * steps[:, None], -_LARGEST, _LARGEST)
        return sums * narrowed(steps, sums)

    def apply(self, values: Floats) -> Floats:
        """Rotate along the last axis, which grows to a multiple of `size`."""
        whole = padded(values, self.size)
        blocks = whole.reshape(-1, self.size)
        parts = [self.of_blocks(np.ascontiguousarray(blocks[rows])) for rows in chunks(blocks)]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts or [blocks])).reshape(
            whole.shape
        )

    def undo(self, values: Floats) -> Floats:
        """The inverse of the ideal rotation, in the type of `values`."""
        inverse = _hadamard(self.size, values.dtype) * 2.0 ** (self.shift - self.stages)
        with np.errstate(over="ignore", invalid="ignore"):
            return (as_blocks(values, self.size) @ inverse).reshape(values.shape)


_LARGEST = np.finfo(np.float64).max


@cache
def _hadamard(size: int, real: np.dtype[Any]) -> Floats:
    indices = np.arange(size)
    return np.where(np.bitwise_count(indices[:, None] & indices) & 1, -1, 1).astype(real)
