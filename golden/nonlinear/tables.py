"""The table generator.

An input's magnitude is a *position*: an integer of `position_bits` bits across the function's
span. Sub-table `level` covers the lowest 2^-level of the span with 2^address_bits entries, so a
block's shared exponent and an element's flag choose the level, and the element's leading mantissa
bits are the address. The position's remaining bits interpolate:

    result = ((base + slope * remainder) >> fraction_bits) * 2^exponent

In a falling entry the remainder counts back from the entry's far end, so that no slope is
negative. With interpolation, every sub-table samples the lines of level 0 exactly. A ROM then
needs level 0 alone, and gives the same bits as loaded sub-tables.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.nonlinear.functions import FP16_MAX, SOFTMAX, Function
from blockspike.support.errors import InputError

_LOWEST_EXPONENT = -40  # far enough below FP16's least step, 2^-24

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Geometry:
    position_bits: int
    address_bits: int
    interpolate: bool

    @property
    def last_level(self) -> int:
        """The finest sub-table, which has an entry for each position that it covers."""
        return self.position_bits - self.address_bits

    @property
    def fraction_bits(self) -> int:
        return self.last_level if self.interpolate else 0


@dataclass(frozen=True)
class Tables:
    """One function's entries for inputs of one sign. Each field is shaped (level, address)."""

    exponent: Integers
    base: Integers
    slope: Integers
    falling: Integers


def result_bits(function: Function) -> int:
    """Significant bits of a table's result: FP16's, or one fewer where that is accurate enough."""
    return 10 if function is SOFTMAX else 11


def signs(function: Function) -> tuple[bool, ...]:
    """Which inputs have tables: False for positive and True for negative."""
    return (True,) if function is SOFTMAX else (False, True)


@cache
def tables(function: Function, negative: bool, geometry: Geometry) -> Tables:
    levels = range(geometry.last_level + 1)
    if geometry.interpolate:
        lines = _fit(_samples(function, negative, geometry, 0), result_bits(function))
        rows = [_subdivide(lines, level, geometry) for level in levels]
    else:
        rows = [
            _flat(_samples(function, negative, geometry, level), result_bits(function))
            for level in levels
        ]
    return Tables(*(np.stack(field) for field in zip(*rows, strict=True)))


@cache
def results(function: Function, negative: bool, geometry: Geometry) -> tuple[Integers, Integers]:
    """The integer result and its exponent, shaped (level, position); zero where out of reach."""
    entries = tables(function, negative, geometry)
    shape = (geometry.last_level + 1, 1 << geometry.position_bits)
    integers, exponents = np.zeros(shape, np.int64), np.zeros(shape, np.int64)
    for level in range(shape[0]):
        width = 1 << geometry.last_level - level
        address, remainder = np.divmod(np.arange(shape[1] >> level), width)
        remainder = np.where(entries.falling[level, address], width - 1 - remainder, remainder)
        line = entries.base[level, address] + entries.slope[level, address] * remainder
        integers[level, : len(line)] = line >> geometry.fraction_bits
        exponents[level, : len(line)] = entries.exponent[level, address]
    return integers, exponents


def _samples(function: Function, negative: bool, geometry: Geometry, level: int) -> NDArray[Any]:
    """What each position of a sub-table should give, shaped (address, remainder)."""
    step = 2.0 ** (function.span - geometry.position_bits)
    reach = function.reach(negative)
    magnitudes = np.arange(1 << geometry.position_bits - level) * step
    # The entry that holds the range's end carries on at its last slope; later ones are never read.
    inside = np.minimum(magnitudes, reach)
    wanted = _evaluate(function, negative, inside, step)
    before_end = _evaluate(function, negative, np.maximum(inside - step, 0), step)
    overshoot = np.minimum((magnitudes - inside) / step, 1 << geometry.last_level)
    return (wanted + (wanted - before_end) * overshoot).reshape(1 << geometry.address_bits, -1)


def _evaluate(function: Function, negative: bool, magnitudes: NDArray[Any], step: float) -> Any:
    if function.gated:
        magnitudes = np.maximum(magnitudes, step / 1024)
    x = -magnitudes if negative else magnitudes
    with np.errstate(all="ignore"):
        wanted = np.asarray(function.evaluate(x), np.float64)
    if wanted.shape != x.shape:
        raise InputError(f"{function.name} must return an array shaped as its input")
    if function.gated:
        wanted = wanted / x
    if not (usable := np.abs(wanted) <= FP16_MAX).all():
        tabulated = f"{function.name}(x) / x" if function.gated else f"{function.name}(x)"
        remedy = "leave out gated=True" if function.gated else "narrow its active range"
        raise InputError(
            f"{tabulated} is {wanted[~usable][0]:g} at x = {x[~usable][0]:g}, which FP16 cannot "
            f"hold; {remedy}"
        )
    return wanted


def _exponents(wanted: NDArray[Any], bits: int) -> Integers:
    """For each entry, the least exponent at which its results round to `bits` bits."""
    peaks = np.abs(wanted).max(axis=1) * (1 + 2.0**-bits)
    floor = 2.0 ** (_LOWEST_EXPONENT + bits - 1)
    return np.frexp(np.maximum(peaks, floor))[1].astype(np.int64) - bits


def _flat(wanted: NDArray[Any], bits: int) -> tuple[Integers, ...]:
    """Entries for plain lookup: the middle of each one's results."""
    middle = (wanted.min(axis=1) + wanted.max(axis=1)) / 2
    exponent = _exponents(middle[:, None], bits)
    base = np.rint(np.ldexp(middle, -exponent)).astype(np.int64)
    return exponent, base, np.zeros_like(base), np.zeros_like(base)


def _fit(wanted: NDArray[Any], bits: int) -> tuple[Integers, ...]:
    """For each entry, the line with whole coefficients whose worst error is least."""
    width = wanted.shape[1]
    exponent = _exponents(wanted, bits)
    falling = wanted[:, -1] < wanted[:, 0]
    rising = np.ldexp(np.where(falling[:, None], wanted[:, ::-1], wanted), -exponent[:, None])
    chord = np.rint((rising[:, -1] - rising[:, 0]) * width / max(width - 1, 1)).astype(np.int64)
    largest = (1 << bits) - 1
    least_error = np.full(len(wanted), np.inf)
    base, slope = np.zeros_like(chord), np.zeros_like(chord)
    for nudge in (0, -1, 1, -2, 2):
        trial = np.clip(chord + nudge, 0, 2 * largest)
        ramp = trial[:, None] * np.arange(width) // width
        gap = rising - ramp
        start = np.rint((gap.min(axis=1) + gap.max(axis=1)) / 2).astype(np.int64)
        # A line stays within `bits` bits, and on its function's side of zero.
        start = np.maximum(start, np.where(rising.min(axis=1) < 0, -largest, 0))
        start = np.minimum(start, largest - ramp[:, -1])
        error = np.abs(gap - start[:, None]).max(axis=1)
        better = error < least_error
        least_error[better], base[better], slope[better] = (
            a[better] for a in (error, start, trial)
        )
    return exponent, base * width, slope, falling.astype(np.int64)


def _subdivide(lines: tuple[Integers, ...], level: int, geometry: Geometry) -> tuple[Integers, ...]:
    parent, part = np.divmod(np.arange(1 << geometry.address_bits), 1 << level)
    exponent, base, slope, falling = (field[parent] for field in lines)
    part = np.where(falling, (1 << level) - 1 - part, part)
    return exponent, base + slope * (part << geometry.last_level - level), slope, falling
