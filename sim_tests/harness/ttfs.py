"""Runs loaded layers on the Verilog of `ttfs_layer`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from blockspike.golden.traffic import Beats, beat_count
from blockspike.golden.ttfs.device import Integers
from blockspike.golden.ttfs.events import event_levels, layer_setup, spike_events
from blockspike.golden.ttfs.neuron import Layer
from blockspike.golden.ttfs.spec import LayerSpec
from blockspike.hdl.ttfs.units import TTFS_LAYER
from blockspike.sim_tests.harness.batch import simulate
from blockspike.support.errors import VerificationError


def tiles(layer: Layer, neurons: int) -> Iterator[Layer]:
    """The layer in pieces of `neurons` neurons. The last is filled up with copies."""
    for first in range(0, len(layer.weights), neurons):
        rows = np.minimum(np.arange(first, first + neurons), len(layer.weights) - 1)
        yield replace(layer, weights=layer.weights[rows], bias=layer.bias[rows])


def simulate_layer(spec: LayerSpec, layer: Layer, events: Beats) -> Beats:
    """The beats that the Verilog gives for these events."""
    inputs = {**layer_setup(spec, layer), "i": events}
    # The simulator must be told how many beats to wait for; their content is the Verilog's own.
    count = beat_count(TTFS_LAYER.model(spec, inputs)["o"])
    return simulate(TTFS_LAYER, spec, inputs, {"o": count}).outputs["o"]


@dataclass
class RtlLayers:
    """Runs layers of any width, a tile at a time, on builds of `base` that suit them."""

    base: LayerSpec
    #: Of all tiles so far, one after another, with the loading of their weights.
    cycles: int = 0

    def spec(self, layer: Layer, weight_bits: int) -> LayerSpec:
        readout = layer.threshold is None
        return replace(self.base, weight_bits=weight_bits, signed=layer.signed, readout=readout)

    def __call__(self, layer: Layer, levels: Integers, weight_bits: int) -> Integers:
        """What `layer.respond(levels)` gives, but from the Verilog."""
        spec = self.spec(layer, weight_bits)
        events, pieces = spike_events(spec, levels), []
        for tile in tiles(layer, spec.neurons):
            count = len(levels) + (0 if spec.readout else np.count_nonzero(tile.respond(levels)))
            inputs = {**layer_setup(spec, tile), "i": events}
            result = simulate(TTFS_LAYER, spec, inputs, {"o": int(count)})
            out = result.outputs["o"]
            if out["error"].any() or (not spec.readout and out["last"].sum() != len(levels)):
                raise VerificationError(
                    "ttfs_layer set `error`, or sent the wrong number of spikes"
                )
            pieces.append(out["membranes"] if spec.readout else event_levels(spec, out))
            self.cycles += result.cycles
        return np.hstack(pieces)[:, : len(layer.weights)]
