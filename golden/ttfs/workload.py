"""The spiking units' workloads: a linear layer's inputs as spikes, against its weights."""

import numpy as np

from blockspike.golden.traffic import Traffic
from blockspike.golden.ttfs.device import Integers
from blockspike.golden.ttfs.events import layer_setup, spike_events, table_traffic, weight_fields
from blockspike.golden.ttfs.neuron import Layer, zero_level
from blockspike.golden.ttfs.spec import LayerSpec, NeuronSpec
from blockspike.golden.workload import BEATS, Operands, Workload

_LEAST_WINDOWS = 4
#: Values beyond this many times their root mean square are clipped.
_REACH = 3


def _integers(values: np.ndarray, low: int, high: int) -> Integers:
    step = _REACH * np.sqrt(np.mean(np.square(values))) / high or 1.0
    return np.rint(values / step).clip(low, high).astype(np.int64)


def _layer(spec: NeuronSpec, operands: Operands, neurons: int) -> tuple[Layer, Integers]:
    """A layer whose outputs spread over the levels, and its inputs, as after a ReLU."""
    fan_in = min(spec.fan_in, BEATS)
    windows = max(_LEAST_WINDOWS, 2 * BEATS // (fan_in + spec.silent))
    levels = _integers(np.resize(operands.inputs[0], (windows, fan_in)), 0, spec.steps)
    real = np.resize(operands.weights[0], (neurons, fan_in))
    weights = _integers(real, *spec.weight_range)
    if spec.weight_bits == 1:
        weights = np.where(real >= 0, 1, -1)
    bias, table = np.zeros(neurons, np.int64), spec.nominal_table
    spread = Layer(weights, bias, None, table).respond(levels).std()
    threshold = int(_REACH * spread / (spec.steps + 1 - zero_level(spec.bits, spec.signed)))
    threshold = min(max(threshold, 1), (1 << spec.threshold_bits) - 1)
    if not isinstance(spec, LayerSpec):
        return Layer(weights, bias, threshold, table, spec.signed), levels
    height, dead_zone = None if spec.readout else threshold, 0 if spec.has_dead_zone else None
    return Layer(weights, bias, height, table, spec.signed, dead_zone), levels


def _neuron_traffic(spec: NeuronSpec, operands: Operands) -> Traffic:
    layer, levels = _layer(spec, operands, 1)
    events = spike_events(spec, levels)
    weights = weight_fields(spec, layer.weights[0, events["index"]])
    return {
        "i": {"time": events["time"], "weight": weights, "last": events["last"]},
        "setup": {"threshold": np.array([layer.threshold]), "bias": layer.bias},
        **table_traffic(spec, layer.table),
    }


def _layer_traffic(spec: LayerSpec, operands: Operands) -> Traffic:
    layer, levels = _layer(spec, operands, spec.neurons)
    return {**layer_setup(spec, layer), "i": spike_events(spec, levels)}


NEURON = Workload("synaptic operation", lambda spec: 1, _neuron_traffic)
LAYER = Workload("synaptic operation", lambda spec: spec.neurons, _layer_traffic)
