"""Dot products and matrix products against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from blockspike import BlockTensor, Format
from blockspike.golden.linear import dot
from blockspike.golden.linear.matmul import accumulate_products


def to_fp32(x):
    """Nearest-even rounding of a fraction; a float for what is not finite."""
    if not isinstance(x, Fraction) or x == 0:
        return x
    top = x.numerator.bit_length() - x.denominator.bit_length()
    top -= Fraction(2) ** top > abs(x)
    step = Fraction(2) ** (max(top, -126) - 23)
    rounded = round(x / step) * step
    return rounded if abs(rounded) < 2**128 else float("inf") * (1 if x > 0 else -1)


def decode(code, field, m, o, bias):
    sign, flag, mantissa = code >> m + 1, code >> m & 1, code % 2**m
    return (-1) ** sign * mantissa * 2 ** (flag * (m - o)) * Fraction(2) ** (field - bias - m + 1)


def reference(a, b, i, j, m, o):
    fmt, total = a.format, Fraction(0)
    for k in range(a.exponents.shape[1]):
        fields = int(a.exponents[i, k]), int(b.exponents[j, k])
        if fmt.nan_exponent in fields:
            return float("nan")
        span = slice(k * fmt.block_size, (k + 1) * fmt.block_size)
        term = sum(
            decode(x, fields[0], m, o, fmt.bias) * decode(y, fields[1], m, o, fmt.bias)
            for x, y in zip(a.codes[i, span].tolist(), b.codes[j, span].tolist(), strict=True)
        )
        total = to_fp32(total + to_fp32(term))
    return float(total)


@pytest.mark.parametrize(
    ("m", "o", "size", "exponent_bits", "fields"),
    [
        (4, 2, 32, 5, (0, 32)),
        (8, 4, 8, 5, (10, 20)),
        (12, 0, 128, 5, (10, 20)),
        (4, 2, 4, 8, (48, 66)),  # subnormal sums
        (4, 2, 4, 8, (184, 191)),  # sums that overflow
        (12, 0, 64, 8, (30, 56)),
    ],
)
def test_products_match_exact_arithmetic(m, o, size, exponent_bits, fields):
    rng = np.random.default_rng(4)
    fmt = Format.parse(f"bbfp{m}_{o}", block_size=size, exponent_bits=exponent_bits)
    a, b = (
        BlockTensor(
            fmt,
            rng.integers(0, 2 ** (m + 2), (5, 3 * size - 1)).astype(fmt.code_dtype),
            rng.integers(*fields, (5, 3)).astype(np.uint8),
        )
        for _ in range(2)
    )
    a.codes[0], b.codes[0] = 2 ** (m + 1) - 1, 2 ** (m + 1) - 3  # the widest sum
    expected = np.array([[reference(a, b, i, j, m, o) for j in range(5)] for i in range(5)])

    sums = np.zeros((5, 5), np.float32)
    overflow = accumulate_products(sums, a, b)
    np.testing.assert_array_equal(sums, expected)
    assert overflow == np.isinf(expected).any()

    spec = dot.DotSpec(format=fmt.name, lanes=size, exponent_bits=exponent_bits)
    y = dot.model(spec, dot.row_products(a, b))["o"]["y"].view(np.float32)
    np.testing.assert_array_equal(y, expected.diagonal())
