"""The quantiser's arithmetic, on a 2-D array of float32 or float64 with one block a row.

Each step is a whole-array pass with no branch, so that it is quick on rows that fit the cache.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import Format
from blockspike.support.errors import InputError

ROUNDINGS = ("nearest-even", "truncate")

Floats = NDArray[np.floating[Any]]


def check_rounding(rounding: str) -> None:
    if rounding not in ROUNDINGS:
        raise InputError(f"unknown rounding {rounding!r}; use {' or '.join(ROUNDINGS)}")


def _bits(values: Floats) -> NDArray[Any]:
    return values.view(f"i{values.itemsize}")


def _row_maxima(magnitudes: Floats) -> Floats:
    # NumPy reduces short rows slowly. A sliding maximum over the flat bits is several times
    # quicker, and bit order puts NaN above everything.
    width = magnitudes.shape[1]
    running = _bits(magnitudes).reshape(-1)
    reach = width // 2
    while reach:
        running = np.maximum(running[:-reach], running[reach:])
        reach //= 2
    return running[::width].copy().view(magnitudes.dtype)


def shared_exponents(magnitudes: Floats, fmt: Format, offset: int = 0) -> NDArray[np.int32]:
    """Each block's exponent field. A finite block that is too large gets more than all ones."""
    peaks = _row_maxima(magnitudes)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        fields = np.frexp(peaks)[1] + np.int32(fmt.bias - 1 - fmt.headroom + offset)
    fields = np.maximum(fields, 0) * (peaks != 0)
    fields += fields >= fmt.nan_exponent
    fields[~np.isfinite(peaks)] = fmt.nan_exponent
    return fields


def in_units(values: Floats, exponents: NDArray[Any], fmt: Format) -> Floats:
    """`values` divided by their blocks' units; zeros in a NaN block."""
    scaled = scale_rows(values, fmt.unit_bias - exponents.astype(np.int32))
    scaled[exponents >= fmt.nan_exponent] = 0
    return scaled


def scale_rows(values: Floats, powers: NDArray[Any], out: Floats | None = None) -> Floats:
    """Each row times 2^power, also where that factor is too large for the type."""
    one = values.dtype.type(1)
    first = np.minimum(powers, np.finfo(values.dtype).maxexp - 1)
    with np.errstate(over="ignore", invalid="ignore"):
        out = np.multiply(values, np.ldexp(one, first)[:, None], out=out)
        if (first != powers).any():
            out *= np.ldexp(one, powers - first)[:, None]
    return out


def round_magnitudes(
    units: Floats, negative: NDArray[np.bool_], fmt: Format, rounding: str
) -> tuple[Floats, NDArray[Any] | None]:
    """Saturate and round magnitudes given in units, overwriting them.

    Returns significands and how many range steps each is shifted by (None if the format has no
    ranges). A small float's significand may reach the next power of two, which carries into the
    range field of its code.
    """
    real = units.dtype.type
    limit = negative + real(fmt.largest) if fmt.twos_complement else real(fmt.largest)
    np.minimum(units, limit, out=units)
    steps: NDArray[Any] | None = None
    bits, info = _bits(units), np.finfo(units.dtype)
    if fmt.hidden_bit:
        first_normal = info.maxexp - 1 + fmt.mantissa_bits
        steps = np.maximum(bits >> info.nmant, first_normal) - first_normal
        bits -= steps << info.nmant
    elif fmt.range_bits:
        steps = units >= (1 << fmt.mantissa_bits) - (0 if rounding == "truncate" else 0.5)
        bits -= steps * bits.dtype.type(fmt.range_step << info.nmant)
    (np.floor if rounding == "truncate" else np.rint)(units, out=units)
    return units, steps


def encode_units(units: Floats, negative: NDArray[np.bool_], fmt: Format, rounding: str) -> Any:
    """The code of each magnitude given in units."""
    significands, steps = round_magnitudes(units, negative, fmt, rounding)
    code = fmt.code_dtype.type
    codes = significands.astype(np.int32).astype(code)
    if steps is not None:
        codes += steps.astype(code) * code(1 << fmt.mantissa_bits)
    if fmt.twos_complement:
        return codes - negative * codes * code(2)
    return codes + (negative & (codes != 0)) * code(1 << fmt.element_bits - 1)


def encode_blocks(
    blocks: Floats, fmt: Format, rounding: str, offset: int = 0
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Codes and exponent fields, the latter as `shared_exponents` gives them."""
    magnitudes = np.abs(blocks)
    exponents = shared_exponents(magnitudes, fmt, offset)
    return encode_units(in_units(magnitudes, exponents, fmt), blocks < 0, fmt, rounding), exponents
