"""What every unit that multiplies blocks has in common: two formats, and operands to test."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import BLOCK_SIZES, EXPONENT_BITS, Format
from blockspike.golden.spec import Spec, option
from blockspike.support.errors import InputError

_EXHAUSTIVE_PAIRS = 1 << 12


@dataclass(frozen=True, kw_only=True)
class OperandSpec(Spec):
    """Operand `a` holds the activations and operand `b` the weights."""

    format: str = option("bbfp4_2", "Number format of both operands.")
    activations_format: str = option(None, "Format of the activations alone.", kind=str)
    weights_format: str = option(None, "Format of the weights alone.", kind=str)
    exponent_bits: int | None = option(
        None, "Shared exponent bits [default: 5; MX has 8].", kind=int, choices=EXPONENT_BITS
    )

    def validate(self) -> None:
        self.settle("format", Format.parse(self.format).name)
        for side in ("activations_format", "weights_format"):
            self.settle(side, Format.parse(getattr(self, side) or self.format).name)
        self.settle("format", self.activations_format)  # both sides may have overridden it
        self._format(self.activations_format)  # refuses exponent bits that neither format can have

    def _format(self, name: str) -> Format:
        """`exponent_bits` passes over a standard's fixed scale if the other operand takes it."""
        sides = [Format.parse(side) for side in (self.activations_format, self.weights_format)]
        fmt, bits = Format.parse(name), self.exponent_bits
        if bits not in fmt.exponent_choices and any(bits in x.exponent_choices for x in sides):
            return fmt
        return Format.parse(fmt, exponent_bits=bits)

    @property
    def a(self) -> Format:
        return self._format(self.activations_format)

    @property
    def b(self) -> Format:
        return self._format(self.weights_format)

    @property
    def label(self) -> str:
        return self.format

    def departures(self) -> dict[str, Any]:
        named = {} if self.format == OperandSpec.format else {"format": self.format}
        return named | super().departures()

    @property
    def unit_bias(self) -> int:
        """A block sum's unit is the scales' factor * 2^(the sum of their exponents - unit_bias)."""
        return self.a.unit_bias + self.b.unit_bias

    @property
    def largest_factor(self) -> int:
        """The *factor* of two scales is the product of their significands."""
        return self.a.scale.largest_significand * self.b.scale.largest_significand

    @property
    def factor_bits(self) -> int:
        """Powers of two need none."""
        return self.largest_factor.bit_length() if self.largest_factor > 1 else 0

    @property
    def scale_product_bits(self) -> int:
        """Two scales' product is the sum of their exponents, above their factor."""
        return max(self.a.exponent_bits, self.b.exponent_bits) + 1 + self.factor_bits

    def product_range(self) -> tuple[int, int]:
        a, b = _all_numbers(self.a), _all_numbers(self.b)
        ends = [x * y for x in (a.smallest, a.largest) for y in (b.smallest, b.largest)]
        return min(ends), max(ends)

    def sum_bits(self, terms: int) -> int:
        """The width of a two's complement sum of this many products, which cannot overflow."""
        low, high = self.product_range()
        return max((-low * terms - 1).bit_length(), (high * terms).bit_length()) + 1


@dataclass(frozen=True, kw_only=True)
class ProductSpec(OperandSpec):
    """A unit that sums many products at once."""

    multiplier: str = option(
        "gates", "`dsp` writes plain products, for an FPGA's DSP blocks.", choices=("gates", "dsp")
    )


@dataclass(frozen=True, kw_only=True)
class BlockSpec(ProductSpec):
    """A unit that takes whole blocks with their scales. `size_option` names its block's option."""

    size_option: ClassVar[str]
    weights_block: int = option(
        None,
        "Weights that share a scale, which is sent again with each of their blocks "
        "[default: one block].",
        kind=int,
        choices=BLOCK_SIZES,
    )

    def validate(self) -> None:
        super().validate()
        a, b, flag = super().a, super().b, f"--{self.size_option}"
        if getattr(self, self.size_option) is None:
            sizes = (a.block_size, b.block_size, self.weights_block or b.block_size)
            self.settle(self.size_option, min(sizes))
        size = getattr(self, self.size_option)
        if self.weights_block is None:
            self.settle("weights_block", b.block_size if b.scale.two_level else size)
        if self.weights_block < size:
            raise InputError(
                f"{b} weights have a scale for every {self.weights_block} values, but the unit "
                f"takes one for every {size}; use {flag} {self.weights_block}"
            )

    @property
    def a(self) -> Format:
        return Format.parse(super().a, block_size=getattr(self, self.size_option))

    @property
    def b(self) -> Format:
        return Format.parse(super().b, block_size=self.weights_block)


@cache
def _all_numbers(fmt: Format) -> Format:
    """The format as multipliers see it: with the bits of NaN and infinity read as numbers."""
    return replace(fmt, special_codes=0)


def block_sums(spec: OperandSpec, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """The exact dot product of codes along the last axis, in the product of the two units.

    It is int64, or Python integers where that is too narrow.
    """
    whole = np.int64 if spec.sum_bits(a.shape[-1]) < 64 else object
    x, y = (_all_numbers(f).integers(c).astype(whole) for f, c in ((spec.a, a), (spec.b, b)))
    return (x * y).sum(axis=-1)


def scale_products(spec: OperandSpec, a: NDArray[Any], b: NDArray[Any]) -> tuple[Any, Any]:
    """The factor of two scale fields and the sum of their exponents, NaN or not."""
    (x, i), (y, j) = (
        scale.split(fields.astype(int) % (1 << scale.exponent_bits + scale.mantissa_bits))
        for scale, fields in ((spec.a.scale, a), (spec.b.scale, b))
    )
    return x * y, i + j


def nan_blocks(fmt: Format, codes: NDArray[Any], scales: NDArray[Any]) -> NDArray[np.bool_]:
    """Which blocks make a product NaN: by their scale, or by a NaN or infinite element."""
    found: NDArray[np.bool_] = (scales >= fmt.scale.nan) | fmt.is_special(codes).any(axis=-1)
    return found


def mostly_finite(fmt: Format, codes: NDArray[Any], rng: np.random.Generator) -> NDArray[Any]:
    """Blocks of codes with no special one, but for one in every tenth block."""
    if not fmt.special_codes:
        return codes
    finite = codes - fmt.is_special(codes) * fmt.special_codes
    rows = finite.reshape(-1, codes.shape[-1])
    for row in rows[rng.permutation(len(rows))[: 1 + len(rows) // 10]]:
        sign = rng.integers(2) << fmt.element_bits - 1
        row[rng.integers(len(row))] = sign + fmt.largest_code + 1 + rng.integers(fmt.special_codes)
    return rows.reshape(codes.shape)


def extreme_codes(fmt: Format) -> tuple[int, int]:
    """The codes of the largest and the most negative element, as multipliers see them."""
    values = _all_numbers(fmt).code_values
    return int(values.argmax()), int(values.argmin())


def operand_rows(
    spec: OperandSpec, lanes: int, rng: np.random.Generator, random_rows: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Ten rows of extremes and zeros, every pair of small formats' codes, then random rows."""
    sizes = (1 << spec.a.element_bits, 1 << spec.b.element_bits)
    ends = [(x, y) for x in (*extreme_codes(spec.a), 0) for y in (*extreme_codes(spec.b), 0)]
    ends.append((sizes[0] // 2, extreme_codes(spec.b)[0]))  # a sign bit alone
    parts = [np.repeat(ends, lanes, axis=0)]
    if sizes[0] * sizes[1] <= _EXHAUSTIVE_PAIRS:
        pairs = np.indices(sizes).reshape(2, -1).T
        parts.append(np.resize(rng.permutation(pairs), (len(pairs) + -len(pairs) % lanes, 2)))
    else:  # wide floats have too many pairs of ranges to leave to chance
        pairs = np.indices((1 << spec.a.range_bits, 1 << spec.b.range_bits)).reshape(2, -1).T
        pairs = np.resize(pairs, (len(pairs) + -len(pairs) % lanes, 2))
        steps = np.array([1 << spec.a.mantissa_bits, 1 << spec.b.mantissa_bits])
        parts.append(pairs * steps + rng.integers(0, steps, pairs.shape))
    parts.append(rng.integers(0, sizes, (random_rows * lanes, 2)))
    # Rows of one sign carry all the way up the sum, which mixed signs rarely do.
    agreeing = rng.integers(0, np.array(sizes) // 2, (random_rows // 4, lanes, 2))
    agreeing[::2, :, 0] += sizes[0] // 2
    rows = np.concatenate([*parts, agreeing.reshape(-1, 2)]).reshape(-1, lanes, 2)
    return rows[..., 0], rows[..., 1]


def operand_corners(spec: OperandSpec, a: NDArray[Any], b: NDArray[Any]) -> dict[str, Any]:
    sums, lanes = block_sums(spec, a, b), a.shape[-1]
    low, high = spec.product_range()
    range_pairs = {
        (x, y)
        for x, y in zip(_ranges(spec.a, a).tolist(), _ranges(spec.b, b).tolist(), strict=True)
    }
    corners = {
        "largest sum": (sums == high * lanes).any(),
        "most negative sum": (sums == low * lanes).any(),
        "zero sum": (sums == 0).any(),
        "sign bit alone": (a == 1 << spec.a.element_bits - 1).any(),
        "every pair of ranges": len(range_pairs) == 1 << spec.a.range_bits + spec.b.range_bits,
    }
    pairs = 1 << spec.a.element_bits + spec.b.element_bits
    if pairs <= _EXHAUSTIVE_PAIRS:
        corners["every operand pair"] = len(np.unique(a << spec.b.element_bits | b)) == pairs
    return corners


def _ranges(fmt: Format, codes: NDArray[Any]) -> NDArray[Any]:
    return (codes.reshape(-1) >> fmt.mantissa_bits) % (1 << fmt.range_bits)
