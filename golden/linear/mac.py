"""Single-lane multiply-accumulate units: the paper's, and the INT8 and FP16 baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.floats import FP16, FP32, accumulate_runs, cancels_to_each_bit
from blockspike.golden.formats import BLOCK_SIZES, Format
from blockspike.golden.linear.operands import (
    OperandSpec,
    extreme_codes,
    operand_corners,
    operand_rows,
)
from blockspike.golden.spec import Spec, option
from blockspike.golden.traffic import Traffic
from blockspike.support.errors import InputError

ADDERS = ("sparse", "full")
_BLOCK_SIZE_HELP = "Products that the sum is sized for."


def check_paper_formats(what: str, *formats: Format) -> None:
    for fmt in formats:
        if fmt.hidden_bit or fmt.twos_complement:
            raise InputError(
                f"{what} is the paper's design and takes BBFP or BFP; for {fmt} use dot_core, "
                "dot or the fused array"
            )


@dataclass(frozen=True, kw_only=True)
class MacSpec(OperandSpec):
    adder: str = option("sparse", "The paper's adder, or a plain one.", choices=ADDERS)
    block_size: int = option(32, _BLOCK_SIZE_HELP, choices=BLOCK_SIZES)

    def validate(self) -> None:
        super().validate()
        check_paper_formats("mac", self.a, self.b)

    @property
    def latency(self) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class Int8MacSpec(Spec):
    block_size: int = option(32, _BLOCK_SIZE_HELP, choices=BLOCK_SIZES)

    @property
    def latency(self) -> int:
        return 1


@dataclass(frozen=True, kw_only=True)
class Fp16MacSpec(Spec):
    @property
    def latency(self) -> int:
        return 1


IntegerMacSpec = MacSpec | Int8MacSpec


def operands_of(spec: IntegerMacSpec) -> OperandSpec:
    """INT8 operands are MXINT8's elements, without their scale."""
    return spec if isinstance(spec, MacSpec) else OperandSpec(format="mxint8")


def model(spec: IntegerMacSpec, inputs: Traffic) -> Traffic:
    """One sum for each run of beats. A run longer than a block may wrap, and then says so."""
    operands, beats = operands_of(spec), inputs["i"]
    half = 1 << operands.sum_bits(spec.block_size) - 1
    products = operands.a.integers(beats["a"]) * operands.b.integers(beats["b"])
    runs = [np.cumsum(run) for run in np.split(products, np.flatnonzero(beats["last"]) + 1)[:-1]]
    y = np.array([(sums[-1] + half) % (2 * half) - half for sums in runs])
    overflow = np.array([((sums < -half) | (sums >= half)).any() for sums in runs])
    return {"o": {"y": y, "overflow": overflow}}


def random_ends(count: int, longest: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """`last` flags for runs of 1 to `longest` beats. The first run has one beat."""
    ends = np.cumsum(rng.integers(1, longest + 1, count))
    last = np.isin(np.arange(count), ends)
    last[[0, -1]] = True
    return last


def stimulus(spec: IntegerMacSpec, rng: np.random.Generator) -> Traffic:
    operands, size = operands_of(spec), spec.block_size
    a, b = operand_rows(operands, size, rng, random_rows=max(8, 512 // size))
    last = random_ends(a.size, size, rng).reshape(a.shape)
    last[:10] = np.arange(size) == size - 1  # the extreme rows stay whole
    last[:, -1] = True
    runs: list[Any] = [(a[0, :1], b[0, :1], [True]), (a.ravel(), b.ravel(), last.ravel())]
    half = 1 << operands.sum_bits(size) - 1
    for code in extreme_codes(operands.b):
        product = int(operands.a.integers(a[0, :1])[0] * operands.b.integers(np.array([code]))[0])
        fitting = (half - (product > 0)) // abs(product)
        for length in (fitting, fitting + 1, 4 * size):
            runs.append(([a[0, 0]] * length, [code] * length, np.arange(length) == length - 1))
    fields = (np.concatenate(parts) for parts in zip(*runs, strict=True))
    return {"i": dict(zip(("a", "b", "last"), fields, strict=True))}


def corners(spec: IntegerMacSpec, inputs: Traffic) -> dict[str, Any]:
    operands, out = operands_of(spec), model(spec, inputs)["o"]
    low, high = operands.product_range()
    return operand_corners(operands, inputs["i"]["a"][:, None], inputs["i"]["b"][:, None]) | {
        "largest sum": (out["y"] == high * spec.block_size).any(),
        "most negative sum": (out["y"] == low * spec.block_size).any(),
        "overflow of an overlong run": out["overflow"].any(),
    }


def fp16_model(spec: Fp16MacSpec, inputs: Traffic) -> Traffic:
    """Products are exact in FP32, and are added in FP32."""
    beats = inputs["i"]
    with np.errstate(invalid="ignore"):
        products = FP16.values(beats["a"]) * FP16.values(beats["b"])
    return {"o": {"y": accumulate_runs(products, beats["last"])["y"]}}


def fp16_stimulus(spec: Fp16MacSpec, rng: np.random.Generator) -> Traffic:
    edges = np.array([0, 1, 0x3FF, 0x400, 0x3C00, 0x7BFF, FP16.infinity, FP16.nan])
    edges = np.concatenate([edges, edges | 0x8000])
    pairs = np.stack(np.meshgrid(edges, edges), axis=-1).reshape(-1, 2)
    wide = rng.integers(0, FP16.infinity, (600, 2)) | rng.integers(0, 2, (600, 2)) << 15
    close = rng.integers(0x3800, 0x4000, (600, 2)) | rng.integers(0, 2, (600, 2)) << 15
    close[1::4] = close[::4] ^ [0x8000, 0] ^ rng.integers(0, 2, (150, 2))
    infinities = [[FP16.infinity, 0x3C00], [FP16.infinity, 0xBC00]]
    # Runs of 2^15, a product from 1 to 23 octaves below it, and -2^15.
    octaves = np.tile(np.arange(1, FP32.fraction_bits + 1), 2)
    cancelling = np.tile([[0x7800, 0x3C00], [0x7800, 0x3C00], [0xF800, 0x3C00]], (len(octaves), 1))
    cancelling[1::3, 0] += rng.integers(0, 0x200, len(octaves)) - (octaves << FP16.fraction_bits)
    a, b = np.concatenate([pairs, wide, close, infinities, cancelling]).T
    last = random_ends(len(a), 8, rng)
    ends = [True, False, True, *[False, False, True] * len(octaves)]
    last[: len(pairs)], last[-len(ends) :] = True, ends
    return {"i": {"a": a, "b": b, "last": last}}


def fp16_corners(spec: Fp16MacSpec, inputs: Traffic) -> dict[str, Any]:
    a, b = (FP16.values(inputs["i"][name]) for name in "ab")
    y = fp16_model(spec, inputs)["o"]["y"].view(np.float32)
    with np.errstate(invalid="ignore"):
        final_products = (a * b)[inputs["i"]["last"].astype(bool)]
    return {
        "cancellation to each bit": cancels_to_each_bit(final_products, y),
        "two subnormals": (y == 2.0**-48).any(),
        "zero times infinity": ((a == 0) & np.isinf(b)).any(),
        "infinite sum": np.isinf(y).any(),
        "NaN": np.isnan(a).any(),
    }
