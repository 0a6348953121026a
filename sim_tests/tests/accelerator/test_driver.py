"""The driver on both back ends, and the cycle model against the hardware's counters."""

import hashlib

import numpy as np
import pytest

from blockspike import (
    AcceleratorSpec,
    Driver,
    GoldenBackend,
    InputError,
    Layer,
    LayerShape,
    RtlBackend,
    chain_cost,
    quantize,
)
from blockspike.golden.nonlinear.functions import Function
from blockspike.hdl.accelerator.units import ACCELERATOR

SPEC = AcceleratorSpec(rows=8, columns=4, input_blocks=96, output_words=128, max_row=256)
SMALL = AcceleratorSpec(**ACCELERATOR.presets[0])


def rounded(x, spec=SPEC):
    return quantize(x, block_size=spec.rows).dequantize().astype(float)


def tiled(spec):
    """The model with the chip's own buffers, and so with its tiling."""
    backend = GoldenBackend(spec)
    backend.spec = spec
    return Driver(backend)


def random_chain(rng):
    widths = rng.integers(1, rng.choice([12, 33, 120]), rng.integers(2, 5)).tolist()
    layers, shapes = [], []
    for inputs, outputs in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        function = rng.choice([None, None, "silu", "softmax" if outputs <= 32 else None])
        visible = int(rng.integers(3)) if function == "softmax" else 0
        bias = rng.standard_normal(outputs) if rng.random() < 0.5 else None
        layers.append(Layer(rng.standard_normal((outputs, inputs)) / 4, bias, function, visible))
        shapes.append(LayerShape(inputs, outputs, bias is not None, function, visible))
    return rng.standard_normal((rng.integers(1, rng.choice([4, 40])), widths[0])), layers, shapes


def test_the_verilog_matches_the_model_and_the_cycle_model():
    rng, errors = np.random.default_rng(2), []
    for _ in range(20):
        x, layers, shapes = random_chain(rng)
        hardware = RtlBackend(SMALL)
        y = Driver(hardware).chain(x, layers)
        assert y.tobytes() == Driver(GoldenBackend(SMALL)).chain(x, layers).tobytes()
        predicted, counted = chain_cost(SMALL, len(x), shapes), hardware.counters
        errors.append(abs(predicted.cycles / counted["busy_cycles"] - 1))
        for name in ("array_cycles", "beats_in", "beats_out"):
            assert getattr(predicted, name) == counted[name]
        assert predicted.offchip_bits == 64 * (counted["beats_in"] + counted["beats_out"])
    assert max(errors) < 0.06 and np.mean(errors) < 0.02


def test_the_verilog_quantises_and_reports_faults():
    driver, x = Driver(RtlBackend(SMALL)), np.random.default_rng(2).standard_normal((7, 3, 45))
    with pytest.raises(InputError, match="FP16"):
        driver.matmul([[300.0]], [[300.0]], function="silu")
    assert np.array_equal(driver.quantize(x).dequantize(), rounded(x, SMALL))


@pytest.mark.parametrize("columns", [1, 6, 32])
def test_products_keep_the_first_release_s_bits(columns):
    """The digest is of what commit 9a27ef5 gives. Rows this long go in parts."""
    rng = np.random.default_rng(7)
    x, w = rng.integers(-999, 1000, (70, 1300)) / 64, rng.integers(-999, 1000, (45, 1300)) / 512
    y = tiled(AcceleratorSpec(columns=columns, input_blocks=32)).matmul(x, w, np.arange(45) / 3)
    assert hashlib.sha256(y.tobytes()).hexdigest()[:16] == "5675c1e397ed37f2"


@pytest.mark.parametrize(
    "options",
    [
        {"format": "bfp5_s2", "rotate": True, "scale_rule": "nearest"},
        {"format": "mxint8", "weights_format": "int4", "weights_block": 128, "input_blocks": 8},
        {"format": "mxfp8_e5m2", "chain": 4},
        {"format": "e2m1_s3", "weights_format": "nvfp4"},
    ],
)
def test_every_family_of_formats_multiplies(options):
    spec, rng = AcceleratorSpec(**options), np.random.default_rng(5)
    x, w, bias = rng.standard_normal((7, 320)), rng.standard_normal((37, 320)), np.arange(37.0)
    a, b = (
        quantize(values, fmt, scale_rule=spec.scale_rule).dequantize().astype(float)
        for values, fmt in ((x, spec.activations), (w, spec.weights))
    )
    np.testing.assert_allclose(tiled(spec).matmul(x, w, bias), a @ b.T + bias, atol=1e-4)


def test_a_causal_mask_restarts_for_each_matrix_of_a_batch():
    y = tiled(SMALL).matmul(np.ones((4, 3, 8)), np.ones((3, 8)), function="softmax", visible=1)
    np.testing.assert_allclose(y, [np.tri(3) / np.tri(3).sum(1, keepdims=True)] * 4, atol=0.01)


@pytest.mark.parametrize("mask", [-np.inf, -1e9, -1e60, np.finfo(np.float32).min])
@pytest.mark.parametrize("backend", [GoldenBackend, RtlBackend])
def test_a_bias_may_mask(backend, mask):
    y = Driver(backend(SMALL)).matmul(np.ones((1, 8)), np.ones((2, 8)), [0, mask], "softmax")
    assert y[0].tolist() == [pytest.approx(1, abs=0.01), 0]


def test_a_user_s_function_reaches_the_chip():
    tanh = Function("tanh", np.tanh, active=(-4, 4), below=-1, above=1)
    x = np.linspace(-3, 3, 25)[:, None]
    y = Driver(GoldenBackend(AcceleratorSpec(custom=(tanh,)))).matmul(x, [[1]], function="tanh")
    np.testing.assert_allclose(y, np.tanh(quantize(x).dequantize()), atol=0.005)


def test_the_model_computes_what_numpy_does():
    rng = np.random.default_rng(3)
    x, w, bias = rng.standard_normal((2, 9, 50)), rng.standard_normal((13, 50)), np.arange(13.0)
    driver, product = Driver(GoldenBackend(SPEC)), rounded(x) @ rounded(w).T
    np.testing.assert_allclose(driver.matmul(x, w, bias), product + bias, atol=1e-5)
    silu = product / (1 + np.exp(-product))
    np.testing.assert_allclose(driver.matmul(x, w, function="silu"), silu, atol=0.01, rtol=0.01)
    scores = np.exp(product[0]) * np.tri(9, 13, 1)
    found = driver.matmul(x[0], w, function="softmax", visible=2)
    np.testing.assert_allclose(found, scores / scores.sum(axis=1, keepdims=True), atol=0.01)
    assert not np.triu(found, 2).any()


def test_a_chain_gives_what_its_layers_do_in_turn():
    rng = np.random.default_rng(4)
    x, up, down = (rng.standard_normal(shape) for shape in ((5, 20), (37, 20), (6, 37)))
    driver = Driver(GoldenBackend(SPEC))
    chained = driver.chain(x, [Layer(up, function="gelu"), Layer(down)])
    assert np.array_equal(chained, driver.matmul(driver.matmul(x, up, function="gelu"), down))


def test_float64_operands_are_rounded_once():
    x = np.array([[32, 2.5 + 1e-12, 3.5 - 1e-12, -2.5 - 1e-12, 1e-300]])
    assert Driver().quantize(x).dequantize().tolist() == [[32, 3, 3, -3, 0]]


def test_nan_stays_in_its_row_and_column():
    x, w = np.ones((3, 40)), np.ones((4, 40))
    x[1, 39] = w[2, 0] = np.nan
    assert np.array_equal(np.isnan(Driver().matmul(x, w)), np.isnan(x @ w.T))


def test_loading_and_storing_overlap_the_work():
    spec, shapes = (
        AcceleratorSpec(),
        [LayerShape(576, 1536, function="silu"), LayerShape(1536, 576)],
    )
    assert chain_cost(spec, 512, shapes).utilisation(spec) > 0.85
    one_row = chain_cost(spec, 1, shapes)
    assert 2 * 576 * 1536 * spec.weights.bits_per_value / spec.bus_bits > 0.95 * one_row.cycles


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((np.ones((2, 3)), np.ones((3, 2))), "out x in"),
        ((np.ones((2, 3)), np.ones(3)), "must be a matrix"),
        ((np.ones((2, 0)), np.ones((3, 0))), "no values"),
        ((np.ones(3), np.ones((2, 3)), np.ones(3)), "bias must have 2"),
        ((np.ones(3), quantize(np.ones((2, 3)), "bfp4")), "the weights are bfp4"),
        ((np.ones(3), np.ones((2, 3)), None, "tanh"), "no function 'tanh'"),
        ((np.ones(3), np.ones((300, 3)), None, "softmax"), "--max-row"),
        ((np.ones(3), np.ones((2, 3)), None, None, 1), "only for softmax"),
        (([1e6], [[1]]), "--exponent-bits 8"),
        (([1e-6], [[1]]), "too small"),
        (([1], [[1]], [np.inf]), "FP32's range"),
        (([1], [[1]], [-np.inf], "silu"), "FP32's range"),
        (([1], [[1]], [1e9], "softmax"), "FP16"),
        (([1e60], [[1]]), "beyond FP32"),
    ],
)
def test_bad_operands_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Driver(GoldenBackend(SPEC)).matmul(*arguments)
