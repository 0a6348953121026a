"""Where a format loses: the error of quantised operands, beside the error that theory predicts."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import Format
from blockspike.golden.rotation import Rotation
from blockspike.golden.rows import Floats, as_blocks, chunks
from blockspike.golden.tensor import BlockTensor
from blockspike.models.settings import Emulation


@dataclass
class ErrorTally:
    """Sums over every value added so far."""

    values: int = 0
    signal: float = 0.0
    noise: float = 0.0
    predicted_noise: float = 0.0
    flagged: int = 0
    saturated: int = 0

    def add_weights(self, original: Floats, blocks: BlockTensor, rounding: str) -> None:
        units = blocks.format.units(blocks.scales.reshape(-1), blocks.tensor_scale)
        self._add(original, blocks.format, blocks.code_blocks(), units, rounding)

    def add_inputs(self, original: Floats, emulation: Emulation) -> None:
        fmt = emulation.activations
        assert fmt is not None
        self._add(original, fmt, *emulation.encode(fmt, original), emulation.rounding)

    def _add(
        self, original: Floats, fmt: Format, codes: NDArray[Any], units: Floats, rounding: str
    ) -> None:
        stored, gain = original, 1.0
        if fmt.rotation:
            stored = Rotation.for_weights(fmt.rotation.size).apply(original)
            stored *= 2.0 ** (fmt.rotation.stages // 2 - fmt.rotation.shift)
            gain = fmt.rotation.size / 4.0**fmt.rotation.shift
        blocks = as_blocks(stored, fmt.block_size)
        is_value = as_blocks(np.ones(stored.shape, bool), fmt.block_size)
        # An error spread evenly over one step has this mean square, in steps squared.
        spread = 1 / 3 if rounding == "truncate" else 1 / 12
        step_squared = 4.0 ** np.array(fmt.shifts)
        self.values += stored.size
        for rows in chunks(blocks):
            part, unit = blocks[rows].astype(float), units[rows, None]
            ranges = codes[rows] >> fmt.mantissa_bits & (1 << fmt.range_bits) - 1
            error = part - fmt.code_values[codes[rows]] * unit
            steps = step_squared[ranges] * is_value[rows] * unit**2
            beyond = (part > fmt.largest * unit) | (part < fmt.smallest * unit)
            self.signal += float(np.vdot(part, part)) / gain
            self.noise += float(np.vdot(error, error)) / gain
            self.predicted_noise += spread * float(steps.sum()) / gain
            self.flagged += int(np.count_nonzero(ranges > fmt.hidden_bit))
            self.saturated += int(np.count_nonzero(beyond))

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
