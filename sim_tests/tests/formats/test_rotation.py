import numpy as np
import pytest

from blockspike import BlockTensor, Format, InputError, quantize
from blockspike.golden.linear.matmul import accumulate_products
from blockspike.sim_tests.tests.formats import exact


@pytest.mark.parametrize(
    ("name", "size", "bits", "width", "shift", "powers"),
    [
        ("bfp5", 32, 5, 9, 3, (-24, 10)),
        ("bfp3_s3", 16, 5, 6, 2, (-24, 10)),
        ("bbfp4_2_s2", 8, 8, 8, 2, (-150, 122)),
        ("bbfp12_4", 128, 5, 18, 4, (-5, 5)),
    ],
)
def test_activations_match_integer_butterflies(name, size, bits, width, shift, powers):
    rng, fmt = np.random.default_rng(0), exact.definition(name, bits)
    digits = np.rint(rng.standard_t(3, (1024 // size, size)) * 2**width) / 2 ** (width + 2)
    digits[0] = 2 - 2.0**-width  # rounds up to more than the aligned width holds
    digits[1] = np.nextafter(np.float32(2.0**-width), 0) + (np.arange(size) == 0)  # below a tie
    blocks = (digits * 2.0 ** rng.integers(*powers, (len(digits), 1))).astype(np.float32)
    t = quantize(blocks, name, block_size=size, exponent_bits=bits, rotate=True, scale_rule="ceil")
    rotated = t.format.rotation.apply(blocks)
    for block, turned, scales, codes in zip(blocks, rotated, t.scales, t.codes, strict=True):
        y = exact.rotate(exact.fractions(block), width, 2 - 2 ** (bits - 1), shift)
        assert exact.fractions(turned) == y
        field = exact.scale_field(fmt, max(map(abs, y)), "ceil")
        assert (scales[0], codes.tolist()) == (field, exact.encode(fmt, y, field)[0])


@pytest.mark.parametrize(("size", "weights_size"), [(16, 16), (32, 32), (8, 128), (32, 16)])
def test_rotations_cancel_and_padding_never_shows(size, weights_size):
    x, w = np.random.default_rng(1).standard_normal((2, 5, 75))
    a = quantize(x, "bfp11", block_size=size, rotate=True)
    b = quantize(w, Format.parse("int12", block_size=weights_size).weights_for(a.format))
    assert a.shape == b.shape == x.shape
    np.testing.assert_allclose(a.dequantize(), x, atol=0.005)
    np.testing.assert_allclose(b.dequantize(), w, atol=0.005)
    sums = np.zeros((5, 5), np.float32)
    accumulate_products(sums, a, b)
    np.testing.assert_allclose(sums, x @ w.T, atol=0.04)


def test_rotation_spreads_an_outlier():
    x = np.random.default_rng(2).standard_normal((200, 32))
    x[:, 3] *= 30
    plain, rotated = (quantize(x, "bfp4", rotate=turn).dequantize() - x for turn in (False, True))
    assert rotated.std() < 0.5 * plain.std()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_nan_stays_in_its_block(bad):
    x = np.ones(96, np.float32)
    x[40] = bad
    t = quantize(x, "bfp5", rotate=True)
    assert not t.codes[32:64].any()
    np.testing.assert_array_equal(t.dequantize(), np.repeat([1, np.nan, 1], 32))


def test_the_largest_floats_rotate_or_are_refused():
    x = np.full(32, 2.0**127, np.float32)
    assert (quantize(x, "bbfp4_2", exponent_bits=8, rotate=True).dequantize() == x).all()
    with pytest.raises(InputError, match="too large"):
        quantize(np.full(32, 1e308), exponent_bits=8, rotate=True)


def test_misuse_is_refused():
    a = quantize(np.ones((1, 32)), rotate=True)
    with pytest.raises(InputError, match="weights_for"):
        accumulate_products(np.zeros((1, 1), np.float32), a, a)
    with pytest.raises(InputError, match="whole blocks"):
        BlockTensor(a.format, a.codes[:, :20], a.scales)
