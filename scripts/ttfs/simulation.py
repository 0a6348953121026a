"""Runs loaded layers on the Verilog of `ttfs_layer`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from blockspike.golden.traffic import Beats, beat_count
from blockspike.golden.ttfs.events import layer_model, layer_setup
from blockspike.golden.ttfs.neuron import Layer
from blockspike.golden.ttfs.spec import LayerSpec
from blockspike.hdl.ttfs.units import TTFS_LAYER
from blockspike.sim_tests.harness.batch import simulate


def tiles(layer: Layer, neurons: int) -> Iterator[Layer]:
    """The layer in pieces of `neurons` neurons. The last is filled up with copies."""
    for first in range(0, len(layer.weights), neurons):
        rows = np.minimum(np.arange(first, first + neurons), len(layer.weights) - 1)
        yield replace(layer, weights=layer.weights[rows], bias=layer.bias[rows])


def simulate_layer(spec: LayerSpec, layer: Layer, events: Beats) -> Beats:
    """The events that the Verilog gives for these."""
    inputs = {**layer_setup(spec, layer), "i": events}
    # The simulator must be told how many beats to wait for; their content is the Verilog's own.
    count = beat_count(layer_model(spec, inputs)["o"])
    return simulate(TTFS_LAYER, spec, inputs, {"o": count}).outputs["o"]
