"""Every kind of element, scale and scale rule against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from blockspike import Format, InputError, quantize
from blockspike.sim_tests.tests.formats import exact

NAMES = (  # noqa: SIM905
    "bfp5 bfp2_s1 bfp5_s2 bbfp4_2_s2 bbfp3_0_s4 bbfp12_3_s10 int4 int13 e2m1_s3 e1m1 e2m0 e3m0_s2 "
    "e4m3 e5m2_s1 e6m1_s3 e7m0 mxfp8_e4m3 mxfp8_e5m2"
).split()
RULES = ["floor", "ceil", "nearest"]


def tricky_blocks(fmt, rng, dtype, count=24):
    """Blocks of four whose peaks and elements lie on and beside the points where rounding turns."""
    sizes = [size for size, _ in fmt.elements]
    tops = [sizes[-1], exact.TWO ** (exact.floor_log2(sizes[-1]) + 1)]
    rows = []
    for field in [0, 1, *rng.integers(0, len(fmt.scales) * 9 // 10, count)]:
        scale, half = fmt.scales[field], (fmt.scales[field] + fmt.scales[field + 1]) / 2
        peak = [tops[0] * scale, tops[1] * scale, tops[0] * half][rng.integers(3)]
        ties = [(sizes[k] + sizes[k + 1]) / 2 * scale for k in rng.integers(0, len(sizes) - 1, 3)]
        rows.append([peak, *ties])
    blocks = (np.array(rows, float) * rng.choice([-1, 1], (len(rows), 4))).astype(dtype)
    nudged = [np.nextafter(blocks, blocks * factor) for factor in (0, 2)]
    return np.vstack([blocks, *nudged, blocks[:2] / 64, np.zeros((1, 4), dtype)])


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rule", RULES)
def test_blocks_match_exact_arithmetic(name, rule):
    rng = np.random.default_rng(0)
    cases = [(5, np.float32, False), (8, np.float32, True), (8, np.float64, False)]
    for bits, dtype, truncate in cases:
        if name.startswith("mx") or "int" in name or "s10" in name:
            bits = Format.parse(name).exponent_bits  # a list of every wide scale is slow to make
        fmt = exact.definition(name, bits)
        blocks = tricky_blocks(fmt, rng, dtype)
        rounding = "truncate" if truncate else "nearest-even"
        t = quantize(
            blocks, name, block_size=4, exponent_bits=bits, scale_rule=rule, rounding=rounding
        )
        for block, *found in zip(blocks, t.scales, t.codes, t.dequantize(), strict=True):
            x = exact.fractions(block)
            field = exact.scale_field(fmt, max(map(abs, x)), rule)
            assert (found[0][0], found[1].tolist(), exact.fractions(found[2])) == (
                (field, *exact.encode(fmt, x, field, truncate))
            ), block


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("size", [2688.0, 3e-9, 1.7e30])
def test_nvfp4_matches_exact_arithmetic(rule, size):
    fmt = exact.definition("nvfp4", 4)
    blocks = tricky_blocks(fmt, np.random.default_rng(1), np.float32)
    blocks[0, 0] = 2688
    blocks *= np.float32(size / 2688)
    t = quantize(blocks, "nvfp4", scale_rule=rule)
    outer = exact.to_fp32(Fraction(float(np.abs(blocks).max())) / 2688)
    assert t.tensor_scale == outer
    for block, *found in zip(blocks, t.scales, t.codes, t.dequantize(), strict=True):
        x = [value / outer for value in exact.fractions(block)]
        field = exact.scale_field(fmt, max(map(abs, x)), rule)
        codes, values = exact.encode(fmt, x, field)
        assert (found[0][0], found[1].tolist()) == (field, codes)
        assert found[2].tolist() == [exact.to_fp32(value * outer) for value in values]


@pytest.mark.parametrize("name", ["mxfp4", "mxint8", "bfp3_s2", "bbfp4_2", "int4", "nvfp4"])
def test_search_is_never_worse_than_another_rule(name):
    x = np.random.default_rng(2).standard_t(4, (300, 16)).astype(np.float32)
    x[0], x[1, 0] = 0, np.nan
    errors = {
        rule: ((quantize(x, name, scale_rule=rule).dequantize() - x)[2:].astype(float) ** 2).sum(1)
        for rule in [*RULES, "search"]
    }
    for rule in RULES:
        assert (errors["search"] <= errors[rule] * (1 + 1e-5)).all()
        assert errors["search"].sum() < errors[rule].sum()
    t = quantize(x, name, scale_rule="search")
    assert t.scales[:2, 0].tolist() == [0, t.format.scale.nan]


def test_default_rules_and_sizes():
    x = np.random.default_rng(3).standard_normal(256)
    for name, rule, bits in (
        ("mxfp8_e4m3", "floor", 8.25),
        ("e2m3", "floor", 6 + 5 / 32),
        ("BBFP(4,2)_S2", "ceil", 6 + 7 / 32),
        ("int4", "ceil", 4 + 15 / 32),
        ("nvfp4", "nearest", 4.5),
    ):
        t = quantize(x, name)
        assert t.format.bits_per_value == bits
        assert np.array_equal(t.scales, quantize(x, name, scale_rule=rule).scales)
    assert Format.parse("int4") == Format.parse("bfp3_s10")
    t = quantize([31 * 1.75], "bfp5_s2")
    assert (t.scales.tolist(), t.exponents.tolist()) == ([19 << 2 | 3], [19])


@pytest.mark.parametrize(
    ("name", "nearest"),
    [
        ("bbfp4_7", "bbfp4_3"),
        ("bbfp4_4", "bfp4"),
        ("bbfp20_3", "bbfp12_3"),
        ("int2", "int3"),
        ("int16", "int13"),
        ("e5m10", "e5m2"),
        ("e0m3", "e1m3"),
        ("e1m0", "e1m1"),
        ("bfp5_s11", "bfp5_s10"),
        ("bfp5_s0", "bfp5"),
        ("mxfp4_s2", "e2m1_s2"),
        ("int4_s2", "bfp3_s2"),
        ("mxfp8_e4m4", "mxfp8_e4m3"),
    ],
)
def test_a_refusal_names_the_nearest_format(name, nearest):
    with pytest.raises(InputError, match=rf"nearest.* is {nearest}\b"):
        Format.parse(name)
    assert Format.parse(nearest).name == nearest
