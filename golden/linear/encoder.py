"""One block of floats to one encoded block."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.floats import FLOAT_TYPES, FloatType
from blockspike.golden.formats import BLOCK_SIZES, EXPONENT_BITS, Format
from blockspike.golden.rounding import ROUNDINGS, encode_blocks, in_units
from blockspike.golden.spec import Spec, option
from blockspike.golden.traffic import Traffic


@dataclass(frozen=True, kw_only=True)
class EncoderSpec(Spec):
    format: str = option("bbfp4_2", "Number format of the block.")
    input_type: str = option("fp16", "Float type of the values.", choices=tuple(FLOAT_TYPES))
    exponent_bits: int = option(
        None,
        "Shared exponent bits [default: 5 for fp16; 8 for bf16, fp32 and MX].",
        kind=int,
        choices=EXPONENT_BITS,
    )
    lanes: int = option(32, "Values in a block.", choices=BLOCK_SIZES)
    rounding: str = option("nearest-even", "`truncate` is the paper's rule.", choices=ROUNDINGS)
    stages: int = option(1, "Register stages; 1 is output registers only.", limits=(1, 3))

    def validate(self) -> None:
        named = Format.parse(self.format)
        self.settle("format", named.name)
        if self.exponent_bits is None:
            self.settle("exponent_bits", max(named.exponent_bits, self.source.exponent_bits))
        self.settle("exponent_bits", self.block.exponent_bits)

    @property
    def block(self) -> Format:
        return Format.parse(self.format, exponent_bits=self.exponent_bits, block_size=self.lanes)

    @property
    def source(self) -> FloatType:
        return FLOAT_TYPES[self.input_type]

    @property
    def label(self) -> str:
        return self.format

    @property
    def latency(self) -> int:
        return self.stages


def encode_floats(values: NDArray[np.float32], fmt: Format, rounding: str) -> dict[str, Any]:
    """As hardware encodes: a block too large for the field becomes NaN and sets `overflow`."""
    codes, fields = encode_blocks(values, fmt, rounding)
    return {
        "codes": codes,
        "exponent": np.minimum(fields, fmt.nan_exponent),
        "overflow": fields > fmt.nan_exponent,
    }


def model(spec: EncoderSpec, inputs: Traffic) -> Traffic:
    values = spec.source.values(inputs["i"]["values"])
    return {"o": encode_floats(values, spec.block, spec.rounding)}


def stimulus(spec: EncoderSpec, rng: np.random.Generator) -> Traffic:
    source, fmt, f = spec.source, spec.block, spec.source.fraction_bits
    finite = (1 << source.exponent_bits) - 2
    lowest, highest = (source.bias + fmt.headroom + edge for edge in (-fmt.bias, fmt.bias))
    edges = np.clip(np.add.outer([1, lowest, highest, finite], range(-2, 3)).ravel(), 0, finite)
    usual = rng.integers(max(lowest, 0), min(highest, finite) + 1, max(100, 4000 // spec.lanes))
    peaks = np.concatenate([edges, edges, usual])[:, None]
    shape = (len(peaks), spec.lanes)
    # Most values lie within reach of their peak, and many end in zeros, which makes ties.
    drops = rng.integers(0, fmt.magnitude_bits + 4, shape)
    drops = np.where(rng.random(shape) < 0.1, rng.integers(0, finite, shape), drops)
    drops[np.arange(len(peaks)), rng.integers(0, spec.lanes, len(peaks))] = 0
    fractions = np.where(rng.random(shape) < 0.15, (1 << f) - 1, rng.integers(0, 1 << f, shape))
    fractions &= -1 << rng.integers(0, f + 1, shape) * (rng.random(shape) < 0.6)
    fractions |= (rng.random(shape) < 0.2) << rng.integers(0, f, shape)
    blocks = np.maximum(peaks - drops, 0) << f | fractions
    subnormal = rng.integers(0, 1 << f, (f, spec.lanes)) >> np.arange(f)[:, None]
    special = np.repeat(blocks[-1:], 4, axis=0)
    special[0], special[1, 0], special[2, -1] = 0, source.infinity, source.infinity + 1
    special[3, :2] = source.bias << f | (1 << f) - 1, 1
    special[3, 2:] = 0
    rows = np.concatenate([blocks, subnormal, special])
    signs = rng.integers(0, 2, rows.shape)
    signs[-1, :2] = 0, 1
    return {"i": {"values": rows | signs << source.bits - 1}}


def corners(spec: EncoderSpec, inputs: Traffic) -> dict[str, Any]:
    fmt, values = spec.block, spec.source.values(inputs["i"]["values"])
    out = model(spec, inputs)["o"]
    units = in_units(np.abs(values), out["exponent"], fmt)
    ranges = out["codes"] >> fmt.mantissa_bits & (1 << fmt.range_bits) - 1
    smallest_normal = 2.0 ** (1 - spec.source.bias)
    found = {
        "zero block": (values == 0).all(axis=1).any(),
        "NaN": np.isnan(values).any(),
        "infinity": np.isinf(values).any(),
        "subnormals only": ((np.abs(values) < smallest_normal) & (values != 0)).all(axis=1).any(),
        "tie": (units % 1 == 0.5).any(),
        "negative value rounds to zero": ((values < 0) & (units > 0) & (out["codes"] == 0)).any(),
        "every range": len(np.unique(ranges)) == 1 << fmt.range_bits,
    }
    if fmt.significand_bits <= spec.source.fraction_bits:
        found["saturation"] = (units > fmt.largest).any()
    if fmt.exponent_bits <= spec.source.exponent_bits:
        found["lowest exponent"] = ((out["exponent"] == 0) & out["codes"].any(axis=1)).any()
    if fmt.exponent_bits < spec.source.exponent_bits:
        found["exponent overflow"] = out["overflow"].any()
    return found
