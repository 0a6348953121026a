"""The MX formats against gfloat, which shares no code with them."""

import gfloat
import numpy as np
import pytest
from gfloat import formats

from blockspike import BlockTensor, Format, InputError, quantize

ORACLES = {
    "mxfp4": formats.format_info_mxfp4_e2m1,
    "mxfp6_e2m3": formats.format_info_mxfp6_e2m3,
    "mxfp6_e3m2": formats.format_info_mxfp6_e3m2,
    "mxfp8_e4m3": formats.format_info_mxfp8_e4m3,
    "mxfp8_e5m2": formats.format_info_mxfp8_e5m2,
    "mxint8": formats.format_info_mxint8,
}
MODES = {"nearest-even": gfloat.RoundMode.TiesToEven, "truncate": gfloat.RoundMode.TowardZero}

pytestmark = pytest.mark.parametrize("name", ORACLES)
roundings = pytest.mark.parametrize("rounding", MODES)


def elements(name):
    kind = ORACLES[name].etype
    return np.array([gfloat.decode_float(kind, code).fval for code in range(1 << kind.k)])


def assert_agrees(name, blocks, rounding):
    oracle, ours = ORACLES[name], quantize(blocks, name, rounding=rounding)
    negative_zero = None if oracle.etype.is_twos_complement else 1 << oracle.etype.k - 1
    for block, exponents, codes, values in zip(
        blocks.astype(float), ours.exponents, ours.codes, ours.dequantize(), strict=True
    ):
        scale = float(gfloat.compute_scale_amax(oracle.etype.emax, block))
        expected = list(gfloat.encode_block(oracle, scale, block / scale, MODES[rounding]))
        assert exponents.tolist() == expected[:1]
        assert codes.tolist() == [0 if code == negative_zero else code for code in expected[1:]]
        assert values.tolist() == list(gfloat.decode_block(oracle, expected))


def test_every_code_at_every_scale(name):
    fmt, oracle = Format.parse(name), ORACLES[name]
    assert fmt.bits_per_value * fmt.block_size == oracle.scale_bits + oracle.element_bits * oracle.k
    codes = np.tile(np.resize(np.arange(1 << fmt.element_bits), 256), (256, 1)).astype(np.uint8)
    exponents = np.repeat(np.arange(256, dtype=np.uint8), 8).reshape(256, 8)
    scales = [gfloat.decode_float(oracle.stype, field).fval for field in range(256)]
    expected = np.outer(scales, np.resize(elements(name), 256))
    np.testing.assert_array_equal(BlockTensor(fmt, codes, exponents).dequantize(), expected)


@roundings
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_random_blocks(name, rounding, dtype):
    rng = np.random.default_rng(0)
    blocks = rng.standard_t(3, (40, 32)) * 2.0 ** rng.integers(-20, 8, (40, 1))
    assert_agrees(name, blocks.astype(dtype), rounding)


@roundings
def test_every_tie_and_its_neighbours(name, rounding):
    grid = np.unique(np.abs(elements(name)))
    top = 2.0 ** (ORACLES[name].etype.emax + 1)
    grid = np.append(grid[grid < top], top)  # which also drops NaN
    marks = np.concatenate([grid[:-1], (grid[1:] + grid[:-1]) / 2]).astype(np.float32)
    values = np.concatenate([marks, np.nextafter(marks, 0), np.nextafter(marks, np.inf)])
    blocks = np.resize(np.concatenate([values, -values]), (len(values) // 15 + 1, 31))
    pinned = np.insert(blocks, 0, top / 2, axis=1)  # so that every block has the scale 1
    assert_agrees(name, pinned, rounding)


@roundings
def test_extreme_scales(name, rounding):
    rng = np.random.default_rng(1)
    powers = np.array([*range(-152, -118), *range(122, 129)])
    blocks = (rng.uniform(-1, 1, (len(powers), 32)) * 2.0 ** powers[:, None]).astype(np.float32)
    blocks[-1, :2] = np.finfo(np.float32).max, np.finfo(np.float32).min
    assert not blocks[0].any()
    assert_agrees(name, blocks, rounding)


def test_values_that_no_scale_can_hold(name):
    nan_block = quantize([1.0, np.inf], name)
    assert np.isnan(gfloat.decode_float(ORACLES[name].stype, int(nan_block.exponents[0])).fval)
    with pytest.raises(InputError, match="too large"):
        quantize([2.0 ** (128 + ORACLES[name].etype.emax)], name)
