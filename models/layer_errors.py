"""Where a format loses: the error of quantised operands, beside the error that theory predicts."""

import math
from dataclasses import dataclass

import numpy as np

from blockspike.golden.rounding import Floats, in_units
from blockspike.golden.tensor import BlockTensor, as_blocks, chunks


@dataclass
class ErrorTally:
    """Sums over every value added so far."""

    values: int = 0
    signal: float = 0.0
    noise: float = 0.0
    predicted_noise: float = 0.0
    flagged: int = 0
    saturated: int = 0

    def add(self, original: Floats, quantised: BlockTensor, rounding: str) -> None:
        fmt = quantised.format
        blocks, codes = as_blocks(original, fmt.block_size), quantised.code_blocks()
        exponents = quantised.exponents.reshape(-1)
        is_value = as_blocks(np.ones(original.shape, bool), fmt.block_size)
        # An error spread evenly over one step has this mean square, in steps squared.
        spread = 1 / 3 if rounding == "truncate" else 1 / 12
        step_squared = 4.0 ** np.array(fmt.shifts)
        self.values += original.size
        for rows in chunks(blocks):
            units = in_units(blocks[rows], exponents[rows], fmt)
            ranges = codes[rows] >> fmt.mantissa_bits & (1 << fmt.range_bits) - 1
            error = units - fmt.integers(codes[rows])
            unit_squared = 4.0 ** (exponents[rows].astype(int) - fmt.unit_bias)
            steps = step_squared[ranges] * is_value[rows]
            self.signal += float(np.vecdot(units, units) @ unit_squared)
            self.noise += float(np.vecdot(error, error) @ unit_squared)
            self.predicted_noise += spread * float(steps.sum(1) @ unit_squared)
            self.flagged += int(np.count_nonzero(ranges > fmt.hidden_bit))
            self.saturated += int(np.count_nonzero((units > fmt.largest) | (units < fmt.smallest)))

    def summary(self) -> dict[str, float | None]:
        """Ratios in dB are None where the signal or the error is zero."""
        count = max(self.values, 1)
        return {
            "sqnr_db": self._decibels(self.noise),
            "predicted_sqnr_db": self._decibels(self.predicted_noise),
            "error_variance": self.noise / count,
            "predicted_variance": self.predicted_noise / count,
            "flagged": self.flagged / count,
            "saturated": self.saturated / count,
        }

    def _decibels(self, noise: float) -> float | None:
        return 10 * math.log10(self.signal / noise) if self.signal and noise else None
