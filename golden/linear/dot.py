"""Streams of blocks to FP32 dot products."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.floats import accumulate_runs, cancels_to_each_bit, scaled_to_float32
from blockspike.golden.formats import BLOCK_SIZES, Format
from blockspike.golden.linear.mac import random_ends
from blockspike.golden.linear.operands import (
    BlockSpec,
    OperandSpec,
    block_sums,
    mostly_finite,
    nan_blocks,
    operand_corners,
    operand_rows,
    scale_products,
)
from blockspike.golden.rows import as_blocks
from blockspike.golden.spec import option
from blockspike.golden.tensor import BlockTensor
from blockspike.golden.traffic import Beats, Traffic, join_beats
from blockspike.support.errors import InputError


@dataclass(frozen=True, kw_only=True)
class DotSpec(BlockSpec):
    size_option = "lanes"
    lanes: int = option(
        None, "Values in a block [default: 32; 16 for nvfp4].", kind=int, choices=BLOCK_SIZES
    )
    stages: int = option(3, "Register stages, the accumulator included.", limits=(1, 6))

    @property
    def latency(self) -> int:
        return self.stages


def terms(spec: OperandSpec, beats: Beats) -> NDArray[np.float32]:
    """Each pair of blocks' dot product, as FP32."""
    a, b = ((beats[side], beats[f"{side}_exponent"]) for side in "ab")
    factors, exponents = scale_products(spec, a[1], b[1])
    sums = block_sums(spec, a[0], b[0])
    if spec.sum_bits(a[0].shape[-1]) + spec.factor_bits > 63:
        sums, factors = sums.astype(object), factors.astype(object)
    values = scaled_to_float32(sums * factors, exponents - spec.unit_bias)
    values[nan_blocks(spec.a, *a) | nan_blocks(spec.b, *b)] = np.nan
    return values


def model(spec: DotSpec, inputs: Traffic) -> Traffic:
    return {"o": accumulate_runs(terms(spec, inputs["i"]), inputs["i"]["last"])}


def row_products(a: BlockTensor, b: BlockTensor) -> Traffic:
    """The input for the dot product of each row of `a` with the same row of `b`.

    A block of `b` may span several of `a`.
    """
    size, per_row = a.format.block_size, a.scales.shape[-1]
    if b.format.block_size < size:
        raise InputError(f"the weights' blocks must hold at least the activations' {size} values")
    beats = {
        "a": a.code_blocks(),
        "b": as_blocks(b.codes, size),
        "a_exponent": a.scales.reshape(-1),
        "b_exponent": b.scales[..., np.arange(per_row) * size // b.format.block_size].reshape(-1),
        "last": np.arange(a.scales.size) % per_row == per_row - 1,
    }
    return {"i": beats}


def _scales(fmt: Format, exponents: NDArray[Any], rng: np.random.Generator) -> NDArray[np.int64]:
    """Fields of numbers, with these exponents or the nearest, and random mantissas."""
    bits = fmt.scale.mantissa_bits
    fields = exponents.clip(0, (fmt.scale.nan - 1) >> bits) << bits
    return np.minimum(fields + rng.integers(0, 1 << bits, fields.shape), fmt.scale.nan - 1)


def random_scales(fmt: Format, count: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Mostly near the bias, so that terms overlap; then anywhere, both ends and NaN."""
    nan = fmt.scale.nan
    choices = [
        _scales(fmt, fmt.bias + rng.integers(-3, 4, count), rng),
        _scales(fmt, fmt.bias + rng.integers(-14, 15, count), rng),
        rng.integers(0, nan, count),
        rng.choice([0, 0, nan - 1, nan - 1, nan, (1 << fmt.scale_bits) - 1], count),
    ]
    return np.choose(rng.choice(4, count, p=[0.55, 0.3, 0.1, 0.05]), choices)


def _extremes(spec: DotSpec) -> tuple[bool, bool]:
    """Whether a block's term can easily be subnormal, and whether it can easily overflow."""
    bits = spec.sum_bits(spec.lanes) + spec.factor_bits
    highest = spec.a.nan_exponent + spec.b.nan_exponent - 2
    return bits - spec.unit_bias < -130, highest + bits - spec.unit_bias > 140


def _negated(fmt: Format, codes: NDArray[Any]) -> NDArray[Any]:
    return -codes % 256 if fmt.twos_complement else codes ^ 1 << fmt.element_bits - 1


def _deep_cancellations(spec: DotSpec, lower: int, rng: np.random.Generator) -> Beats:
    """Runs of a term, the same 1 to 24 octaves lower if the scales reach, and minus the first."""
    octaves = np.outer(np.tile(np.arange(1, 25), 2), [0, 1, 0])
    beats = {"last": np.arange(octaves.size) % 3 == 2}
    for side, fmt, down in (("a", spec.a, octaves // 2), ("b", spec.b, (octaves + 1) // 2)):
        codes = rng.integers(1, fmt.largest_code + 1, (2, spec.lanes))
        beats[side] = np.repeat(codes, octaves.size // 2, axis=0)
        exponents = fmt.bias + 6 - lower - down.ravel()
        beats[f"{side}_exponent"] = exponents.clip(1, None) << fmt.scale.mantissa_bits
    beats["a"][2::3] = _negated(spec.a, beats["a"][2::3])
    return beats


def stimulus(spec: DotSpec, rng: np.random.Generator) -> Traffic:
    a, b = operand_rows(spec, spec.lanes, rng, random_rows=240)
    if spec.a.special_codes or spec.b.special_codes:  # most of those rows make NaN
        a, b = (
            np.concatenate([x, mostly_finite(f, x, rng)]) for f, x in ((spec.a, a), (spec.b, b))
        )
    count, (top_a, top_b) = len(a), (spec.a.scale.nan, spec.b.scale.nan)
    finite = np.flatnonzero(~(spec.a.is_special(a) | spec.b.is_special(b)).any(axis=1))
    sums = block_sums(spec, a[finite], b[finite])
    beats = {
        "a": a,
        "b": b,
        "a_exponent": random_scales(spec.a, count, rng),
        "b_exponent": random_scales(spec.b, count, rng),
        "last": random_ends(count, 8, rng),
    }

    def pairs(a_scale: Any, b_scale: Any, count: int, rows: Any = None) -> Beats:
        """Runs of two beats."""
        rows = rng.choice(finite, 2 * count) if rows is None else np.resize(rows, 2 * count)
        return {
            "a": a[rows],
            "b": b[rows],
            "a_exponent": np.resize(a_scale, 2 * count),
            "b_exponent": np.resize(b_scale, 2 * count),
            "last": np.arange(2 * count) % 2 == 1,
        }

    # Scales that keep even the widest sums finite.
    lower = max(spec.sum_bits(spec.lanes) - spec.a.point - spec.b.point - 100, 0)
    usual_a, usual_b = (
        np.repeat(_scales(f, np.full(24, f.bias - lower), rng), 2) for f in (spec.a, spec.b)
    )
    cancelling = pairs(usual_a, usual_b, 24, np.repeat(rng.choice(finite[10:], 24), 2))
    flipped = cancelling["a"][1::2]
    flipped[:] = _negated(spec.a, flipped)
    flipped[8:, 0] ^= 1
    cancelling["a"][:2] = 0
    parts = [beats, cancelling, pairs([top_a, 0, 0, 0], [0, 0, 0, top_b], 2)]
    parts.append(_deep_cancellations(spec, lower, rng))
    if any(_extremes(spec)):
        width = spec.sum_bits(spec.lanes) + spec.factor_bits
        for power in (-149 - width // 2, -126 - width + 4, 128 - width + 4):
            total = spec.unit_bias + power + np.repeat(np.arange(-20, 20), 2)
            share = total * spec.a.bias // (spec.a.bias + spec.b.bias)
            parts.append(
                pairs(_scales(spec.a, share, rng), _scales(spec.b, total - share, rng), 40)
            )
        parts.append(pairs(top_a - 1, top_b - 1, 1, rows=finite[[sums.argmax(), sums.argmin()]]))
    return {"i": join_beats(parts)}


def corners(spec: DotSpec, inputs: Traffic) -> dict[str, Any]:
    beats, out = inputs["i"], model(spec, inputs)["o"]
    y, last = out["y"].view(np.float32), beats["last"].astype(bool)
    final_terms = terms(spec, beats)[last]
    found = operand_corners(spec, beats["a"], beats["b"]) | {
        "NaN activations": (beats["a_exponent"] == spec.a.scale.nan).any(),
        "NaN weights": (beats["b_exponent"] == spec.b.scale.nan).any(),
        "run of one block": last[0],
        "cancellation to zero": ((y == 0) & (final_terms != 0)).any(),
    }
    if not (spec.a.scale.two_level or spec.b.scale.two_level):  # whose scales span too little
        found["cancellation to each bit"] = cancels_to_each_bit(final_terms, y)
    for side, fmt in (("a", spec.a), ("b", spec.b)):
        if fmt.special_codes:
            found[f"one special code in {side}"] = 1 in fmt.is_special(beats[side]).sum(axis=1)
    underflows, overflows = _extremes(spec)
    if underflows:
        found["subnormal result"] = ((y != 0) & (np.abs(y) < 2.0**-126)).any()
    if overflows:
        found["overflow"] = (out["overflow"] & np.isinf(y)).any()
        found["opposite infinities"] = (out["overflow"] & np.isnan(y)).any()
    return found
