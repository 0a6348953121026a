"""Whether a tensor lies within a format's range, and the tensor scale that brings it there."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import Format
from blockspike.support.errors import InputError


def finite_peak(values: NDArray[Any], axis: int | None = None) -> Any:
    """The largest finite magnitude, as float64; 0 if there is none."""
    with np.errstate(invalid="ignore"):
        ends = [np.float64(end(values, axis, initial=0)) for end in (np.max, np.min)]
    peak = np.maximum(ends[0], -ends[1])
    if np.isfinite(peak).all():
        return peak
    return finite_peak(np.where(np.isfinite(values), values, 0), axis)


def tensor_scales(values: NDArray[Any], fmt: Format, per_row: bool = False) -> Any:
    """The FP32 scale that takes the largest value to the top of a two-level format; else 1.0."""
    if not fmt.scale.two_level:
        return 1.0
    peak = finite_peak(values, -1 if per_row and values.ndim > 1 else None)
    wanted = peak / (fmt.largest * fmt.units(np.array(fmt.scale.nan - 1)))
    info = np.finfo(np.float32)
    if np.any(wanted > info.max):
        raise _out_of_range("large", np.max(peak), fmt)
    scales = np.where(peak > 0, np.maximum(np.float32(wanted), info.tiny), 1).astype(float)
    return scales if scales.ndim else float(scales)


def check_not_too_large(blocks: NDArray[Any], scales: NDArray[Any], fmt: Format) -> None:
    """Refuse finite blocks whose scale does not fit the field."""
    if scales.max(initial=0) > fmt.scale.nan:
        raise _out_of_range("large", np.abs(blocks[scales > fmt.scale.nan]).max(), fmt)


def check_not_tiny(values: NDArray[Any], fmt: Format, exponent_offset: int = 0) -> None:
    """Refuse a tensor whose largest value, unless it is zero, lies below the least scale's range.

    A tiny block beside ordinary ones may become zero, but a whole tensor should not.
    """
    least = 2.0 ** (fmt.headroom - fmt.bias - exponent_offset)
    if fmt.scale.two_level:
        least *= float(np.finfo(np.float32).tiny)
    if 0 < (peak := finite_peak(values)) < least:
        raise _out_of_range("small", peak, fmt)


def _out_of_range(how: str, peak: float, fmt: Format) -> InputError:
    wider = fmt.exponent_bits < max(fmt.exponent_choices)
    return InputError(
        f"the {'largest value' if how == 'small' else 'value'} {peak:g} is too {how} for {fmt} "
        f"with a {fmt.exponent_bits}-bit shared exponent; "
        + ("use exponent_bits=8 (--exponent-bits 8)" if wider else "scale it")
    )
