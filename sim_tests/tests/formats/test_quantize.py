"""The quantiser against exact rational arithmetic that shares no code with it."""

from bisect import bisect_right
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blockspike import Format, InputError, from_hex, pack, quantize, to_hex, unpack

SHAPES = [(m, o) for m in range(2, 13) for o in range(m + 1)]  # o = m stands for BFP


def name_of(m, o):
    return f"bfp{m}" if o == m else f"bbfp{m}_{o}"


@cache
def ladder(m, o):
    """Every magnitude in order, with its flag and mantissa."""
    low = [(k, 0, k) for k in range(2**m)]
    return low + [(k * 2 ** (m - o), 1, k) for k in range(2**o, 2**m)]


def reference(block, m, o, rounding, bias):
    """The exponent field, codes and values of one block, by searching the ladder."""
    exact = [Fraction(float(x)) for x in block]
    peak = max(map(abs, exact))
    if peak == 0:
        return 0, [0] * len(block), exact
    top = peak.numerator.bit_length() - peak.denominator.bit_length()
    top -= Fraction(2) ** top > peak
    shared = max(top - (m - o), -bias)
    unit, steps = Fraction(2) ** (shared - m + 1), ladder(m, o)
    codes, values = [], []
    for x in exact:
        size = abs(x) / unit
        index = bisect_right(steps, size, key=lambda step: step[0]) - 1
        if rounding == "nearest-even" and index + 1 < len(steps):
            below, above = steps[index], steps[index + 1]
            middle = Fraction(below[0] + above[0], 2)
            index += size > middle or (size == middle and below[2] % 2 == 1)
        magnitude, flag, mantissa = steps[index]
        sign = int(x < 0 and magnitude > 0)
        codes.append((sign * (2 if o < m else 1) + flag) * 2**m + mantissa)
        values.append((-1) ** sign * magnitude * unit)
    return shared + bias, codes, values


def assert_matches(blocks, m, o, rounding, exponent_bits):
    t = quantize(
        blocks,
        name_of(m, o),
        rounding=rounding,
        block_size=4,
        exponent_bits=exponent_bits,
        flush=True,
    )
    bias = 2 ** (exponent_bits - 1) - 1
    for block, codes, exponent, values in zip(
        blocks, t.codes, t.exponents, t.dequantize(), strict=True
    ):
        found = (exponent[0], codes.tolist(), [Fraction(float(v)) for v in values])
        assert found == reference(block, m, o, rounding, bias), block


@pytest.mark.parametrize("rounding", ["nearest-even", "truncate"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_format_matches_exact_arithmetic(rounding, dtype):
    rng = np.random.default_rng(1)
    for m, o in SHAPES:
        # Few significant bits make ties; the first row is the tie just below 2^m.
        digits = rng.integers(-(2 ** (m + 2)), 2 ** (m + 2), (16, 4))
        blocks = digits * 2.0 ** rng.integers(-m - 2, 1, (16, 4))
        blocks[0] = [2 ** (2 * m - o) - 1, 2**m - 0.5, -0.5, 1.5]
        blocks /= 2.0 ** (2 * m)
        for exponent_bits, powers in ((5, (-30, 10)), (8, (-150, 120))):
            scaled = blocks * 2.0 ** rng.integers(*powers, (16, 1))
            assert_matches(np.vstack([blocks, scaled]).astype(dtype), m, o, rounding, exponent_bits)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False), min_size=4, max_size=4),
    st.sampled_from(SHAPES),
)
def test_any_float32_block_matches_exact_arithmetic(block, shape):
    assert_matches(np.array([block], np.float32), *shape, "nearest-even", 8)


def test_worked_example():
    x = [6.3, -2.25, 1.97, 0.3125, 0.05]
    assert quantize(x, "BBFP(4, 2)").dequantize().tolist() == [6.5, -2, 2, 0.25, 0]
    assert quantize(x, rounding="truncate").dequantize().tolist() == [6, -2, 1.875, 0.25, 0]
    assert quantize(x).codes.tolist() == [0b011101, 0b110100, 0b010100, 0b000010, 0]
    assert quantize(x).exponents.tolist() == [15]


def test_float64_is_rounded_once():
    assert quantize([32, 2.5 + 1e-12]).dequantize()[1] == 3


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_a_nan_block_leaves_the_others_alone(bad):
    x = np.ones(70)
    x[40] = bad
    t = quantize(x)
    assert t.exponents.tolist() == [13, 31, 13]
    assert not t.codes[32:64].any()
    assert np.isnan(t.dequantize()).tolist() == [32 <= k < 64 for k in range(70)]


def test_too_large_a_block_names_the_remedy():
    assert quantize([2.0**18 - 1]).exponents == 30
    with pytest.raises(InputError, match="exponent_bits=8"):
        quantize([2.0**18])
    assert quantize([2.0**129], exponent_bits=8).dequantize() == 2.0**129


@pytest.mark.parametrize("shape", [(), (1,), (33,), (0, 5), (3, 0), (2, 3, 45), (1100, 64)])
def test_blocks_stay_within_rows(shape):
    x = np.random.default_rng(2).standard_normal(shape)
    t = quantize(np.asfortranarray(x).reshape(shape).astype(">f8"))
    assert t.codes.shape == t.dequantize().shape == shape
    if x.size and x.ndim > 1:
        rows = x.reshape(-1, shape[-1])
        assert (t.dequantize().reshape(rows.shape)[-1] == quantize(rows[-1]).dequantize()).all()


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"format": "bbfp4_7"}, "overlap"),
        ({"format": "bfp13"}, "2 to 12"),
        ({"format": "nf4"}, "unknown format"),
        ({"format": "mxfp4", "exponent_bits": 5}, "takes 8"),
        ({"block_size": 24}, "block holds"),
        ({"rounding": "up"}, "unknown rounding"),
        ({"x": [1j]}, "real numbers"),
        ({"x": ["1"]}, "real numbers"),
        ({"x": [[1], [1, 2]]}, "do not form an array"),
    ],
)
def test_bad_settings_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        quantize(**{"x": [1.0]} | settings)


def test_hex_has_lane_zero_lowest_and_the_exponent_on_top():
    text = to_hex(quantize([6.3, -2.25, 1.97, 0.3125], block_size=4))
    word = 15 << 24 | 0b000010 << 18 | 0b010100 << 12 | 0b110100 << 6 | 0b011101
    assert text.splitlines()[1:] == [f"{word:08x}"]


@pytest.mark.parametrize("name", ["bbfp4_2", "bbfp12_3", "bfp2", "mxint8"])
@pytest.mark.parametrize("shape", [(), (0,), (3, 2, 21)])
def test_packing_loses_nothing(name, shape):
    fmt = Format.parse(name, block_size=8)
    t = quantize(np.random.default_rng(3).standard_normal(shape), fmt)
    edited = "\ufeff// mine\r\n\r\n" + to_hex(t).upper().replace("\n", " \r\n")
    for back in (unpack(pack(t), fmt, shape), from_hex(to_hex(t)), from_hex(edited)):
        assert back.format == fmt
        assert np.array_equal(back.codes, t.codes)
        assert np.array_equal(back.exponents, t.exponents)


def test_damaged_hex_is_refused():
    header, first, _ = to_hex(quantize(np.ones(64))).splitlines()
    for lines, cause in (
        ([first], "lacks"),
        ([header, first], "need 2 blocks"),
        ([header, first, "xyz"], "not a hexadecimal"),
        ([header, first, "f" + first], "197 bits"),
    ):
        with pytest.raises(InputError, match=cause):
            from_hex("\n".join(lines))
