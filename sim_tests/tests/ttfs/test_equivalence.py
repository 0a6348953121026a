"""With the ideal table, a spiking layer is the integer quantised layer."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from blockspike.golden.ttfs.device import ideal_table
from blockspike.golden.ttfs.events import event_levels, layer_model, layer_setup, spike_events
from blockspike.golden.ttfs.neuron import Layer, fold_signed_inputs
from blockspike.golden.ttfs.spec import LayerSpec
from blockspike.hdl.ttfs.units import TTFS_LAYER
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.errors import InputError


def quantised(layer, levels, bits, unit=1):
    sums = levels @ layer.weights.T * unit + layer.bias
    return np.clip(sums // layer.threshold + layer.signed * 2 ** (bits - 1), 0, 2**bits - 1)


def every(values, count):
    return np.array(list(itertools.product(values, repeat=count)))


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("bits", [1, 2, 3])
def test_every_small_layer(bits, signed):
    levels, weights = every(range(2**bits), 3), every(range(-2, 2), 3)
    for bias, threshold in itertools.product(range(-4, 5), range(1, 5)):
        layer = Layer(weights, np.full(64, bias), threshold, ideal_table(bits, 0), signed)
        assert np.array_equal(layer.respond(levels), quantised(layer, levels, bits))


@pytest.mark.parametrize("style", ["table", "running-sum"])
def test_the_verilog_on_every_input_and_weight_of_a_small_layer(style):
    spec = LayerSpec(bits=2, weight_bits=2, fan_in=2, neurons=16, style=style, fraction_bits=0)
    layer, levels = (
        Layer(every(range(-2, 2), 2), np.full(16, 3), 2, spec.nominal_table),
        every(range(4), 2),
    )
    inputs = {**layer_setup(spec, layer), "i": spike_events(spec, levels)}
    expected = event_levels(spec, layer_model(spec, inputs)["o"])
    assert np.array_equal(expected, quantised(layer, levels, 2))
    verify(TTFS_LAYER, spec, inputs=inputs)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.integers(1, 8),
    st.integers(1, 8),
    st.integers(0, 8),
    st.integers(16, 3072),
    st.booleans(),
    st.integers(0, 2**32),
)
def test_large_layers_through_their_events(bits, weight_bits, fraction_bits, fan_in, signed, seed):
    spec = LayerSpec(
        bits=bits,
        weight_bits=weight_bits,
        fraction_bits=fraction_bits,
        fan_in=fan_in,
        neurons=8,
        signed=signed,
    )
    rng, unit, zero = np.random.default_rng(seed), 2**fraction_bits, signed * 2 ** (bits - 1)
    weights = rng.integers(*spec.weight_range, (8, fan_in), endpoint=True)
    weights[weights == 0] = weight_bits == 1
    levels = rng.integers(0, 2**bits, (6, fan_in)) * (rng.random((6, fan_in)) < 0.2)
    levels[1], levels[2] = 0, spec.steps
    threshold, level = int(rng.integers(2, 3 * unit + 1)), int(rng.integers(1, 2**bits))
    # In the first window: on a threshold, just under it, negative, and past the top.
    aims = np.array([level - zero, level - zero, -zero - 1, 2**bits + 1 - zero] * 2) * threshold
    aims[1::4] -= 1
    layer = Layer(weights, aims - weights @ levels[0] * unit, threshold, spec.nominal_table, signed)
    inputs = {**layer_setup(spec, layer), "i": spike_events(spec, levels)}
    outputs = event_levels(spec, layer_model(spec, inputs)["o"])
    assert outputs[0, :4].tolist() == [level, level - 1, 0, spec.steps]
    assert np.array_equal(outputs, quantised(layer, levels, bits, unit))


def test_signed_inputs_are_a_change_of_bias():
    weights, values = every(range(-2, 2), 2), every(range(-8, 8), 2)
    layer = Layer(weights, np.arange(16), 24, ideal_table(4, 3), signed=True)
    folded = replace(layer, bias=fold_signed_inputs(layer.bias, weights, 4, 3))
    assert np.array_equal(folded.respond(values + 8), quantised(layer, values, 4, 8))


@pytest.mark.parametrize(
    "change",
    [
        {"weights": np.full((2, 3), 8)},
        {"weights": np.ones((3, 3), int)},
        {"bias": np.full(2, 1 << 20)},
        {"threshold": 1 << 20},
        {"table": ideal_table(4, 3) + 1},
    ],
)
def test_what_the_ports_cannot_hold_is_refused(change):
    spec = LayerSpec(fan_in=3, neurons=2)
    layer = Layer(np.ones((2, 3), int), np.zeros(2, int), 8, spec.nominal_table)
    assert layer_setup(spec, layer).keys() == {"weights", "setup"}
    with pytest.raises(InputError):
        layer_setup(spec, replace(layer, **change))
