"""What a format does to values, for callers that need no codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import Format
from blockspike.golden.rounding import (
    Floats,
    check_rounding,
    in_units,
    round_magnitudes,
    scale_rows,
    shared_exponents,
)
from blockspike.golden.tensor import as_blocks, check_exponents, chunks, from_blocks


def emulate(
    values: Floats, fmt: Format, rounding: str = "nearest-even", exponent_offset: int = 0
) -> Floats:
    """`quantize(values).dequantize()` without the codes, in the float32 or float64 of `values`."""
    check_rounding(rounding)
    blocks = as_blocks(values, fmt.block_size)
    result = np.empty(blocks.shape, blocks.dtype)
    for rows in chunks(blocks):
        part = np.ascontiguousarray(blocks[rows])
        magnitudes = np.abs(part)
        exponents = shared_exponents(magnitudes, fmt, exponent_offset)
        check_exponents(part, exponents, fmt)
        rounded = round_units(in_units(magnitudes, exponents, fmt), part, fmt, rounding)
        scale_rows(rounded, exponents - fmt.unit_bias, out=result[rows])
        result[rows][exponents == fmt.nan_exponent] = np.nan
    return from_blocks(result, values.shape)


def round_units(magnitudes: Floats, signs: Floats, fmt: Format, rounding: str) -> Floats:
    """The elements for `magnitudes` in units, signed as `signs` are. Overwrites `magnitudes`."""
    rounded, steps = round_magnitudes(magnitudes, signs < 0, fmt, rounding)
    # Integer arithmetic on the floats' bits is several times quicker than ldexp and copysign.
    bits: NDArray[Any] = rounded.view(f"i{rounded.itemsize}")
    if steps is not None:
        bits += steps * bits.dtype.type(fmt.range_step << np.finfo(rounded.dtype).nmant)
    bits |= signs.view(bits.dtype) & np.iinfo(bits.dtype).min
    return rounded
