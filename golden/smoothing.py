"""Moving a layer's loud input channels into its weights, by powers of two.

A few channels that are always large would set the exponent of their block of activations, and
coarsen all the rest. The host shifts them down instead, and their weights are shifted up.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.rounding import Floats
from blockspike.golden.tensor import BlockTensor

#: For each input channel, the power of two that it is divided by.
Shifts = NDArray[np.int8]


def shifted(values: NDArray[Any], shifts: Shifts | None, direction: int) -> Floats:
    """`values` times 2^(direction * shifts) along the last axis."""
    return values if shifts is None else values * np.ldexp(np.float32(1), direction * shifts)


@dataclass(frozen=True, eq=False)
class SmoothedWeights(BlockTensor):
    """Blocks of `weights * 2^input_shifts`, for inputs that are divided by as much."""

    input_shifts: Shifts

    def dequantize(self) -> Floats:
        """The weights for unshifted inputs."""
        return shifted(super().dequantize(), self.input_shifts, -1)


def with_shifts(blocks: BlockTensor, shifts: Shifts | None) -> BlockTensor:
    return blocks if shifts is None else SmoothedWeights(**vars(blocks), input_shifts=shifts)


def input_shifts(weights: object) -> Shifts | None:
    return weights.input_shifts if isinstance(weights, SmoothedWeights) else None
