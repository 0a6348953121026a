"""Scale types: the unsigned float that a block's elements share, and all of its arithmetic."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

EXPONENT_BITS = (5, 8)
#: The rules that need only a block's maximum, and so suit an encoder in hardware.
ENCODER_RULES = ("floor", "ceil", "nearest")
SCALE_RULES = (*ENCODER_RULES, "search")


@dataclass(frozen=True, kw_only=True)
class Scale:
    """An exponent field above `mantissa_bits` bits k, worth 2^(exponent - bias) (1 + k / 2^bits).

    The all-ones exponent marks a NaN block.
    """

    exponent_bits: int = 5
    mantissa_bits: int = 0
    #: The widths that the exponent may have; the first is the default.
    exponent_choices: tuple[int, ...] = EXPONENT_BITS
    #: An FP8 value, as NVFP4's is: it has a sign bit that is always 0, exponent 0 is subnormal,
    #: only all ones is NaN, and it counts in multiples of an FP32 scale for the whole tensor.
    two_level: bool = False

    @property
    def bits(self) -> int:
        return self.two_level + self.exponent_bits + self.mantissa_bits

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.min_scalar_type((1 << self.bits) - 1)

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - 1

    @property
    def nan(self) -> int:
        """The field that marks a NaN block. Every higher one does too."""
        return (1 << self.exponent_bits + self.mantissa_bits) - (
            1 if self.two_level else 1 << self.mantissa_bits
        )

    @property
    def largest_significand(self) -> int:
        return (2 << self.mantissa_bits) - 1

    @property
    def default_rule(self) -> str:
        return "nearest" if self.two_level else "ceil" if self.mantissa_bits else "floor"

    def split(self, fields: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Integers (s, e) such that each scale is s * 2^(e - bias - mantissa_bits)."""
        whole = np.asarray(fields, np.int64)
        exponents = np.maximum(whole >> self.mantissa_bits, int(self.two_level))
        return whole - (exponents - 1 << self.mantissa_bits), exponents

    def values(self, fields: NDArray[Any]) -> NDArray[np.float64]:
        """What each field stands for, NaN included."""
        return self._values.take(fields, mode="clip")

    @cached_property
    def _values(self) -> NDArray[np.float64]:
        significands, exponents = self.split(np.arange(self.nan))
        return np.append(np.ldexp(significands, exponents - self.bias - self.mantissa_bits), np.nan)

    def rounded(self, wanted: NDArray[np.float64], rule: str) -> NDArray[np.int32]:
        """The field of the scale just above (`floor`), not below (`ceil`) or nearest each value.

        The values are positive and finite. Fields are not yet limited to those that exist.
        """
        powers = np.frexp(wanted)[1] - 1
        if self.two_level:
            np.maximum(powers, 1 - self.bias, out=powers)
        significands = np.ldexp(wanted, self.mantissa_bits - powers)
        whole = {"floor": np.floor, "ceil": np.ceil, "nearest": np.rint}[rule](significands)
        fields: NDArray[np.int32] = whole.astype(np.int32)
        fields += (powers << self.mantissa_bits) + (
            (self.bias - 1 << self.mantissa_bits) + (rule == "floor")
        )
        return fields

    def neighbours(self) -> list[int]:
        """The steps from a field that `search` tries: up to half an octave each way."""
        stride = 1 << max(self.mantissa_bits - 3, 0)
        reach = max(1 << self.mantissa_bits >> 1, 1)
        return [sign * step for step in range(stride, reach + 1, stride) for sign in (1, -1)]


E8M0 = Scale(exponent_bits=8, exponent_choices=(8,))
E4M3 = Scale(exponent_bits=4, mantissa_bits=3, exponent_choices=(4,), two_level=True)
