"""Dot products and matrix products against exact rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest
from gfloat import decode_float, formats

from blockspike import BlockTensor, Format, quantize
from blockspike.golden.linear import array, dot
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


def small_float(info):
    return lambda code: decode_float(info, code).fval


def sign_magnitude(m):
    return lambda code: (-1) ** (code >> m) * (code % 2**m) / 2 ** (m - 1)


def finer_scale(n):
    return lambda field: (1 + field % 2**n / 2**n) * 2.0 ** ((field >> n) - 15)


E2M1, E4M3 = small_float(formats.format_info_ocp_e2m1), small_float(formats.format_info_ocp_e4m3)
E8M0 = small_float(formats.format_info_ocp_e8m0)
#: What an element and a scale stand for, by gfloat or from the definition.
MEANINGS = {
    "mxfp8_e4m3": (E4M3, E8M0),
    "mxfp8_e5m2": (small_float(formats.format_info_ocp_e5m2), E8M0),
    "nvfp4": (E2M1, E4M3),
    "e2m1_s3": (E2M1, finer_scale(3)),
    "bfp5_s2": (sign_magnitude(5), finer_scale(2)),
    "int4": (sign_magnitude(3), finer_scale(10)),
}


def exact_values(name, codes, field):
    element, scale = MEANINGS[name]
    return [element(int(code)) * scale(int(field)) for code in codes]  # float64 holds these


def exact_term(a, b):
    if not np.isfinite([a, b]).all():
        return float("nan")
    return to_fp32(sum(Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)))


@pytest.mark.parametrize(
    ("a_name", "b_name"),
    [
        ("mxfp8_e5m2", "mxfp8_e5m2"),
        ("mxfp8_e4m3", "int4"),
        ("e2m1_s3", "nvfp4"),
        ("bfp5_s2", "bfp5_s2"),
        ("mxfp8_e5m2", "mxfp8_e4m3"),
    ],
)
def test_each_term_is_the_exact_product_rounded_once(a_name, b_name):
    spec = dot.DotSpec(activations_format=a_name, weights_format=b_name, lanes=8)
    beats = dot.stimulus(spec, np.random.default_rng(0))["i"]
    numbers = (beats["a_exponent"] < spec.a.scale.nan) & (beats["b_exponent"] < spec.b.scale.nan)
    assert np.isnan(dot.terms(spec, beats)[~numbers]).all()
    beats = {name: rows[numbers][::3] for name, rows in beats.items()}
    a = map(exact_values, [a_name] * len(numbers), beats["a"], beats["a_exponent"])
    b = map(exact_values, [b_name] * len(numbers), beats["b"], beats["b_exponent"])
    expected = [float(exact_term(x, y)) for x, y in zip(a, b, strict=True)]
    assert np.isfinite(expected).sum() > 100
    np.testing.assert_array_equal(dot.terms(spec, beats), expected)


def test_the_array_gives_the_exact_sum_and_product_of_scales():
    spec = array.ArraySpec(format="e2m1_s3", weights_format="nvfp4", columns=1)
    inputs = array.stimulus(spec, np.random.default_rng(0))
    out, i, w = array.model(spec, inputs)["o"], inputs["i"], inputs["w"]
    tiles = np.cumsum(i["last"]) - i["last"]
    for k in np.flatnonzero(~out["nan"][:, 0]):
        a = exact_values("e2m1_s3", i["codes"][k], i["exponent"][k])
        b = exact_values("nvfp4", w["codes"][tiles[k]], w["exponents"][tiles[k], 0])
        power, factor = divmod(int(out["exponents"][k, 0]), 256)
        assert out["sums"][k, 0] * factor * 2.0 ** (power - spec.unit_bias) == np.dot(a, b)


def test_a_block_of_weights_spans_several_of_activations():
    x, w = np.random.default_rng(0).normal(size=(2, 3, 300))
    spec = dot.DotSpec(activations_format="mxint8", weights_format="int4", weights_block=128)
    a, b = quantize(x, spec.a), quantize(w, spec.b)
    assert b.scales.shape == (3, 3)
    y = dot.model(spec, dot.row_products(a, b))["o"]["y"].view(np.float32)
    exact = (a.dequantize().astype(float) * b.dequantize()).sum(axis=1)
    np.testing.assert_allclose(y, exact, atol=1e-5)
