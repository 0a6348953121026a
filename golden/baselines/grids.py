"""Rounding to a short list of magnitudes, and the scale at which that loses least."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.rows import Floats, padded

#: The search places each value in a bin this many times finer than the reference level.
_BINS_PER_LEVEL = 512
_VALUES_AT_ONCE = 1 << 18
_PAIRS_AT_ONCE = 1 << 9


@dataclass(frozen=True)
class Grid:
    """Whole magnitudes from 0 up. Neighbours pair up, and an outlier's partner becomes zero."""

    normals: tuple[int, ...]
    outliers: tuple[int, ...] = ()

    def nearest(self, units: Floats) -> NDArray[np.float32]:
        """The nearest magnitude to each of `units`, which are magnitudes too; a tie goes up."""
        sizes = np.array([*self.normals, *self.outliers], np.float32)
        # Every midpoint is a whole number of halves, so a table of halves decides exactly.
        table = sizes[np.searchsorted(sizes[1:] + sizes[:-1], range(2 * int(sizes[-1])), "right")]
        halves = np.fmin(2 * units, len(table) - 1).astype(np.intp)
        return table.take(halves)

    def kept(self, first: Floats, second: Floats) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Which of each pair of rounded magnitudes survive. Of two outliers, the first does."""
        first_wins, second_is_large = first > self.normals[-1], second > self.normals[-1]
        return first_wins | ~second_is_large, ~first_wins

    def round(self, units: Floats) -> Floats:
        """Signed values in units to the grid, in pairs along the last axis. NaN stays NaN."""
        sizes = self.nearest(np.abs(padded(units, 2)))
        if self.outliers:
            first, second = sizes[..., 0::2], sizes[..., 1::2]
            keep_first, keep_second = self.kept(first, second)
            first *= keep_first
            second *= keep_second
        return np.where(
            np.isfinite(units), np.copysign(sizes[..., : units.shape[-1]], units), np.nan
        )

    def gains(self, rows: Floats, levels: Floats, ratios: Floats) -> NDArray[np.float64]:
        """How far each row's squared error lies below that of zeros, for each of `ratios`.

        A ratio puts the largest normal value at that multiple of the row's level. Errors are
        exact, but a value within 1/1024 of a level of a midpoint may be rounded the other way.
        """
        steps = ratios / self.normals[-1]
        top = int((self.outliers or self.normals)[-1] * steps.max() * _BINS_PER_LEVEL) + 1
        sizes = self.nearest((np.arange(top + 1)[:, None] + 0.5) / _BINS_PER_LEVEL / steps)
        rounded = (sizes * steps).astype(np.float32)
        # Values in the bins below this are outliers at no ratio, and a histogram stands for them.
        usual = int((sizes <= self.normals[-1]).all(axis=1).sum())
        gains = np.zeros((len(rows), len(ratios)))
        stride = max(_VALUES_AT_ONCE // max(rows.shape[1], usual), 1)
        for start in range(0, len(rows), stride):
            span = slice(start, start + stride)
            z = padded(np.abs(rows[span]) / levels[span, None], 2)
            bins = np.minimum(z * _BINS_PER_LEVEL, top).astype(np.intp)
            row, pair = np.nonzero(np.maximum(bins[:, 0::2], bins[:, 1::2]) >= usual)
            for first in range(0, len(row), _PAIRS_AT_ONCE):
                i, j = (index[first : first + _PAIRS_AT_ONCE] for index in (row, 2 * pair))
                keep = self.kept(sizes[bins[i, j]], sizes[bins[i, j + 1]])
                both: Any = 0
                for side in (0, 1):
                    q = rounded[bins[i, j + side]] * keep[side]
                    both = both + q * (2 * z[i, j + side, None] - q)
                owners, starts = np.unique(i, return_index=True)
                gains[start + owners] += np.add.reduceat(both, starts, dtype=float)
            bins[row, 2 * pair] = bins[row, 2 * pair + 1] = usual
            bins += np.arange(len(z))[:, None] * (usual + 1)
            counts, sums = (
                np.bincount(bins.ravel(), weights, len(z) * (usual + 1)).reshape(len(z), -1)
                for weights in (None, z.ravel())
            )
            q = rounded[:usual].astype(float)
            gains[span] += sums[:, :-1] @ (2 * q) - counts[:, :-1].astype(float) @ (q * q)
        return gains * np.square(levels, dtype=float)[:, None]
