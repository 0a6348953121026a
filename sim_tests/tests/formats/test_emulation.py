import numpy as np
import pytest

from blockspike import Format, InputError, quantize
from blockspike.golden.emulation import emulate
from blockspike.golden.formats import NAMED_FORMATS
from blockspike.golden.rounding import ROUNDINGS


@pytest.mark.parametrize(
    "name", ["bbfp2_0", "bbfp4_3_s2", "bbfp12_0", "e3m0", "int5", *NAMED_FORMATS]
)
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_emulation_equals_the_quantiser(name, rounding, dtype):
    rng = np.random.default_rng(0)
    powers = rng.integers(-155, 110, (3, 60, 1))
    x = (np.round(rng.standard_t(3, (3, 60, 45)) * 64) * 2.0**powers).astype(dtype)
    x[0, :3, 0] = np.nan, np.inf, -np.inf
    fmt = Format.parse(name, exponent_bits=max(Format.parse(name).exponent_choices))
    for offset, rule in ((-1, None), (0, "search"), (1, "nearest")):
        t = quantize(x, fmt, rounding=rounding, exponent_offset=offset, scale_rule=rule)
        found = emulate(x, fmt, rounding, offset, scale_rule=rule)
        np.testing.assert_array_equal(found.astype(t.dequantize().dtype), t.dequantize())


@pytest.mark.parametrize("name", ["bfp5_s2", "nvfp4"])
def test_rotation_is_emulated_too(name):
    x = np.random.default_rng(1).standard_t(3, (9, 45)).astype(np.float32)
    fmt = Format.parse(name, rotate=True)
    for side in (fmt, Format.parse(fmt, block_size=64).weights_for(fmt)):
        np.testing.assert_allclose(emulate(x, side), quantize(x, side).dequantize(), atol=2e-6)


def test_each_row_may_have_its_own_tensor_scale():
    x = np.random.default_rng(2).standard_normal((2, 3, 40)) * np.logspace(-9, 9, 3)[:, None]
    x, fmt = x.astype(np.float32), Format.parse("nvfp4")
    rows = [[quantize(row, fmt).dequantize() for row in matrix] for matrix in x]
    np.testing.assert_array_equal(emulate(x, fmt, per_row=True), rows)


def test_a_block_beyond_the_exponent_field_is_refused():
    with pytest.raises(InputError, match="exponent_bits=8"):
        emulate(np.array([1e9], np.float32), Format.parse("bbfp4_2"))


@pytest.mark.parametrize("settings", [{}, {"rotate": True}, {"format": "int4"}])
def test_a_tiny_tensor_is_refused_but_flushed_in_emulation(settings):
    x = np.full((2, 32), 1e-9, np.float32)
    x[1, 0] = np.nan
    with pytest.raises(InputError, match=r"too small.*exponent_bits=8"):
        quantize(x, **settings)
    flushed = quantize(x, **settings, flush=True)
    assert not flushed.codes.any()
    assert not emulate(x[0], flushed.format).any()
    np.testing.assert_allclose(quantize(x, **settings, exponent_bits=8).dequantize()[0], 1e-9, 0.1)


def test_the_least_tensor_that_is_not_tiny():
    least = 2.0**-13  # BBFP(4,2)'s shared exponent is then -15
    assert quantize([least, 1e-30]).dequantize().tolist() == [least, 0]
    for x, name in ((np.nextafter(least, 0), "bbfp4_2"), (1e-300, "mxint8"), (1e-45, "nvfp4")):
        with pytest.raises(InputError, match="too small"):
            quantize([0, -x], name)
