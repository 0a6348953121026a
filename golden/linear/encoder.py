"""One block of floats to one encoded block."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.floats import FLOAT_TYPES, FP16, FloatType
from blockspike.golden.formats import BLOCK_SIZES, EXPONENT_BITS, Format
from blockspike.golden.rounding import ROUNDINGS, encode_blocks, in_units
from blockspike.golden.scales import ENCODER_RULES, SCALE_RULES
from blockspike.golden.spec import Spec, option
from blockspike.golden.traffic import Traffic
from blockspike.support.errors import InputError

#: Each bit more widens every row of every lane's divider, and doubles the scale's thresholds.
MOST_SCALE_MANTISSA_BITS = 4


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
    scale_rule: str = option(
        None,
        "How the scale follows from the block's largest value [default: floor; ceil for _sN].",
        kind=str,
        choices=SCALE_RULES,
    )
    rotate: bool = option(False, "Multiply each block by a Hadamard matrix before rounding.")
    width: int = option(
        None,
        "Values in an input beat; fewer than a block share their logic [default: a block].",
        kind=int,
        choices=(1, 2, *BLOCK_SIZES),
    )
    stages: int = option(
        None,
        "Register stages [default: the fewest; 1 is output registers only].",
        kind=int,
        limits=(1, 10),
    )

    def validate(self) -> None:
        named = Format.parse(self.format)
        self.settle("format", named.name)
        _check_scale(named)
        if self.exponent_bits is None:
            self.settle("exponent_bits", max(named.exponent_bits, self.source.exponent_bits))
        self.settle("exponent_bits", self.block.exponent_bits)
        self.settle("scale_rule", named.scale_rule(self.scale_rule))
        if self.scale_rule not in ENCODER_RULES:
            raise InputError(
                f"--scale-rule {self.scale_rule} is for weights, which are encoded ahead of time; "
                f"the nearest rule for an encoder is {named.activation_rule(self.scale_rule)}"
            )
        self.settle("width", self.width or self.lanes)
        if self.width > self.lanes:
            raise InputError(f"--width cannot exceed a block; use --width {self.lanes} or less")
        least, most = 1 + len(self._searches_that_wait), self.most_stages
        self.settle("stages", self.stages or least)
        if not least <= self.stages <= most:
            raise InputError(
                f"this encoder has room for {least} to {most} register stages; the nearest is "
                f"--stages {min(max(self.stages, least), most)}"
            )

    @property
    def block(self) -> Format:
        return Format.parse(
            self.format, exponent_bits=self.exponent_bits, block_size=self.lanes, rotate=self.rotate
        )

    @property
    def source(self) -> FloatType:
        return FLOAT_TYPES[self.input_type]

    @property
    def beats(self) -> int:
        """Input beats in a block."""
        return self.lanes // self.width

    @property
    def _searches_that_wait(self) -> list[str]:
        """A search over several beats always ends in a register."""
        return ["search", *["input_search"] * self.rotate] if self.beats > 1 else []

    @property
    def _steps(self) -> list[str]:
        """The steps that a register may follow, the most useful first."""
        divides = ["divide"] * bool(self.block.scale.mantissa_bits)
        if self.rotate:
            rest = ["scale", "butterflies", "input_search", "align", "search"]
            return ["rotation", "input_align", *divides, *rest, *["sizes"] * bool(divides)]
        if divides or self.scale_rule != "floor":
            return ["scale", "align", "search", *divides]
        return ["search", "align"]

    @property
    def most_stages(self) -> int:
        return 1 + len(self._steps)

    @property
    def cuts(self) -> list[str]:
        """The steps that a register follows."""
        return list(dict.fromkeys(self._searches_that_wait + self._steps))[: self.stages - 1]

    @property
    def label(self) -> str:
        return self.format

    @property
    def latency(self) -> int:
        """Each search, the rotation and the output all wait for a block's last beat."""
        return self.stages + (self.beats - 1) * (4 if self.rotate else 2)


def _check_scale(fmt: Format) -> None:
    if fmt.scale.two_level:
        nearest = f"e{fmt.range_bits}m{fmt.mantissa_bits}_s{fmt.scale.mantissa_bits}"
        reason = "a scale for the whole tensor, which no encoder of single blocks can find"
    elif fmt.scale.mantissa_bits > MOST_SCALE_MANTISSA_BITS:
        stem = f"bfp{fmt.mantissa_bits}" if not fmt.range_bits else fmt.name.rpartition("_s")[0]
        nearest = f"{stem}_s{MOST_SCALE_MANTISSA_BITS}"
        reason = f"a scale with more than the encoder's {MOST_SCALE_MANTISSA_BITS} mantissa bits"
    else:
        return
    raise InputError(
        f"{fmt} has {reason}, so hardware takes it for weights only; the nearest format for "
        f"activations is {nearest}"
    )


def encode_floats(
    values: NDArray[np.float32], fmt: Format, rounding: str, scale_rule: str | None = None
) -> dict[str, Any]:
    """As hardware encodes: a block too large for the field becomes NaN and sets `overflow`."""
    codes, fields = encode_blocks(values, fmt, rounding, scale_rule=scale_rule)
    return {
        "codes": codes,
        "exponent": np.minimum(fields, fmt.scale.nan),
        "overflow": fields > fmt.scale.nan,
    }


def _blocks(spec: EncoderSpec, inputs: Traffic) -> NDArray[np.float32]:
    return spec.source.values(inputs["i"]["values"]).reshape(-1, spec.lanes)


def model(spec: EncoderSpec, inputs: Traffic) -> Traffic:
    return {"o": encode_floats(_blocks(spec, inputs), spec.block, spec.rounding, spec.scale_rule)}


def _patterns(source: FloatType, values: NDArray[Any]) -> NDArray[np.int64]:
    """The bits of a float near each magnitude, and at most the largest finite one."""
    largest = source.values(np.array([source.infinity - 1]))
    narrow = np.minimum(values, largest).astype(np.float16 if source == FP16 else np.float32)
    return narrow.view(f"u{narrow.itemsize}").astype(int) >> 8 * narrow.itemsize - source.bits


def _boundary_blocks(spec: EncoderSpec, rng: np.random.Generator) -> NDArray[np.int64]:
    """Peaks on and beside each point where the scale changes, above values on and beside ties."""
    fmt, octave = spec.block, 2 << spec.block.scale.mantissa_bits
    halves = np.repeat(np.arange(octave, 2 * octave), max(2, 24 // octave) * 3)
    units = 2.0 ** (rng.integers(-4, 1, len(halves)) - fmt.magnitude_bits + 4) / octave
    codes = rng.integers(0, fmt.largest_code, (len(halves), spec.lanes))
    ties = (fmt.code_values[codes] + fmt.code_values[codes + 1]) / 2
    values = np.minimum(ties, fmt.largest) * (halves // 2 * 2 * units)[:, None]
    top = 2.0**fmt.magnitude_bits if spec.scale_rule == "floor" else float(fmt.largest)
    values[np.arange(len(halves)), rng.integers(0, spec.lanes, len(halves))] = top * halves * units
    nudges = rng.integers(-1, 2, values.shape)
    return np.maximum(_patterns(spec.source, values) + nudges, 0)


def stimulus(spec: EncoderSpec, rng: np.random.Generator) -> Traffic:
    source, fmt, f = spec.source, spec.block, spec.source.fraction_bits
    finite = (1 << source.exponent_bits) - 2
    lowest, highest = (source.bias + fmt.headroom + edge for edge in (-fmt.bias, fmt.bias))
    edges = np.clip(np.add.outer([1, lowest, highest, finite], range(-3, 4)).ravel(), 0, finite)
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
    subnormal = rng.integers(0, 1 << f, (2 * f, spec.lanes)) >> np.arange(2 * f)[:, None] // 2
    special = np.repeat(blocks[-1:], 4, axis=0)
    special[0], special[1, 0], special[2, -1] = 0, source.infinity, source.infinity + 1
    special[3, :2] = source.bias << f | (1 << f) - 1, 1
    special[3, 2:] = 0
    rows = np.concatenate([blocks, _boundary_blocks(spec, rng), subnormal, special])
    signs = rng.integers(0, 2, rows.shape)
    signs[-1, :2] = 0, 1
    rows |= signs << source.bits - 1
    if spec.rotate:  # a row of the matrix adds up to the largest sum, and a lone value spreads
        places = np.arange(spec.lanes)
        matched = np.bitwise_count(rng.choice(places, (len(edges), 1)) & places).astype(int) % 2
        full = edges[:, None] << f | (1 << f) - 1
        rows = np.concatenate([rows, full | matched << source.bits - 1, full * (places == 1)])
    return {"i": {"values": rows.reshape(-1, spec.width)}}


def corners(spec: EncoderSpec, inputs: Traffic) -> dict[str, Any]:
    fmt, values = spec.block, _blocks(spec, inputs)
    out = model(spec, inputs)["o"]
    rounded = fmt.rotation.of_blocks(values) if fmt.rotation else values
    units = in_units(np.abs(rounded), out["exponent"], fmt)
    ranges = out["codes"] >> fmt.mantissa_bits & (1 << fmt.range_bits) - 1
    mantissas = out["exponent"] % (1 << fmt.scale.mantissa_bits)
    smallest_normal = 2.0 ** (1 - spec.source.bias)
    found = {
        "zero block": (values == 0).all(axis=1).any(),
        "NaN": np.isnan(values).any(),
        "infinity": np.isinf(values).any(),
        "subnormals only": ((np.abs(values) < smallest_normal) & (values != 0)).all(axis=1).any(),
        "every scale mantissa": len(np.unique(mantissas)) == 1 << fmt.scale.mantissa_bits,
    }
    # Rotated values have too few bits to promise these, and FP16 too few for the widest floats.
    if not spec.rotate and fmt.magnitude_bits < 2 * spec.source.bias + 4:
        found |= {
            "tie": (units % 1 == 0.5).any(),
            "negative value rounds to zero": (
                (values < 0) & (units > 0) & (out["codes"] == 0)
            ).any(),
            "every range": len(np.unique(ranges)) == 1 + (fmt.largest_code >> fmt.mantissa_bits),
        }
        if fmt.significand_bits <= spec.source.fraction_bits and spec.scale_rule != "ceil":
            found["saturation"] = (units > fmt.largest).any()
    if fmt.exponent_bits <= spec.source.exponent_bits:
        found["lowest exponent"] = ((out["exponent"] == 0) & out["codes"].any(axis=1)).any()
    if fmt.exponent_bits < spec.source.exponent_bits:
        found["exponent overflow"] = out["overflow"].any()
    return found
