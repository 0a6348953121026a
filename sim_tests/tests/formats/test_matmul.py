"""Products of mixed formats against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from blockspike import BlockTensor, Format, quantize
from blockspike.golden.linear.matmul import accumulate_products
from blockspike.sim_tests.tests.formats import exact

LENGTH = 70


def operand(name, size, rng, fields):
    """Random codes and scales, and their values. The first row has the largest elements."""
    fmt = Format.parse(name, block_size=size)
    definition = exact.definition(name, fmt.exponent_bits)
    picks = rng.integers(0, len(definition.elements), (4, LENGTH))
    signs = rng.integers(0, 2, picks.shape)
    picks[0], signs[0], picks[0, ::7] = -1, 0, 1
    scales = (rng.uniform(*fields, (4, -(-LENGTH // size))) * len(definition.scales)).astype(int)
    sizes, codes = np.moveaxis(np.array(definition.elements, object)[picks], -1, 0)
    factors = np.array(definition.scales, object)[scales].repeat(size, axis=1)[:, :LENGTH]
    codes = (codes + signs * definition.sign).astype(fmt.code_dtype)
    return BlockTensor(fmt, codes, scales.astype(fmt.scale.dtype)), sizes * factors * (
        1 - 2 * signs
    )


@pytest.mark.parametrize(
    ("a_name", "a_size", "b_name", "b_size", "fields"),
    [
        ("bfp5_s2", 32, "bfp5_s2", 32, (0, 1)),
        ("bbfp4_2_s4", 32, "bbfp4_2_s3", 32, (0.4, 0.6)),
        ("bfp7", 16, "int4", 128, (0.4, 0.6)),
        ("e2m1_s3", 32, "nvfp4", 16, (0, 1)),
        ("mxfp8_e4m3", 32, "mxfp8_e4m3", 32, (0.45, 0.55)),
        ("mxfp8_e5m2", 32, "mxfp8_e5m2", 32, (0.45, 0.55)),
        ("mxfp8_e5m2", 8, "mxfp8_e4m3", 64, (0.15, 0.2)),  # subnormal sums
        ("mxfp8_e5m2", 32, "mxfp8_e5m2", 32, (0.66, 0.72)),  # sums that overflow
        ("e7m0", 4, "e6m1_s3", 4, (0, 1)),
        ("bbfp12_0_s4", 64, "int13", 64, (0.4, 0.6)),
    ],
)
def test_products_match_exact_arithmetic(a_name, a_size, b_name, b_size, fields):
    rng, size = np.random.default_rng(0), min(a_size, b_size)
    (a, x), (b, y) = operand(a_name, a_size, rng, fields), operand(b_name, b_size, rng, fields)
    sums = (rng.standard_normal((4, 4)) * np.eye(4)).astype(np.float32)
    expected = np.empty((4, 4))
    for i, j in np.ndindex(4, 4):
        total, products = Fraction(float(sums[i, j])), x[i] * y[j]
        for start in range(0, LENGTH, size):
            total = exact.to_fp32(total + exact.to_fp32(products[start : start + size].sum()))
        expected[i, j] = total
    overflow = accumulate_products(sums, a, b)
    np.testing.assert_array_equal(sums, expected)
    assert overflow == (not np.isfinite(expected).all())


def test_a_tiny_product_decides_a_tie_that_float64_would_not_see():
    a = quantize([[2.0**15, 8, 2.0**-16], [2.0**15, 8, 0]], "mxfp8_e5m2")
    sums = np.zeros((2, 2), np.float32)
    accumulate_products(sums, a, a)
    assert sums.tolist() == [[2**30 + 128, 2**30], [2**30, 2**30]]


@pytest.mark.parametrize(("name", "code"), [("mxfp8_e4m3", 0xFF), ("mxfp8_e5m2", 0x7C)])
def test_a_special_code_makes_its_results_nan(name, code):
    a, b = quantize(np.ones((2, 64)), name), quantize(np.eye(2, 64), name)
    a.codes[1, 0], sums = code, np.zeros((2, 2), np.float32)
    assert not accumulate_products(sums, a, b)
    np.testing.assert_array_equal(sums, [[1, 1], [np.nan, np.nan]])


@pytest.mark.parametrize("name", ["bbfp4_2", "mxfp8_e4m3"])
@pytest.mark.parametrize("rows", [1, 3, 300])
def test_tiling_changes_no_bit(name, rows):
    rng = np.random.default_rng(1)
    a, b = (quantize(rng.standard_t(2, (count, 320)), name) for count in (rows, 1100))
    sums, expected = np.zeros((2, rows, 1100), np.float32)
    accumulate_products(sums, a, b)
    x, y = (t.dequantize().astype(float).reshape(-1, 10, 32) for t in (a, b))
    for k in range(10):
        expected += (x[:, k] @ y[:, k].T).astype(np.float32)
    np.testing.assert_array_equal(sums, expected)
