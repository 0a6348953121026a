"""Arrays of any shape, quantised in blocks along their last axis."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockspike.golden.formats import Format
from blockspike.golden.rounding import Floats, check_rounding, encode_blocks, scale_rows
from blockspike.support.errors import InputError

_CHUNK_VALUES = 1 << 15  # a chunk's temporaries stay in the processor's cache


@dataclass(frozen=True, eq=False)
class BlockTensor:
    format: Format
    #: Element bits, shaped as the values.
    codes: NDArray[Any]
    #: Stored exponent fields, one a block: shaped as the values but for the last axis.
    exponents: NDArray[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def code_blocks(self) -> NDArray[Any]:
        """The codes with one block a row, a short last block padded with zeros."""
        return as_blocks(self.codes, self.format.block_size)

    def dequantize(self) -> Floats:
        """The exact values: float32, unless one is beyond its range and needs float64."""
        fmt = self.format
        codes, exponents = self.code_blocks(), self.exponents.reshape(-1)
        is_nan = exponents == fmt.nan_exponent
        powers = exponents.astype(np.int32) - fmt.unit_bias
        suspect = (powers + fmt.magnitude_bits >= 128) & ~is_nan
        peaks = (
            np.abs(fmt.integers(codes[suspect])) * np.exp2(powers[suspect], dtype=float)[:, None]
        )
        real = np.float64 if (peaks >= 2.0**128).any() else np.float32
        values = np.empty(codes.shape, real)
        for rows in chunks(codes):
            part = _values_of_codes(fmt, real).take(codes[rows], out=values[rows], mode="wrap")
            scale_rows(part, powers[rows], out=part)
        values[is_nan] = np.nan
        return from_blocks(values, self.shape)


def quantize(
    x: ArrayLike,
    format: str | Format = "bbfp4_2",
    *,
    rounding: str = "nearest-even",
    block_size: int | None = None,
    exponent_bits: int | None = None,
    exponent_offset: int = 0,
) -> BlockTensor:
    """Quantise `x` in blocks along its last axis, 32 values each unless told otherwise.

    `exponent_offset` moves every shared exponent: for BBFP(4,2), +1 is the paper's "max-1" and
    -1 its "max-3". A block that holds a NaN or an infinity becomes a NaN block. A finite block
    too large for the exponent field raises InputError.
    """
    fmt = Format.parse(format, exponent_bits=exponent_bits, block_size=block_size)
    check_rounding(rounding)
    values = real_array(x)
    real: Any = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    blocks = as_blocks(values, fmt.block_size)
    codes = np.empty(blocks.shape, fmt.code_dtype)
    exponents = np.empty(len(blocks), np.uint8)
    for rows in chunks(blocks):
        part: Floats = np.ascontiguousarray(blocks[rows], real)
        codes[rows], fields = encode_blocks(part, fmt, rounding, exponent_offset)
        check_exponents(part, fields, fmt)
        exponents[rows] = fields
    *leading, length = values.shape or (1,)
    per_row = -(-length // fmt.block_size)
    return BlockTensor(fmt, from_blocks(codes, values.shape), exponents.reshape(*leading, per_row))


def check_exponents(blocks: Floats, fields: NDArray[Any], fmt: Format) -> None:
    """Refuse finite blocks whose shared exponent does not fit the field."""
    if fields.max(initial=0) > fmt.nan_exponent:
        peak = np.abs(blocks[fields > fmt.nan_exponent]).max()
        remedy = "use exponent_bits=8 (--exponent-bits 8)" if fmt.exponent_bits < 8 else "scale it"
        raise InputError(
            f"the value {peak:g} is too large for {fmt} with a {fmt.exponent_bits}-bit shared "
            f"exponent; {remedy}"
        )


def real_array(x: ArrayLike) -> NDArray[Any]:
    try:
        values = np.asarray(x)
    except ValueError as error:
        raise InputError(f"the values do not form an array: {error}") from None
    if not np.can_cast(values.dtype, np.float64):
        raise InputError(f"expected real numbers of at most 64 bits, not {values.dtype}")
    return values


def as_blocks(values: NDArray[Any], block_size: int) -> NDArray[Any]:
    """One block a row; the last axis is padded with zeros to whole blocks."""
    values = np.atleast_1d(values)
    if padding := -values.shape[-1] % block_size:
        values = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, padding)])
    return values.reshape(-1, block_size)


def from_blocks(blocks: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    """The inverse of `as_blocks`."""
    *leading, length = shape or (1,)
    padded = blocks.reshape(*leading, length + -length % blocks.shape[1])
    return np.ascontiguousarray(padded[..., :length]).reshape(shape)


def chunks(blocks: NDArray[Any]) -> Iterator[slice]:
    """Runs of rows small enough to work on in the processor's cache."""
    step = _CHUNK_VALUES // blocks.shape[1]
    return (slice(start, start + step) for start in range(0, len(blocks), step))


@cache
def _values_of_codes(fmt: Format, real: type) -> Floats:
    return fmt.integers(np.arange(1 << fmt.element_bits)).astype(real)
