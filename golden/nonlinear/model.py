"""The nonlinear unit's results for whole arrays, bit for bit.

Work goes in chunks that fit the processor's cache, so memory is the input, the output and little
else. Floating-point steps here are exact, except for the one rounding to FP16.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockspike.golden.floats import FP16
from blockspike.golden.nonlinear.functions import FP16_MAX, SOFTMAX, Function
from blockspike.golden.nonlinear.spec import (
    RECIPROCAL_ADDRESS_BITS,
    RECIPROCAL_BITS,
    SUM_FRACTION_BITS,
    NonlinearSpec,
)
from blockspike.golden.nonlinear.tables import Geometry, results, signs
from blockspike.golden.tensor import from_blocks, real_array
from blockspike.support.errors import InputError

NAN, INFINITY = FP16.nan, FP16.infinity
MINUS_INFINITY = 0x8000 | INFINITY

_CHUNK_VALUES = 1 << 15

Bits = NDArray[np.uint16]


def evaluate(
    name: str, x: ArrayLike, spec: NonlinearSpec | None = None, *, clamp: bool = True
) -> NDArray[np.float16]:
    """The function called `name` of `x` rounded to FP16, with rows along the last axis.

    `clamp=False` lets values outside the active range set their block's exponent. It is there to
    measure what the clamp is worth; the hardware always clamps.
    """
    spec = spec or NonlinearSpec()
    function = spec.functions[spec.code(name)]
    values = real_array(x)
    rows = as_rows(values, function, spec)
    return from_blocks(evaluate_rows(function, rows, spec, clamp), values.shape).view(np.float16)


def padded_bits(values: NDArray[Any], lanes: int) -> Bits:
    """FP16 bits, with the last axis padded to whole beats. -inf changes no other result."""
    with np.errstate(over="ignore"):
        bits = np.atleast_1d(values).astype(np.float16, copy=False).view(np.uint16)
    if padding := -bits.shape[-1] % lanes:
        widths = [(0, 0)] * (bits.ndim - 1) + [(0, padding)]
        bits = np.pad(bits, widths, constant_values=MINUS_INFINITY)
    return bits


def as_rows(values: NDArray[Any], function: Function, spec: NonlinearSpec) -> Bits:
    """Padded FP16 bits, with one row a softmax row or an elementwise block."""
    length = np.atleast_1d(values).shape[-1]
    if function is SOFTMAX and length > spec.max_row:
        raise InputError(
            f"a row of {length} values is longer than --max-row {spec.max_row}; raise that limit"
        )
    bits = padded_bits(values, spec.lanes)
    return bits.reshape(-1, bits.shape[-1] if function is SOFTMAX and length else spec.lanes)


def evaluate_rows(function: Function, rows: Bits, spec: NonlinearSpec, clamp: bool = True) -> Bits:
    """The result for rows as `as_rows` gives them."""
    out = np.empty(rows.shape, np.uint16)
    step = max(_CHUNK_VALUES // rows.shape[1], 1)
    with np.errstate(invalid="ignore", over="ignore"):
        for start in range(0, len(rows), step):
            part = rows[start : start + step].astype(np.intp)
            if function is SOFTMAX:
                out[start : start + step] = _softmax(part, spec, clamp)
            else:
                out[start : start + step] = _elementwise(function, part, spec, clamp)
    return out


def _softmax(rows: NDArray[np.intp], spec: NonlinearSpec, clamp: bool) -> Bits:
    values = _fp16_values().take(rows)
    peaks = values.max(axis=1, keepdims=True)
    distances = np.maximum(peaks, -FP16_MAX) - values
    distances *= 2.0 ** (spec.geometry.position_bits - SOFTMAX.span)
    positions = np.fmin(distances, _farthest(SOFTMAX, spec.geometry)).astype(np.int32)
    inside = positions < 1 << spec.geometry.position_bits
    index = _table_index(positions, inside, SOFTMAX, spec, clamp)
    powers = _table_values(SOFTMAX, spec.geometry).take(index)
    powers *= inside
    terms = np.floor(powers * np.float32(1 << SUM_FRACTION_BITS))
    fraction, exponent = np.frexp(terms.sum(axis=1, dtype=np.float64, keepdims=True))
    address = (fraction * (2 << RECIPROCAL_ADDRESS_BITS)).astype(np.intp)
    reciprocal = reciprocals().take(address, mode="wrap").astype(np.float32)
    powers *= np.ldexp(reciprocal, SUM_FRACTION_BITS + 1 - RECIPROCAL_BITS - exponent)
    bits = _round_magnitudes(powers)
    bits[~(peaks[:, 0] < np.inf)] = NAN
    return bits


def least_sum(spec: NonlinearSpec) -> int:
    """The least that a row's maximum adds to the sum: it lies within the widest mantissa step."""
    step = 1 << spec.geometry.position_bits - spec.mantissa_bits(SOFTMAX)
    integers, exponents = results(SOFTMAX, True, spec.geometry)
    terms = np.ldexp(integers, exponents + SUM_FRACTION_BITS)[:, :step]
    return int(terms[integers[:, :step] > 0].min())


@cache
def reciprocals() -> NDArray[np.int64]:
    """2^RECIPROCAL_BITS over the middle of each slice of [1, 2)."""
    slices = 1 << RECIPROCAL_ADDRESS_BITS
    middles = 1 + (np.arange(slices) + 0.5) / slices
    return np.rint((1 << RECIPROCAL_BITS) / middles).astype(np.int64)


def _elementwise(
    function: Function, rows: NDArray[np.intp], spec: NonlinearSpec, clamp: bool
) -> Bits:
    positions, inside, factors = (a.take(rows) for a in _by_input(function, spec.geometry))
    values = _table_values(function, spec.geometry)
    index = _table_index(positions, inside, function, spec, clamp)
    index += (rows >= 0x8000) * np.int32(len(values) // 2)
    products = np.where(inside, values.take(index), np.float32(1)) * factors
    bits = _round_magnitudes(np.abs(products))
    bits |= (np.signbit(products) & (bits != 0)) * np.uint16(0x8000)
    bits[np.isnan(products)] = NAN
    return bits


@cache
def _by_input(function: Function, geometry: Geometry) -> tuple[NDArray[Any], ...]:
    """For each FP16 code: its position, whether it is in range, and what the result scales."""
    x = _fp16_values()
    negative = np.signbit(x)
    inside = np.abs(x) < np.where(negative, function.reach(True), function.reach(False))
    scaled = np.abs(x) * 2.0 ** (geometry.position_bits - function.span)
    below, above = (x if a == "x" else np.float16(a) for a in (function.below, function.above))
    factors = np.where(inside, x if function.gated else 1, np.where(negative, below, above))
    factors[np.isnan(x)] = np.nan
    positions = np.fmin(scaled, _farthest(function, geometry)).astype(np.int32)
    return positions, inside, factors.astype(np.float32)


def _farthest(function: Function, geometry: Geometry) -> float:
    """Where infinities stand when there is no clamp: at FP16's largest value, within an int32."""
    return min(FP16_MAX * 2.0 ** (geometry.position_bits - function.span), 2.0**30)


def align(
    positions: NDArray[np.int32], function: Function, spec: NonlinearSpec
) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Encode each row of positions as one block. Returns the new positions and their levels.

    Mantissas are truncated, as in the paper, and then stand for the middle of their step. A block
    that reaches past the span, which only happens with no clamp, has negative levels; its
    mantissas stand for the start of their step, so that zero stays zero.
    """
    bits, gap = spec.geometry.position_bits, spec.block_format.range_step
    running = positions.reshape(-1)
    while len(running) > len(positions):
        running = running[::2] | running[1::2]
    lengths = np.frexp(running)[1][:, None]
    low = positions < np.int32(1) << np.maximum(lengths - gap, 0)
    levels = (bits - lengths) + low * np.int32(gap)
    kept = spec.mantissa_bits(function) if spec.interpolate else spec.address_bits
    steps = np.int32(1) << np.maximum(np.int32(bits - kept) - levels, 0)
    return (positions & -steps) | (steps >> 1) * (levels >= 0), levels


def _table_index(
    positions: NDArray[np.int32],
    inside: NDArray[np.bool_],
    function: Function,
    spec: NonlinearSpec,
    clamp: bool,
) -> NDArray[np.int32]:
    geometry = spec.geometry
    blocks = (positions * inside if clamp else positions).reshape(-1, spec.lanes)
    index, levels = align(blocks, function, spec)
    index &= (1 << geometry.position_bits) - 1
    if not spec.interpolate:  # otherwise every level gives the results of level 0
        index += np.clip(levels, 0, geometry.last_level) << geometry.position_bits
    return index.reshape(positions.shape)


@cache
def _table_values(function: Function, geometry: Geometry) -> NDArray[np.float32]:
    """Every table result, by sign, then level, then position."""
    sides = [np.ldexp(*results(function, negative, geometry)) for negative in signs(function)]
    return np.concatenate(sides, dtype=np.float32).reshape(-1)


@cache
def _fp16_values() -> NDArray[np.float64]:
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float64)


def _round_magnitudes(magnitudes: NDArray[np.float32]) -> Bits:
    """The nearest FP16, ties away from zero. NumPy's own conversion is slower and ties to even."""
    least_normal = np.float32(2.0**-14)
    normal = (np.maximum(magnitudes, least_normal).view(np.uint32) - (113 << 23) + (1 << 12)) >> 13
    halves = (np.fmin(magnitudes, least_normal) * np.float32(1 << 25)).astype(np.int32)
    return np.minimum(normal + ((halves + 1) >> 1).view(np.uint32), INFINITY).astype(np.uint16)
