"""Streams of blocks to FP32 dot products."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.floats import FP32, accumulate_runs, scaled_to_float32
from blockspike.golden.formats import BLOCK_SIZES, Format
from blockspike.golden.linear.mac import random_ends
from blockspike.golden.linear.operands import OperandSpec, block_sums, operand_corners, operand_rows
from blockspike.golden.spec import option
from blockspike.golden.tensor import BlockTensor
from blockspike.golden.traffic import Beats, Traffic, join_beats


@dataclass(frozen=True, kw_only=True)
class DotSpec(OperandSpec):
    lanes: int = option(32, "Values in a block.", choices=BLOCK_SIZES)
    stages: int = option(3, "Register stages, the accumulator included.", limits=(1, 6))

    @property
    def latency(self) -> int:
        return self.stages


def terms(spec: OperandSpec, beats: Beats) -> NDArray[np.float32]:
    """Each pair of blocks' dot product, as FP32."""
    a_exponent, b_exponent = (beats[name].astype(int) for name in ("a_exponent", "b_exponent"))
    powers = a_exponent + b_exponent - spec.unit_bias
    values = scaled_to_float32(block_sums(spec, beats["a"], beats["b"]), powers)
    values[(a_exponent == spec.a.nan_exponent) | (b_exponent == spec.b.nan_exponent)] = np.nan
    return values


def model(spec: DotSpec, inputs: Traffic) -> Traffic:
    return {"o": accumulate_runs(terms(spec, inputs["i"]), inputs["i"]["last"])}


def row_products(a: BlockTensor, b: BlockTensor) -> Traffic:
    """The input for the dot product of each row of `a` with the same row of `b`."""
    per_row = a.exponents.shape[-1]
    beats = {
        "a": a.code_blocks(),
        "b": b.code_blocks(),
        "a_exponent": a.exponents.reshape(-1),
        "b_exponent": b.exponents.reshape(-1),
        "last": np.arange(a.exponents.size) % per_row == per_row - 1,
    }
    return {"i": beats}


def _has_extremes(spec: OperandSpec) -> bool:
    """Whether both exponent fields are wide, so that sums can overflow or be subnormal."""
    return spec.a.exponent_bits == spec.b.exponent_bits == FP32.exponent_bits


def random_exponents(fmt: Format, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Mostly near the bias, so that terms overlap; then anywhere, both ends and NaN."""
    choices = [
        fmt.bias + rng.integers(-3, 4, count),
        fmt.bias + rng.integers(-14, 15, count),
        rng.integers(0, fmt.nan_exponent, count),
        rng.choice([0, fmt.nan_exponent - 1, fmt.nan_exponent], count),
    ]
    return np.choose(rng.choice(4, count, p=[0.55, 0.3, 0.1, 0.05]), choices)


def stimulus(spec: DotSpec, rng: np.random.Generator) -> Traffic:
    a, b = operand_rows(spec, spec.lanes, rng, random_rows=240)
    count, (top_a, top_b) = len(a), (spec.a.nan_exponent, spec.b.nan_exponent)
    beats = {
        "a": a,
        "b": b,
        "a_exponent": random_exponents(spec.a, count, rng),
        "b_exponent": random_exponents(spec.b, count, rng),
        "last": random_ends(count, 8, rng),
    }

    def pairs(a_exponent: Any, b_exponent: Any, count: int, rows: Any = None) -> Beats:
        """Runs of two beats."""
        rows = rng.integers(0, len(a), 2 * count) if rows is None else np.resize(rows, 2 * count)
        return {
            "a": a[rows],
            "b": b[rows],
            "a_exponent": np.resize(a_exponent, 2 * count),
            "b_exponent": np.resize(b_exponent, 2 * count),
            "last": np.arange(2 * count) % 2 == 1,
        }

    cancelling = pairs(spec.a.bias, spec.b.bias, 24, np.repeat(rng.integers(10, count, 24), 2))
    flipped = cancelling["a"][1::2]
    flipped[:] = (
        -flipped % 256 if spec.a.twos_complement else flipped ^ 1 << spec.a.element_bits - 1
    )
    flipped[8:, 0] ^= 1
    cancelling["a"][:2] = 0
    parts = [beats, cancelling, pairs([top_a, 0, 0, 0], [0, 0, 0, top_b], 2)]
    if _has_extremes(spec):
        width = spec.sum_bits(spec.lanes)
        for power in (-149 - width // 2, -126 - width // 2, 128 - width + 4):
            total = spec.unit_bias + power + np.repeat(np.arange(-20, 20), 2)
            parts.append(pairs(total // 2, total - total // 2, 40))
        parts.append(pairs(top_a - 1, top_b - 1, 1, rows=[0, 1]))
    return {"i": join_beats(parts)}


def corners(spec: DotSpec, inputs: Traffic) -> dict[str, Any]:
    beats, out = inputs["i"], model(spec, inputs)["o"]
    y, last = out["y"].view(np.float32), beats["last"].astype(bool)
    found = operand_corners(spec, beats["a"], beats["b"]) | {
        "NaN activations": (beats["a_exponent"] == spec.a.nan_exponent).any(),
        "NaN weights": (beats["b_exponent"] == spec.b.nan_exponent).any(),
        "run of one block": last[0],
        "cancellation to zero": ((y == 0) & (terms(spec, beats)[last] != 0)).any(),
    }
    if _has_extremes(spec):
        found["subnormal result"] = ((y != 0) & (np.abs(y) < 2.0**-126)).any()
        found["overflow"] = (out["overflow"] & np.isinf(y)).any()
        found["opposite infinities"] = (out["overflow"] & np.isnan(y)).any()
    return found
