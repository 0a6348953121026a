"""The quantiser's arithmetic, on a 2-D array of float32 or float64 with one block a row.

Each step is a whole-array pass with no branch, so that it is quick on rows that fit the cache.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import Format
from blockspike.golden.rows import Floats as Floats
from blockspike.golden.rows import copy_signs, float_bits, narrowed, row_maxima
from blockspike.support.errors import InputError

ROUNDINGS = ("nearest-even", "truncate")


def check_rounding(rounding: str) -> None:
    if rounding not in ROUNDINGS:
        raise InputError(f"unknown rounding {rounding!r}; use {' or '.join(ROUNDINGS)}")


def choose_scales(
    magnitudes: Floats,
    signs: Floats,
    fmt: Format,
    rounding: str,
    rule: str,
    offset: int = 0,
    tensor_scale: Any = 1.0,
) -> NDArray[np.int32]:
    """Each block's scale field. A finite block that is too large gets one above `scale.nan`."""
    peaks = row_maxima(magnitudes)
    if rule != "search":
        return _scales_for(peaks, fmt, rule, offset, tensor_scale)
    best, *others = (
        _scales_for(peaks, fmt, start, offset, tensor_scale)
        for start in ("nearest", "ceil", "floor")
    )
    free = (peaks != 0) & (best < fmt.scale.nan)
    others += [best + step for step in fmt.scale.neighbours()]

    def squared_errors(fields: NDArray[np.int32]) -> NDArray[np.float64]:
        exact = in_units(magnitudes, fields, fmt, tensor_scale)
        exact -= np.abs(round_units(exact.copy(), signs, fmt, rounding))
        exact *= 2.0**-fmt.magnitude_bits  # so that a wide element's square stays in range
        errors: NDArray[np.float64] = np.einsum("ij,ij->i", exact, exact, dtype=float)
        return errors * fmt.scale.values(fields) ** 2

    least = squared_errors(best)
    for fields in others:
        fields = np.where(free, fields.clip(int(fmt.scale.two_level), fmt.scale.nan - 1), best)
        errors = squared_errors(fields)
        best, least = np.where(errors < least, fields, best), np.minimum(errors, least)
    return best


def _scales_for(
    peaks: NDArray[np.float64], fmt: Format, rule: str, offset: int, tensor_scale: Any
) -> NDArray[np.int32]:
    scale = fmt.scale
    top = 2.0**fmt.magnitude_bits if rule == "floor" else float(fmt.largest)
    with np.errstate(invalid="ignore", over="ignore", under="ignore"):
        wanted = peaks / (top * 2.0 ** (-fmt.point - offset) * tensor_scale)
        fields = scale.rounded(np.clip(wanted, 1e-300, 1e300), rule)
    fields += fields >= scale.nan
    # The tensor scale leaves a two-level scale no block too large, and its field 0 is worth zero.
    np.clip(fields, int(scale.two_level), scale.nan + (-1 if scale.two_level else 1), out=fields)
    fields *= peaks != 0
    fields[~np.isfinite(peaks)] = scale.nan
    return fields


def in_units(values: Floats, scales: NDArray[Any], fmt: Format, tensor_scale: Any = 1.0) -> Floats:
    """`values` divided by their blocks' units; zeros where a unit is NaN or zero.

    The quotient rounds to the same element as the exact one: each threshold times the unit fits
    the float type, and a correctly rounded division cannot then reach or cross that threshold.
    """
    units = fmt.units(scales, tensor_scale)
    divisors = units[:, None] if fmt.scale.two_level else narrowed(units, values)
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        scaled: Floats = values / divisors
    scaled[~(units > 0)] = 0
    return scaled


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
    units.clip(real(0), limit, out=units)  # quicker than np.minimum
    steps: NDArray[Any] | None = None
    bits, info = float_bits(units), np.finfo(units.dtype)
    if fmt.hidden_bit:
        first_normal = info.maxexp - 1 + fmt.mantissa_bits
        steps = (bits >> info.nmant).clip(first_normal, 2 * info.maxexp) - first_normal
        bits -= steps << info.nmant
        if not fmt.mantissa_bits:  # with no mantissa to be even, a tie goes to the even code
            units[(units == 1.5) & (steps & 1 == 1)] = 1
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


def round_units(magnitudes: Floats, signs: Floats, fmt: Format, rounding: str) -> Floats:
    """The elements for `magnitudes` in units, signed as `signs` are. Overwrites `magnitudes`."""
    rounded, steps = round_magnitudes(magnitudes, signs < 0, fmt, rounding)
    if steps is not None:  # adding to the floats' bits is several times quicker than ldexp
        bits = float_bits(rounded)
        bits += steps * bits.dtype.type(fmt.range_step << np.finfo(rounded.dtype).nmant)
    return copy_signs(rounded, signs)


def encode_blocks(
    blocks: Floats,
    fmt: Format,
    rounding: str,
    offset: int = 0,
    *,
    scale_rule: str | None = None,
    tensor_scale: float = 1.0,
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """Codes, and scale fields as `choose_scales` gives them. Each row depends on itself alone."""
    if fmt.rotation:
        blocks = fmt.rotation.of_blocks(blocks.reshape(-1, fmt.rotation.size)).reshape(blocks.shape)
    magnitudes, rule = np.abs(blocks), fmt.scale_rule(scale_rule)
    scales = choose_scales(magnitudes, blocks, fmt, rounding, rule, offset, tensor_scale)
    units = in_units(magnitudes, scales, fmt, tensor_scale)
    return encode_units(units, blocks < 0, fmt, rounding), scales
