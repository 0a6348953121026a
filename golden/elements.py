"""Element types: what the bits of one value in a block stand for."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Element:
    """A sign, a range field and a mantissa, highest first.

    An element stands for the integer `significand << shift`, counted in its block's unit.
    """

    mantissa_bits: int
    #: Width of the range field: BBFP's flag, or a small float's exponent.
    range_bits: int = 0
    #: How many places each step of the range field shifts the significand.
    range_step: int = 0
    #: Ranges above 0 have an implied leading one, and range 0 is subnormal.
    hidden_bit: bool = False
    twos_complement: bool = False
    #: How many of the highest magnitudes stand for NaN or infinity, as in OCP's FP8.
    special_codes: int = 0

    @property
    def element_bits(self) -> int:
        return 1 + self.range_bits + self.mantissa_bits

    @property
    def significand_bits(self) -> int:
        return self.mantissa_bits + self.hidden_bit

    @property
    def shifts(self) -> tuple[int, ...]:
        """The significand's shift for each value of the range field."""
        ranges = range(1 << self.range_bits)
        return tuple(max(r - self.hidden_bit, 0) * self.range_step for r in ranges)

    @property
    def largest_code(self) -> int:
        return (1 << self.element_bits - 1) - 1 - self.special_codes

    @cached_property
    def largest(self) -> int:
        """The largest positive element, in units."""
        return int(self.code_values[self.largest_code])

    @property
    def smallest(self) -> int:
        """The most negative element, in units."""
        return -self.largest - self.twos_complement

    @property
    def magnitude_bits(self) -> int:
        return self.largest.bit_length()

    @property
    def code_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.element_bits <= 8 else np.uint16)

    def is_special(self, codes: NDArray[Any]) -> NDArray[np.bool_]:
        """Which codes stand for NaN or infinity."""
        return codes & (1 << self.element_bits - 1) - 1 > self.largest_code

    def integers(self, codes: NDArray[Any]) -> NDArray[Any]:
        """What each code stands for, in units, and 0 for a special code.

        The result is int64, or Python integers where that is too narrow.
        """
        return self._integers[codes]

    @cached_property
    def code_values(self) -> NDArray[np.float64]:
        """What every code stands for, in units, with NaN and infinities."""
        codes = np.arange(1 << self.element_bits)
        negative, body = np.divmod(codes, 1 << self.element_bits - 1)
        if self.twos_complement:
            return (codes - (negative << self.element_bits)).astype(float)
        ranges, mantissa = np.divmod(body, 1 << self.mantissa_bits)
        significand = mantissa + ((ranges > 0) * self.hidden_bit << self.mantissa_bits)
        values = np.ldexp((1 - 2 * negative) * significand, np.array(self.shifts)[ranges])
        special = self.is_special(codes)
        values[special] *= np.where(mantissa[special], np.nan, np.inf)
        return values

    @cached_property
    def _integers(self) -> NDArray[Any]:
        finite = np.nan_to_num(self.code_values, posinf=0, neginf=0)
        if self.magnitude_bits < 64:
            return finite.astype(np.int64)
        return np.array([int(value) for value in finite], object)
