"""The driver on both back ends, and the cycle model against the hardware's counters."""

from dataclasses import replace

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
from blockspike.runtime.tiling import passes

SPEC = AcceleratorSpec(rows=8, columns=4, input_blocks=96, output_words=128, max_row=256)


def rounded(x):
    return quantize(x, block_size=SPEC.rows).dequantize().astype(float)


def random_chain(rng):
    widths = rng.integers(1, rng.choice([12, 60, 250]), rng.integers(2, 5)).tolist()
    layers, shapes = [], []
    for inputs, outputs in zip(widths, widths[1:], strict=False):  # noqa: RUF007
        function = rng.choice([None, None, "softmax", "sigmoid", "silu", "gelu"])
        visible = int(rng.integers(3)) if function == "softmax" else 0
        bias = rng.standard_normal(outputs) if rng.random() < 0.5 else None
        layers.append(Layer(rng.standard_normal((outputs, inputs)) / 4, bias, function, visible))
        shapes.append(LayerShape(inputs, outputs, bias is not None, function, visible))
    return rng.standard_normal((rng.integers(1, rng.choice([4, 70])), widths[0])), layers, shapes


def test_the_verilog_matches_the_model_and_the_cycle_model():
    rng = np.random.default_rng(2)
    cases = [random_chain(rng) for _ in range(25)]
    cases.append((np.ones((2, 900)), [Layer(np.ones((3, 900)))] * 1, [LayerShape(900, 3)]))
    for x, layers, shapes in cases:
        hardware = RtlBackend(SPEC)
        y = Driver(hardware).chain(x, layers)
        assert y.tobytes() == Driver(GoldenBackend(SPEC)).chain(x, layers).tobytes()
        predicted, counted = chain_cost(SPEC, len(x), shapes), hardware.counters
        assert predicted.cycles == pytest.approx(counted["busy_cycles"], rel=0.05), shapes
        for name in ("array_cycles", "beats_in", "beats_out"):
            assert getattr(predicted, name) == counted[name]
    x = rng.standard_normal((7, 3, 45))
    assert np.array_equal(Driver(RtlBackend(SPEC)).quantize(x).dequantize(), rounded(x))
    with pytest.raises(InputError, match="FP16"):
        Driver(RtlBackend(SPEC)).matmul([[300.0]], [[300.0]], function="silu")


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


def test_staying_on_chip_changes_no_result():
    rng = np.random.default_rng(4)
    x, up, down = (rng.standard_normal(shape) for shape in ((5, 20), (37, 20), (6, 37)))
    driver = Driver(GoldenBackend(SPEC))
    chained = driver.chain(x, [Layer(up, function="gelu"), Layer(down)])
    assert np.array_equal(chained, driver.matmul(driver.matmul(x, up, function="gelu"), down))
    shapes = [LayerShape(20, 37), LayerShape(37, 900), LayerShape(900, 6)]
    assert list(passes(SPEC, shapes)) == [slice(0, 2), slice(2, 3)]


def test_float64_operands_are_rounded_once():
    x = np.array([[32, 2.5 + 1e-12, 3.5 - 1e-12, -2.5 - 1e-12, 1e-300]])
    assert Driver().quantize(x).dequantize().tolist() == [[32, 3, 3, -3, 0]]


def test_nan_stays_in_its_row_and_column():
    x, w = np.ones((3, 40)), np.ones((4, 40))
    x[1, 39] = w[2, 0] = np.nan
    assert np.array_equal(np.isnan(Driver().matmul(x, w)), np.isnan(x @ w.T))


def test_weight_loading_overlaps_the_work():
    for spec in (AcceleratorSpec(), replace(AcceleratorSpec(), columns=32, lanes=None)):
        assert chain_cost(spec, 128, [LayerShape(576, 1536)]).utilisation(spec) > 0.9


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
        (([1e60], [[1]]), "beyond FP32"),
    ],
)
def test_bad_operands_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        Driver(GoldenBackend(SPEC)).matmul(*arguments)
