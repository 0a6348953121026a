"""The vector unit at its ports: its model, stimulus, corner cases and workload."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from blockspike.golden.floats import FP32, cancels_to_each_bit, float32_patterns
from blockspike.golden.traffic import Beats, Traffic, join_beats
from blockspike.golden.vector.model import Singles, evaluate
from blockspike.golden.vector.spec import REDUCTIONS, Operation, VectorSpec
from blockspike.golden.workload import BEATS, Operands, Workload

_RESULTS = [operation for operation in Operation if operation not in REDUCTIONS.values()]


def row_beats(spec: VectorSpec, operation: Operation, x: Any, y: Any, scalar: float) -> Beats:
    """The input for one row that fills whole beats: its reduction, if any, and then itself."""
    x, y, scalars = (np.asarray(v, np.float32).view(np.uint32) for v in (x, y, scalar))
    count = x.size // spec.lanes
    return join_beats(
        {
            "x": x.reshape(count, -1),
            "y": y.reshape(count, -1),
            "scalar": np.full(count, scalars),
            "operation": np.full(count, step),
            "last": np.arange(count) == count - 1,
        }
        for step in (REDUCTIONS.get(operation), operation)
        if step is not None
    )


def _rows(beats: Beats) -> Iterator[tuple[Operation, Singles, Singles, float]]:
    ends = np.flatnonzero(beats["last"]) + 1
    for start, end in zip([0, *ends], ends, strict=False):
        if (operation := Operation(beats["operation"][start])) in _RESULTS:
            x, y, scalar = (FP32.values(beats[n][start:end]).ravel() for n in ("x", "y", "scalar"))
            yield operation, x, y, scalar[0]


def model(spec: VectorSpec, inputs: Traffic) -> Traffic:
    rows = (evaluate(spec, *row) for row in _rows(inputs["i"]))
    beats = (
        {
            "values": float32_patterns(values).reshape(-1, spec.lanes),
            "last": np.arange(len(overflow)) == len(overflow) - 1,
            "overflow": overflow,
        }
        for values, overflow in rows
    )
    return {"o": join_beats(beats)}


def stimulus(spec: VectorSpec, rng: np.random.Generator) -> Traffic:
    def values(beats: int, spread: int, special: float = 0) -> Singles:
        size = beats * spec.lanes
        bits = rng.integers(0, 1 << 23, size) & -1 << rng.choice([0, 0, 11, 12, 22], size)
        bits |= (rng.random(size) < 0.1) * 0x7FF800
        bits |= np.clip(127 + rng.integers(-spread, spread + 1, size), 0, 254) << 23
        found = FP32.values(bits | rng.integers(0, 2, size) << 31)
        odd = rng.choice(np.array([0, np.inf, -np.inf, np.nan, 1e-40], np.float32), size)
        return np.where(rng.random(size) < special, odd, found)

    rows = []
    for operation in [*_RESULTS, *rng.permutation(_RESULTS * 3)]:
        for beats, spread, special in ((1, 2, 0), (2, 20, 0), (7, 3, 0), (3, 135, 0), (2, 3, 0.2)):
            x, y = values(beats, spread, special), values(beats, spread, special / 2)
            rows.append(row_beats(spec, Operation(operation), x, y, abs(values(1, 8)[0])))
    for operation in _RESULTS:
        for size, scalar in ((3e38, 2), (0, 0), (np.nan, 1)):
            row = np.full(2 * spec.lanes, size)
            rows.append(row_beats(spec, operation, row, row, scalar))
    x = values(2 * FP32.fraction_bits, 20)
    near = FP32.values(x.view(np.uint32) ^ 1 << np.arange(len(x)) % FP32.fraction_bits)
    return {"i": join_beats([*rows, row_beats(spec, Operation.ADD, x, -near, 1)])}


def corners(spec: VectorSpec, inputs: Traffic) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for operation, x, y, scalar in _rows(inputs["i"]):
        cases = {
            "of one beat": len(x) == spec.lanes,
            "of an odd number of beats": len(x) > spec.lanes and len(x) // spec.lanes % 2,
            "of zeros": not x.any(),
            "of NaN": np.isnan(x).any(),
            "overflows": evaluate(spec, operation, x, y, scalar)[1].any(),
        }
        for case, reached in cases.items():
            name = f"{operation.name.lower()} {case}"
            found[name] = found.get(name) or reached
    added = [(x, y) for operation, x, y, _ in _rows(inputs["i"]) if operation == Operation.ADD]
    x, y = np.concatenate(added, axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        return found | {"cancellation to each bit": cancels_to_each_bit(x, x + y)}


def _rotation(spec: VectorSpec, operands: Operands) -> Traffic:
    width = BEATS * spec.lanes
    x, turns = np.resize(operands.inputs, width), np.cos(np.resize(operands.scores, width))
    return {"i": row_beats(spec, Operation.ROTATE, x, turns, 1)}


WORKLOAD = Workload("value", lambda spec: spec.lanes, _rotation)
