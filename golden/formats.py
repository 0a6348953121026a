"""Block formats as data.

In every format an element is a sign, a range field and a mantissa, highest first. It stands for
the integer `significand << shift` in its block's unit, which the shared exponent sets.
"""

import re
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.support.errors import InputError

BLOCK_SIZES = (4, 8, 16, 32, 64, 128)
EXPONENT_BITS = (5, 8)
MANTISSA_BITS = range(2, 13)


@dataclass(frozen=True)
class Format:
    name: str
    mantissa_bits: int
    #: Width of the range field: BBFP's flag, or a small float's exponent.
    range_bits: int
    #: How many places each step of the range field shifts the significand.
    range_step: int
    #: The block's unit is 2^(shared exponent - point).
    point: int
    #: Ranges above 0 have an implied leading one, and range 0 is subnormal.
    hidden_bit: bool = False
    twos_complement: bool = False
    #: The widths that the shared exponent may have; the first is the default.
    exponent_choices: tuple[int, ...] = EXPONENT_BITS
    exponent_bits: int = 5
    block_size: int = 32

    @staticmethod
    def parse(
        name: "str | Format", *, exponent_bits: int | None = None, block_size: int | None = None
    ) -> "Format":
        """The format called `bbfp4_2`, `BBFP(4,2)`, `bfp6`, `mxfp4` and so on."""
        found = name if isinstance(name, Format) else _by_name(str(name))
        if exponent_bits is not None:
            if exponent_bits not in found.exponent_choices:
                allowed = " or ".join(map(str, found.exponent_choices))
                raise InputError(f"{found} takes {allowed} exponent bits, not {exponent_bits!r}")
            found = replace(found, exponent_bits=int(exponent_bits))
        if block_size is not None:
            if block_size not in BLOCK_SIZES:
                raise InputError(
                    f"a block holds 4, 8, 16, 32, 64 or 128 values, not {block_size!r}"
                )
            found = replace(found, block_size=int(block_size))
        return found

    def __str__(self) -> str:
        return self.name

    @property
    def element_bits(self) -> int:
        return 1 + self.range_bits + self.mantissa_bits

    @property
    def bits_per_value(self) -> float:
        return self.element_bits + self.exponent_bits / self.block_size

    @property
    def significand_bits(self) -> int:
        return self.mantissa_bits + self.hidden_bit

    @property
    def shifts(self) -> tuple[int, ...]:
        """The significand's shift for each value of the range field."""
        ranges = range(1 << self.range_bits)
        return tuple(max(r - self.hidden_bit, 0) * self.range_step for r in ranges)

    @property
    def magnitude_bits(self) -> int:
        return self.significand_bits + self.shifts[-1]

    @property
    def largest(self) -> int:
        """The largest positive element, in units."""
        return ((1 << self.significand_bits) - 1) << self.shifts[-1]

    @property
    def smallest(self) -> int:
        """The most negative element, in units."""
        return -self.largest - self.twos_complement

    @property
    def headroom(self) -> int:
        """How far the shared exponent lies below the block's largest exponent."""
        return self.magnitude_bits - 1 - self.point

    @property
    def bias(self) -> int:
        """The exponent field's bias, which is also the largest shared exponent."""
        return (1 << self.exponent_bits - 1) - 1

    @property
    def nan_exponent(self) -> int:
        return (1 << self.exponent_bits) - 1

    @property
    def unit_bias(self) -> int:
        """The block's unit is 2^(exponent field - unit_bias)."""
        return self.bias + self.point

    @property
    def code_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.element_bits <= 8 else np.uint16)

    def integers(self, codes: NDArray[Any]) -> NDArray[np.int64]:
        """What each code stands for, in units."""
        return _decoding(self)[codes]


@cache
def _decoding(fmt: Format) -> NDArray[np.int64]:
    codes = np.arange(1 << fmt.element_bits, dtype=np.int64)
    negative, body = np.divmod(codes, 1 << fmt.element_bits - 1)
    if fmt.twos_complement:
        return codes - (negative << fmt.element_bits)
    ranges, significand = np.divmod(body, 1 << fmt.mantissa_bits)
    if fmt.hidden_bit:
        significand += (ranges > 0) << fmt.mantissa_bits
    return (1 - 2 * negative) * (significand << np.array(fmt.shifts)[ranges])


def _check_mantissa(name: str, m: int) -> None:
    if m not in MANTISSA_BITS:
        raise InputError(f"{name}: the mantissa must have 2 to 12 bits, not {m}")


def bbfp(m: int, o: int) -> Format:
    _check_mantissa(f"BBFP({m},{o})", m)
    if not 0 <= o < m:
        raise InputError(
            f"BBFP({m},{o}): the overlap must be from 0 to {m - 1}, below the mantissa"
        )
    return Format(f"bbfp{m}_{o}", m, range_bits=1, range_step=m - o, point=m - 1)


def bfp(m: int) -> Format:
    _check_mantissa(f"BFP{m}", m)
    return Format(f"bfp{m}", m, range_bits=0, range_step=0, point=m - 1)


_E8M0: dict[str, Any] = {"exponent_choices": (8,), "exponent_bits": 8}


def _mx_float(name: str, e: int, m: int) -> Format:
    return Format(name, m, e, range_step=1, point=m + (1 << e - 1) - 2, hidden_bit=True, **_E8M0)


MX_FORMATS = {
    fmt.name: fmt
    for fmt in (
        _mx_float("mxfp4", e=2, m=1),
        _mx_float("mxfp6_e2m3", e=2, m=3),
        _mx_float("mxfp6_e3m2", e=3, m=2),
        Format("mxint8", 7, range_bits=0, range_step=0, point=6, twos_complement=True, **_E8M0),
    )
}


def _by_name(name: str) -> Format:
    text = "".join(name.lower().split())
    if match := re.fullmatch(r"bbfp(-?\d{1,4})_(-?\d{1,4})|bbfp\((-?\d{1,4}),(-?\d{1,4})\)", text):
        return bbfp(*(int(group) for group in match.groups() if group))
    if match := re.fullmatch(r"bfp(\d{1,4})", text):
        return bfp(int(match[1]))
    if text in MX_FORMATS:
        return MX_FORMATS[text]
    raise InputError(
        f"unknown format {name!r}; use bbfpM_O or BBFP(M,O) with whole numbers M and O, bfpM, "
        f"or one of {', '.join(MX_FORMATS)}"
    )
