"""What every unit that multiplies blocks has in common: two formats, and operands to test."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import EXPONENT_BITS, Format
from blockspike.golden.spec import Spec, option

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
        self.a, self.b  # noqa: B018 - refuses exponent bits that a format cannot have

    @property
    def a(self) -> Format:
        return Format.parse(self.activations_format, exponent_bits=self.exponent_bits)

    @property
    def b(self) -> Format:
        return Format.parse(self.weights_format, exponent_bits=self.exponent_bits)

    @property
    def label(self) -> str:
        return self.format

    @property
    def unit_bias(self) -> int:
        """A block sum's unit is 2^(the sum of the two exponent fields - unit_bias)."""
        return self.a.unit_bias + self.b.unit_bias

    def product_range(self) -> tuple[int, int]:
        ends = [
            x * y
            for x in (self.a.smallest, self.a.largest)
            for y in (self.b.smallest, self.b.largest)
        ]
        return min(ends), max(ends)

    def sum_bits(self, terms: int) -> int:
        """The width of a two's complement sum of this many products, which cannot overflow."""
        low, high = self.product_range()
        return max((-low * terms - 1).bit_length(), (high * terms).bit_length()) + 1


def block_sums(spec: OperandSpec, a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.int64]:
    """The exact dot product of codes along the last axis, in the product of the two units."""
    return (spec.a.integers(a) * spec.b.integers(b)).sum(axis=-1)


def extreme_codes(fmt: Format) -> tuple[int, int]:
    """The codes of the largest and the most negative element."""
    values = fmt.integers(np.arange(1 << fmt.element_bits))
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
