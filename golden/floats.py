"""The IEEE float types that units take and give, and FP32 accumulation."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class FloatType:
    exponent_bits: int
    fraction_bits: int

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def infinity(self) -> int:
        return (1 << self.exponent_bits) - 1 << self.fraction_bits

    @property
    def nan(self) -> int:
        """The one NaN that units write."""
        return self.infinity | 1 << self.fraction_bits - 1

    def values(self, patterns: NDArray[Any]) -> NDArray[np.float32]:
        if self.exponent_bits == 5:
            return patterns.astype(np.uint16).view(np.float16).astype(np.float32)
        return (patterns.astype(np.uint32) << 32 - self.bits).view(np.float32)


FLOAT_TYPES = {"fp16": FloatType(5, 10), "bf16": FloatType(8, 7), "fp32": FloatType(8, 23)}
FP16, FP32 = FLOAT_TYPES["fp16"], FLOAT_TYPES["fp32"]


def float32_patterns(values: NDArray[np.float32]) -> NDArray[np.uint32]:
    return np.where(np.isnan(values), np.uint32(FP32.nan), values.view(np.uint32))


def scaled_to_float32(integers: NDArray[Any], powers: NDArray[Any]) -> NDArray[np.float32]:
    """integers * 2^powers, rounded once to nearest-even. They are int64 or Python integers."""
    magnitudes = np.abs(integers)
    if integers.dtype == object:
        spare = np.maximum(np.frompyfunc(int.bit_length, 1, 1)(magnitudes) - 53, 0)
        kept = magnitudes >> spare
        magnitudes = (kept | (kept << spare != magnitudes)).astype(np.int64)
        integers, powers = np.sign(integers).astype(np.int64), powers + spare.astype(np.int64)
    # float64 must hold the integer exactly, so its lowest bits are folded into one sticky bit.
    folded = (magnitudes >> 11 | (magnitudes & 0x7FF != 0)) << 11
    exact = np.where(magnitudes >> 53, folded, magnitudes) * np.sign(integers)
    with np.errstate(over="ignore"):
        return np.ldexp(exact.astype(np.float64), powers.astype(np.int32)).astype(np.float32)


def cancels_to_each_bit(operands: NDArray[np.float32], sums: NDArray[np.float32]) -> bool:
    """Whether some sum lies 1 octave below its operand, some 2, and so on for every shift."""
    live = np.isfinite(operands) & np.isfinite(sums) & (sums != 0)
    lost = np.frexp(operands[live])[1] - np.frexp(sums[live])[1]
    return set(range(1, FP32.fraction_bits + 1)) <= set(lost.tolist())


def accumulate_runs(terms: NDArray[np.float32], last: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """Add each run of terms in order, from +0. `overflow` marks runs whose sum became infinite."""
    runs = np.split(terms, np.flatnonzero(last) + 1)[:-1]
    with np.errstate(over="ignore", invalid="ignore"):
        partial_sums = [np.add.accumulate(run) + np.float32(0) for run in runs]
    return {
        "y": float32_patterns(np.array([sums[-1] for sums in partial_sums], np.float32)),
        "overflow": np.array([np.isinf(sums).any() for sums in partial_sums], np.uint8),
    }
