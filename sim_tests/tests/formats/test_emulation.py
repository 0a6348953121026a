import numpy as np
import pytest

from blockspike import Format, InputError, quantize
from blockspike.golden.emulation import emulate
from blockspike.golden.formats import MX_FORMATS
from blockspike.golden.rounding import ROUNDINGS


@pytest.mark.parametrize("name", ["bbfp2_0", "bbfp4_2", "bbfp4_3", "bbfp12_0", "bfp5", *MX_FORMATS])
@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_emulation_equals_the_quantiser(name, rounding, dtype):
    rng = np.random.default_rng(0)
    powers = rng.integers(-155, 110, (3, 400, 1))
    x = (np.round(rng.standard_t(3, (3, 400, 45)) * 64) * 2.0**powers).astype(dtype)
    x[0, :3, 0] = np.nan, np.inf, -np.inf
    fmt = Format.parse(name, exponent_bits=8)
    for offset in (-1, 0, 1):
        expected = quantize(x, fmt, rounding=rounding, exponent_offset=offset).dequantize()
        np.testing.assert_array_equal(emulate(x, fmt, rounding, offset), expected)


def test_a_block_beyond_the_exponent_field_is_refused():
    with pytest.raises(InputError, match="exponent_bits=8"):
        emulate(np.array([1e9], np.float32), Format.parse("bbfp4_2"))
