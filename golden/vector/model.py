"""The vector unit's results for whole arrays, bit for bit. Rows lie along the last axis."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.floats import FP32
from blockspike.golden.vector.spec import REDUCTIONS, Operation, VectorSpec

Singles = NDArray[np.float32]

#: The bits after a sum's leading one that address the table of reciprocal square roots.
ROOT_ADDRESS_BITS = 8
ROOT_FRACTION_BITS = 11
_LEAST_NORMAL = 2.0**-126


def evaluate(
    spec: VectorSpec, operation: Operation, x: Singles, y: Any, scalar: float
) -> tuple[Singles, NDArray[np.bool_]]:
    """The results for rows that fill whole beats, and which beats overflowed.

    `y` broadcasts to the shape of `x`. The operation's reduction, if any, is over the same row.
    """
    total = None
    if operation in REDUCTIONS:
        total = reduce_rows(spec, REDUCTIONS[operation], x, scalar)
    results = apply(spec, operation, x, y, scalar, total)
    overflow: Any = ~by_beat(spec, np.isfinite(results)).all(axis=-1)
    if overflow.any():
        given = np.isfinite(x) & np.isfinite(y)
        if total is not None:
            given &= np.isfinite(x).all(axis=-1, keepdims=True)
        overflow &= by_beat(spec, given).all(axis=-1)
    return results, overflow


def by_beat(spec: VectorSpec, values: NDArray[Any]) -> NDArray[Any]:
    return values.reshape(*values.shape[:-1], -1, spec.lanes)


@np.errstate(over="ignore", invalid="ignore")
def apply(
    spec: VectorSpec, operation: Operation, x: Singles, y: Any, scalar: float, total: Any
) -> Singles:
    """One pass that gives results. `total` is that of the latest reduction."""
    if operation in (Operation.ADD, Operation.CENTRE):
        results = x + (np.asarray(y, np.float32) if operation == Operation.ADD else -total)
    elif operation == Operation.ROTATE:
        x, y = (_factor(spec, v) for v in (x, np.broadcast_to(y, x.shape)))
        first, second, cosine, sine = x[..., ::2], x[..., 1::2], y[..., ::2], y[..., 1::2]
        results = np.empty(x.shape, np.float32)
        results[..., ::2] = times(spec, first, cosine) - times(spec, second, sine)
        results[..., 1::2] = times(spec, second, cosine) + times(spec, first, sine)
    else:
        gain = _inverse_root(total) if operation == Operation.NORMALISE else _factor(spec, scalar)
        results = times(spec, times(spec, _factor(spec, x), gain), _factor(spec, y))
    results += np.float32(0)  # the hardware has no -0
    return results


@np.errstate(over="ignore", invalid="ignore")
def reduce_rows(spec: VectorSpec, operation: Operation, x: Singles, scalar: float) -> Singles:
    """Each lane sums its even and its odd beats apart, in order; a tree then joins them all."""
    x, given = _factor(spec, x), _factor(spec, scalar)
    terms = times(spec, x, x if operation == Operation.SQUARES else given)
    if operation == Operation.SQUARES:
        terms[..., :1] += given
    sums = np.zeros((*x.shape[:-1], 2 * spec.lanes), np.float32)
    for start in range(0, x.shape[-1], 2 * spec.lanes):
        part = terms[..., start : start + 2 * spec.lanes]
        sums[..., : part.shape[-1]] += part
    sums = sums[..., : spec.lanes] + sums[..., spec.lanes :]
    while sums.shape[-1] > 1:
        sums = sums[..., ::2] + sums[..., 1::2]
    return sums


def _factor(spec: VectorSpec, values: Any) -> Singles:
    singles = np.array(values, np.float32, ndmin=1)
    return _narrowed(spec, singles, np.abs(singles))


def times(spec: VectorSpec, a: Singles, b: Singles) -> Singles:
    exact = a * b if 2 * spec.precision <= 24 else a.astype(np.float64) * b
    return _narrowed(spec, exact.astype(np.float32, copy=False), np.abs(exact))


def _narrowed(spec: VectorSpec, values: Singles, sizes: NDArray[Any]) -> Singles:
    """Round `values` in place to factors: zero below FP32's normal range, and NaN above it."""
    if dropped := FP32.fraction_bits - spec.factor.fraction_bits:
        bits = values.view(np.uint32)
        bits += (bits >> dropped & 1) + ((1 << dropped - 1) - 1)
        bits &= ~np.uint32((1 << dropped) - 1)
    values *= sizes >= _LEAST_NORMAL
    if not sizes.max(initial=0) < 2.0**127:
        values[~(np.isfinite(values) & np.isfinite(sizes))] = np.nan
    return values


@cache
def root_table() -> NDArray[np.uint32]:
    """The fraction of 2 / sqrt(u), for the middle of each step of u from 2 to 4, then 1 to 2."""
    middles = 1 + (np.arange(1 << ROOT_ADDRESS_BITS) + 0.5) / (1 << ROOT_ADDRESS_BITS)
    roots = 2 / np.sqrt(np.concatenate([2 * middles, middles]))
    return np.rint((roots - 1) * (1 << ROOT_FRACTION_BITS)).astype(np.uint32)


def _inverse_root(total: Singles) -> Singles:
    """Within 2^-9.6. A total of zero gives a large number, so that a row of zeros stays zeros."""
    bits = total.view(np.uint32)
    field = bits >> FP32.fraction_bits & 0xFF
    address = bits >> FP32.fraction_bits - ROOT_ADDRESS_BITS & (2 << ROOT_ADDRESS_BITS) - 1
    fraction = root_table()[address] << FP32.fraction_bits - ROOT_FRACTION_BITS
    roots = (190 - (field + 1 >> 1) << FP32.fraction_bits | fraction).view(np.float32)
    return np.where(np.isfinite(total), roots, np.float32(np.nan))
