"""The golden model against float64, the quantiser and the rules for special values."""

import numpy as np
import pytest
from scipy import special

from blockspike import quantize
from blockspike.golden.nonlinear.functions import SIGMOID, SOFTMAX, Function
from blockspike.golden.nonlinear.model import align, evaluate, reciprocals
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.nonlinear.tables import results
from blockspike.support.errors import InputError

INF, NAN = np.inf, np.nan
EVERY = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
TANH = Function("tanh", np.tanh, active=(-4, 4), below=-1, above=1)


def orders():
    return [EVERY, *(np.random.default_rng(seed).permutation(EVERY) for seed in range(4))]


def softmax_errors(x, **options):
    x = np.asarray(x, np.float16)
    exact = special.softmax(x.astype(float), axis=-1)
    y = evaluate("softmax", x, **options).astype(float)
    seen = exact > 1e-4
    return np.abs(y[seen] / exact[seen] - 1).max(), np.abs(y.sum(axis=-1) - 1).max()


@pytest.mark.parametrize(
    ("name", "exact", "limit"),
    [
        ("sigmoid", special.expit, lambda x: 2.0**-9),
        ("silu", lambda x: x * special.expit(x), lambda x: 2.0**-8 * np.maximum(1, abs(x))),
        ("gelu", lambda x: x * special.ndtr(x), lambda x: 2.0**-8 * np.maximum(1, abs(x))),
        ("tanh", np.tanh, lambda x: 2.0**-8),
    ],
)
def test_every_input_is_accurate_whatever_shares_its_block(name, exact, limit):
    spec = NonlinearSpec(custom=[TANH])
    # Beside a value at the end of the range, each input gets the coarsest step there is.
    beside = [np.stack([EVERY, np.full_like(EVERY, edge)], axis=1) for edge in (3.99, 7.99)]
    for x in [*orders(), *beside]:
        y = evaluate(name, x, spec)
        assert (np.isnan(y) == np.isnan(x)).all()
        finite = np.isfinite(x)
        x = x[finite].astype(float)
        assert (np.abs(y[finite] - exact(x)) <= limit(x)).all()


def test_infinities_take_the_asymptote_and_small_results_stay_precise():
    x = [-INF, INF, NAN, 0, -65504, 65504, 2.0**-20]
    np.testing.assert_array_equal(evaluate("sigmoid", x), [0, 1, NAN, 0.5, 0, 1, 0.5])
    for name in ("silu", "gelu"):
        np.testing.assert_array_equal(evaluate(name, x), [0, INF, NAN, 0, 0, 65504, 2.0**-21])


@pytest.mark.parametrize("length", [1, 2, 33, 1000, 8192])
@pytest.mark.parametrize("spread", [0, 0.1, 1, 3, 8, 3000])
def test_softmax_is_accurate(length, spread):
    rng = np.random.default_rng(length)
    shape = (50_000 // length, length)
    x = rng.normal(rng.choice([0, -40, 500], (shape[0], 1)), spread, shape)
    peaked, masked = x.copy(), np.where(rng.random(shape) < 0.5, -INF, x)
    peaked[:, -1] += rng.uniform(5, 17, shape[0])
    masked[:, -1] = x[:, -1]
    for rows in (x, peaked, masked):
        relative, row_sum = softmax_errors(rows)
        assert relative <= 0.015 and row_sum <= 0.005


def test_softmax_error_is_bounded_for_every_row():
    """An output is one exponential over a weighted mean of them, so their spread bounds it."""
    spec = NonlinearSpec()
    positions = np.arange(1 << 13, dtype=np.int32)
    table = np.ldexp(*results(SOFTMAX, True, spec.geometry))[0]
    ratios = []
    for block_peak in 1 << np.arange(13, dtype=np.int32):
        own = positions[: 2 * block_peak]
        aligned = align(np.stack([own, own * 0 + block_peak], axis=1), SOFTMAX, spec)[0][:, 0]
        ratios += [table[aligned] / np.exp(-(own + end) / 512) for end in (0, 1)]
    spread = np.concatenate(ratios).max() / np.concatenate(ratios).min()
    edges = 1 + np.arange(513) / 512
    reciprocal = max(np.abs(reciprocals() / 2048 * e - 1).max() for e in (edges[1:], edges[:-1]))
    cut_sum, rounding = 8192 * 2.0**-24 / table[0], 2.0**-11
    assert spread * (1 + reciprocal) * (1 + cut_sum) * (1 + rounding) < 1.015


def test_softmax_special_rows():
    rows = [[-INF, 1, -65504, 1], [-INF] * 4, [1, NAN, 2, 3], [INF, 0, 0, 0], [-65504] * 4]
    expected = [[0, 0.5, 0, 0.5], [0] * 4, [NAN] * 4, [NAN] * 4, [0.25] * 4]
    np.testing.assert_array_equal(evaluate("softmax", rows), expected)
    np.testing.assert_array_equal(evaluate("softmax", [[3.7], [-1e4]]), [[1], [1]])


def test_softmax_subtracts_exactly():
    x = np.random.default_rng(0).integers(-64, 64, (50, 40)) / 8
    for shift in (-200, 0.125, 100):
        np.testing.assert_array_equal(evaluate("softmax", x + shift), evaluate("softmax", x))


def test_the_clamp_and_the_interpolation_each_matter():
    x = np.random.default_rng(0).normal(0, 3, (200, 32))
    x[:, ::16] = -65504
    assert softmax_errors(x)[0] < 0.015
    assert 0.03 < softmax_errors(x, spec=NonlinearSpec(interpolate=False))[0] < 0.14
    assert softmax_errors(x, clamp=False)[0] > 1
    assert (evaluate("softmax", x, clamp=False)[:, ::16] == 0).all()


@pytest.mark.parametrize("name", ["bbfp10_5", "bfp10", "bbfp6_4", "bbfp4_0"])
def test_alignment_is_the_quantisers_truncation_plus_half_a_step(name):
    rng, spec = np.random.default_rng(0), NonlinearSpec(format=name)
    bits, fmt = spec.geometry.position_bits, spec.block_format
    positions = rng.integers(1 << bits, size=(500, 16)) >> rng.integers(bits, size=(500, 16))
    positions = (positions >> rng.integers(4, size=(500, 1))).astype(np.int32)
    blocks = quantize(positions, name, rounding="truncate", block_size=16)
    flags = blocks.codes.astype(int) >> fmt.mantissa_bits & 1
    steps = 2.0 ** (blocks.exponents.astype(int) - fmt.unit_bias + flags * fmt.range_step)
    expected = blocks.dequantize() + steps // 2
    np.testing.assert_array_equal(align(positions, SIGMOID, spec)[0], expected)


def test_every_sub_table_repeats_level_zero():
    spec = NonlinearSpec(custom=[TANH])
    for side in spec.entries.sides:
        values = np.ldexp(*results(*side, spec.geometry))
        for level, row in enumerate(values):
            reach = len(row) >> level
            np.testing.assert_array_equal(row[:reach], values[0, :reach])


@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (0, 5), (2, 3, 17)])
@pytest.mark.parametrize("name", ["softmax", "gelu"])
def test_shapes_are_kept(name, shape):
    y = evaluate(name, np.ones(shape))
    assert y.shape == shape and y.dtype == np.float16


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"function": "relu"}, "one or more of softmax"),
        ({"format": "mxfp4"}, "BBFP or BFP"),
        ({"format": "bbfp4_2", "address_bits": 7}, "more than the 4 mantissa bits"),
        ({"lanes": 12}, "--lanes must be one of"),
        ({"max_row": 0}, "--max-row must be from 1"),
        ({"function": "silu", "given_maximum": True}, "is for softmax"),
        ({"custom": [TANH, TANH]}, "share a name"),
    ],
)
def test_impossible_parameters_are_refused(options, reason):
    with pytest.raises(InputError, match=reason):
        NonlinearSpec(**options)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"name": "a b"}, "cannot be called"),
        ({"active": (1, 2)}, "active range"),
        ({"above": INF}, "asymptote"),
        ({"evaluate": np.log}, "narrow its active range"),
        ({"evaluate": np.sum}, "shaped as its input"),
        ({"evaluate": np.cos, "gated": True}, "leave out gated"),
    ],
)
def test_unusable_functions_are_refused(options, reason):
    with pytest.raises(InputError, match=reason):
        function = Function(**vars(TANH) | options)
        evaluate(function.name, [1.0], NonlinearSpec(custom=[function]))
