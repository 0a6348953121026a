"""The vector unit's model against float64 NumPy, and its multiplier against exact fractions."""

from fractions import Fraction

import numpy as np
import pytest

from blockspike.golden.vector.model import evaluate, times
from blockspike.golden.vector.spec import Operation, VectorSpec

SPECS = [VectorSpec(), VectorSpec(lanes=16, precision=24)]


@pytest.fixture
def rows():
    rng = np.random.default_rng(1)
    x = rng.standard_normal((40, 48)) * 10.0 ** rng.integers(-4, 6, (40, 1))
    return x.astype(np.float32), rng.standard_normal((40, 48)).astype(np.float32)


def result(spec, operation, x, y, scalar=1.0):
    values, overflow = evaluate(spec, operation, x, y, scalar)
    assert not overflow.any()
    return values


@pytest.mark.parametrize("spec", SPECS)
def test_rms_norm(spec, rows):
    x, gain = (v.astype(float) for v in rows)
    wanted = x * gain / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5)
    found = result(spec, Operation.NORMALISE, rows[0], rows[1] * np.float32(48**0.5), 48e-5)
    np.testing.assert_allclose(found, wanted, rtol=2.0**-8.5)


@pytest.mark.parametrize("spec", SPECS)
def test_centring_and_rotation(spec, rows):
    x, angles = rows[0].astype(float), rows[1][:, ::2].astype(float)
    size = np.abs(x).max(axis=1, keepdims=True)
    centred = result(spec, Operation.CENTRE, rows[0], 0, 1 / 48)
    assert np.abs((centred - (x - x.mean(axis=1, keepdims=True))) / size).max() < 2.0**-12
    turns = np.exp(1j * angles).view(float).astype(np.float32)
    wanted = (x.view(complex) * np.exp(1j * angles)).view(float)
    assert np.abs((result(spec, Operation.ROTATE, rows[0], turns) - wanted) / size).max() < 2.0**-10


def test_a_residual_stream_holds_small_values_beside_large_ones():
    x, y = np.float32([1e5, 1e-2, 1e5, 0]), np.float32([1e-2, 1e-2, -1e5, -0.0])
    assert result(SPECS[0], Operation.ADD, x, y).tobytes() == (x + y).tobytes()


@pytest.mark.parametrize("spec", SPECS)
def test_products_round_once_to_nearest_even(spec):
    bits, rng = spec.precision, np.random.default_rng(2)
    a, b = rng.integers(1 << bits - 1, 1 << bits, (2, 2000))
    b[:500] = 3 << bits - 2  # half of these products are ties
    for x, y, found in zip(
        a.tolist(), b.tolist(), times(spec, a.astype("f4"), b.astype("f4")), strict=True
    ):
        step = 1 << (x * y).bit_length() - bits
        assert int(found) == round(Fraction(x * y, step)) * step


@pytest.mark.parametrize("operation", [Operation.ADD, Operation.MULTIPLY, Operation.NORMALISE])
def test_overflow_is_flagged_and_a_given_nan_is_not(operation):
    large, given = np.full(4, 3e38, np.float32), np.float32([np.nan, 1, 1, 1])
    assert evaluate(SPECS[0], operation, large, large, 1)[1].all()
    values, overflow = evaluate(SPECS[0], operation, given, given, 1)
    assert np.isnan(values[0]) and not overflow.any()
