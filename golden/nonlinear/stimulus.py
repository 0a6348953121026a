"""Seeded rows for the nonlinear unit's bench, and the corner cases that they must reach."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.nonlinear.functions import FP16_MAX, SOFTMAX, Function
from blockspike.golden.nonlinear.model import NAN, padded_bits
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.nonlinear.traffic import (
    has_wrong_maximum,
    is_too_long,
    model,
    row_beats,
    rows_of,
)
from blockspike.golden.traffic import Beats, Traffic, beat_count, join_beats

_LEAST_SUBNORMAL = 2.0**-24
_RANDOM_VALUES = 384  # for each function, beyond its corner cases
_LONGEST_ROW_BEATS = 600  # a limit beyond this is too slow to reach under cocotb

Rng = np.random.Generator


def stimulus(spec: NonlinearSpec, rng: Rng) -> Traffic:
    rows = [
        _beats(spec, function, values)
        for function in spec.functions
        for values in (
            _softmax_rows(spec, rng) if function is SOFTMAX else _blocks(spec, function, rng)
        )
    ]
    if spec.has_softmax:
        rows += _refused_softmax_rows(spec, rng)
    if _has_unused_code(spec):
        unused = _beats(spec, spec.functions[-1], np.ones(2 * spec.lanes))
        rows.append(unused | {"function": np.full(2, len(spec.functions))})
    for row in rows:  # only a row's first beat says what it is
        for field, limit in (("function", len(spec.functions)), ("maximum", 1 << 16)):
            if field in row:
                row[field][1:] = rng.integers(limit, size=beat_count(row) - 1)
    first = spec.functions[0]
    shortest = _beats(spec, first, [0 if first.reach(negative=False) else -_LEAST_SUBNORMAL])
    return {"i": join_beats([shortest, *(rows[k] for k in rng.permutation(len(rows))), shortest])}


def _beats(spec: NonlinearSpec, function: Function, values: Any) -> Beats:
    return row_beats(function, padded_bits(np.array(values), spec.lanes)[None], spec)


def _has_unused_code(spec: NonlinearSpec) -> bool:
    return len(spec.functions).bit_count() > 1


def _any_finite(rng: Rng, count: int) -> NDArray[np.float64]:
    codes = rng.integers(0x7C00, size=count) | rng.integers(2, size=count) << 15
    return codes.astype(np.uint16).view(np.float16).astype(np.float64)


def _softmax_rows(spec: NonlinearSpec, rng: Rng) -> Iterator[Any]:
    lanes, inf = spec.lanes, np.inf
    tail = rng.normal(size=lanes + 1)
    rows: list[Any] = [
        [-inf] * (lanes + 1),
        [-inf] * lanes + [*tail],
        [np.nan, *tail],
        [*tail, -np.nan],
        [*tail, inf],
        [-0.0, 0.0, -0.0],
        [-FP16_MAX] * 3,
        [FP16_MAX, -FP16_MAX, FP16_MAX - 32, 0],
        [0, -16, -15.99, -12, -10, -9.7],
        # Bits far below a position's last still decide where the difference falls.
        [16, _LEAST_SUBNORMAL, 0, -_LEAST_SUBNORMAL],
        [_LEAST_SUBNORMAL, -1, -(2.0**-9) + 2 * _LEAST_SUBNORMAL, -16],
        *([peak, peak - 2.0**gap, peak - 8] for peak in (9e3, -70) for gap in range(4, 16, 2)),
        *(np.full(lanes << doubling, 3.0) for doubling in range(3)),
        *(5 * np.eye(2 * lanes)[rng.permutation(2 * lanes)[:8]]),
    ]
    for _ in range(max(_RANDOM_VALUES // lanes // 2, 16)):
        length = int(rng.integers(1, 4 * lanes))
        row = rng.normal(rng.choice([0, 0, -30, 200]), 2.0 ** rng.integers(-5, 4), length)
        row[rng.random(length) < 0.1] = rng.choice([-inf, -FP16_MAX])
        rows += [row] if rng.random() < 0.8 else [row, _any_finite(rng, length)]
    for top, side in product((4, 3), (0, 1)):
        # Distances just either side of the flag's threshold, in the block of a far value.
        threshold = 2.0 ** (top - spec.block_format.range_step + side)
        for _ in range(3):
            close = threshold * rng.uniform(0.5, 1, lanes)
            rows.append(-np.array([0, *close[1:], 0.6 * 2**top, *close[1:]]))
    yield from (row[: spec.max_row] for row in rows)
    if spec.row_beats <= _LONGEST_ROW_BEATS:
        # Flat but for a few values, so that the sum is near its largest.
        yield np.where(rng.random(spec.max_row) < 0.02, rng.normal(-4, 1, spec.max_row), 0)


def _refused_softmax_rows(spec: NonlinearSpec, rng: Rng) -> Iterator[Beats]:
    if spec.row_beats <= _LONGEST_ROW_BEATS:
        extras = (1, 3 * spec.lanes) if spec.row_beats < 32 else (2 * spec.lanes,)
        yield from (_beats(spec, SOFTMAX, rng.normal(size=spec.max_row + n)) for n in extras)
    if spec.given_maximum:
        for error in (-1, 1):
            row = _beats(spec, SOFTMAX, rng.uniform(1, 2, min(spec.max_row, 2 * spec.lanes)))
            yield row | {"maximum": row["maximum"].astype(np.int64) + error}
        row = _beats(spec, SOFTMAX, [0.0])
        yield row | {"maximum": row["maximum"] | 0x8000}  # either zero will do


def _blocks(spec: NonlinearSpec, function: Function, rng: Rng) -> Iterator[Any]:
    ends = np.array(function.active, np.float16)
    tiny = np.array([0.0, _LEAST_SUBNORMAL, 3 * _LEAST_SUBNORMAL, 2.0**-14, 2.0**-13])
    yield [np.nan, 1, np.inf, -np.inf, -np.nan, FP16_MAX, -FP16_MAX, *tiny, *-tiny]
    yield [*ends, *np.nextafter(ends, np.float16(0)), *np.nextafter(ends, ends * 2)]
    yield _any_finite(rng, 4 * spec.lanes)
    levels = spec.geometry.last_level + 2
    for block in range(max(_RANDOM_VALUES // spec.lanes, 2 * levels)):
        top = function.span - (block // 2 % levels if block % 2 else 0)
        powers = top - rng.integers(8, size=spec.lanes) * rng.integers(2, size=spec.lanes)
        yield np.ldexp(rng.uniform(-1, 1, spec.lanes), powers)


def corners(spec: NonlinearSpec, inputs: Traffic) -> dict[str, Any]:
    beats = inputs["i"]
    outputs = model(spec, inputs)["o"]["values"]
    rows = list(rows_of(spec, beats))
    magnitudes = outputs & 0x7FFF
    reached: dict[str, Any] = {"a NaN result": (outputs == NAN).any()}
    for function in spec.elementwise:
        x = np.concatenate([row for _, f, row in rows if f is function]).view(np.float16)
        low, high = function.active
        reached[f"{function.name} at both ends of its range"] = np.isin(
            np.array([low, high], np.float16), x
        ).all()
        reached[f"{function.name} of NaN and both infinities"] = (
            np.isnan(x).any() and np.isin([-np.inf, np.inf], x).all()
        )
    if _has_unused_code(spec):
        reached["an unused function code"] = any(function is None for _, function, _ in rows)
    if not spec.has_softmax:
        return reached
    softmax = [(span, row) for span, function, row in rows if function is SOFTMAX]
    values = [row.view(np.float16) for _, row in softmax]
    reached["a fully masked row"] = any(np.isneginf(row).all() for row in values)
    if spec.max_row > spec.lanes:
        reached["a row that starts masked"] = any(
            np.isneginf(row[: spec.lanes]).all() and np.isfinite(row).any() for row in values
        )
    if spec.max_row > 2:
        reached["a subnormal result"] = ((magnitudes > 0) & (magnitudes < 0x400)).any()
    if spec.row_beats <= _LONGEST_ROW_BEATS:
        reached["a row at the limit"] = any(
            np.isfinite(row).sum() == spec.max_row for row in values
        )
        reached["a row past the limit"] = any(is_too_long(spec, row) for _, row in softmax)
    if spec.given_maximum:
        reached["a wrong maximum"] = any(
            has_wrong_maximum(row, beats["maximum"][span.start]) for span, row in softmax
        )
    return reached
