"""The beats of `ttfs_neuron` and `ttfs_layer`, and both units' models.

A window is a run of beats that ends with `last`. A beat whose `time` is the spec's `silent` or
later carries no spike; one between two sample times takes the earlier one's step.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockspike.golden.traffic import Beats, Traffic
from blockspike.golden.ttfs.device import Integers
from blockspike.golden.ttfs.neuron import Layer, fire, responses
from blockspike.golden.ttfs.spec import LayerSpec, NeuronSpec
from blockspike.support.errors import InputError


def levels_at(spec: NeuronSpec, times: ArrayLike) -> Integers:
    return spec.steps + 1 - np.searchsorted(spec.ticks, times, "right")


def times_of(spec: NeuronSpec, levels: Integers) -> Integers:
    return spec.ticks[spec.steps - levels]


def weight_fields(spec: NeuronSpec, weights: Integers) -> Integers:
    """Weights as the ports take them: one bit is 0 for -1 and 1 for +1."""
    return (weights > 0).astype(np.int64) if spec.weight_bits == 1 else weights


def field_weights(spec: NeuronSpec, fields: Integers) -> Integers:
    return 2 * fields - 1 if spec.weight_bits == 1 else fields


def window_numbers(beats: Beats) -> Integers:
    return np.cumsum(beats["last"]) - beats["last"]


def spike_events(spec: NeuronSpec, levels: ArrayLike) -> Beats:
    """Levels shaped (windows, neurons) as events, with closing beats, as a layer sends them.

    The order is by time and then index, or in the mac style by index alone.
    """
    rows = np.asarray(levels, np.int64)
    _check_range("levels", rows, 0, spec.steps)
    windows, indices = np.nonzero(rows)
    times = np.append(times_of(spec, rows[windows, indices]), np.full(len(rows), spec.silent))
    ranks = times == spec.silent if spec.style == "mac" else times
    order = np.lexsort((ranks, np.append(windows, np.arange(len(rows)))))
    return {
        "index": np.append(indices, np.zeros(len(rows), np.int64))[order],
        "time": times[order],
        "last": (times[order] == spec.silent).astype(np.int64),
        "error": np.zeros_like(order),
    }


def event_levels(spec: LayerSpec, events: Beats) -> Integers:
    """A layer's output events as levels shaped (windows, neurons)."""
    levels = np.zeros((events["last"].sum(), spec.neurons), np.int64)
    spiking = events["time"] < spec.silent
    where = window_numbers(events)[spiking], events["index"][spiking]
    levels[where] = levels_at(spec, events["time"][spiking])
    return levels


def table_traffic(spec: NeuronSpec, table: Integers) -> Traffic:
    if spec.table == "loaded":
        _check_range("table entries", table, 0, spec.largest_entry)
        return {"table": {"step": np.arange(spec.steps), "entry": table}}
    if not np.array_equal(table, spec.nominal_table):
        raise InputError("this table is not the one in the layer's ROM; use --table loaded")
    return {}


def layer_setup(spec: LayerSpec, layer: Layer) -> Traffic:
    """The beats that load `layer`. Anything that the ports cannot hold is refused."""
    neurons, fan_in = layer.weights.shape
    if neurons != spec.neurons or fan_in > spec.fan_in:
        raise InputError(f"the layer must have {spec.neurons} neurons, of {spec.fan_in} inputs")
    kind = layer.signed, layer.threshold is None, layer.dead_zone is not None
    if kind != (spec.signed, spec.readout, spec.has_dead_zone):
        raise InputError("the layer and the spec must agree in signed, readout and silent_zero")
    if layer.input_zero not in (0, spec.input_zero * spec.silent_zero):
        raise InputError(f"input_zero must be 0, or with silent_zero {spec.input_zero}")
    _check_range("weights", layer.weights, *spec.weight_range)
    if spec.weight_bits == 1 and not layer.weights.all():
        raise InputError("one-bit weights are -1 or +1, never 0")
    half = 1 << spec.bias_bits - 1
    _check_range("biases", layer.bias, -half, half - 1)
    setup = {"biases": layer.bias[None]}
    if not spec.readout:
        setup["threshold"] = np.array([layer.threshold])
        _check_range("the threshold", setup["threshold"], 0, (1 << spec.threshold_bits) - 1)
    if spec.silent_zero:
        setup["signed_inputs"] = np.array([int(layer.input_zero > 0)])
    if spec.has_dead_zone:
        setup["dead_zone"] = np.array([layer.dead_zone])
        _check_range("the dead zone", setup["dead_zone"], 0, spec.steps // 2)
    return {
        "weights": {"index": np.arange(fan_in), "values": weight_fields(spec, layer.weights.T)},
        "setup": setup,
        **table_traffic(spec, layer.table),
    }


def integrate(spec: NeuronSpec, inputs: Traffic) -> tuple[Integers, NDArray[np.bool_]]:
    """The membranes, shaped (windows, neurons), and which windows broke a rule."""
    beats, setup = inputs["i"], inputs["setup"]
    levels, windows = levels_at(spec, beats["time"]), window_numbers(beats)
    starts = np.flatnonzero(np.diff(windows, prepend=-1))
    spiking, zero = levels > 0, 0
    if isinstance(spec, LayerSpec):
        zero = spec.input_zero if spec.silent_zero and setup["signed_inputs"][-1] else 0
        memory = _written(inputs["weights"]["index"], inputs["weights"]["values"], spec.fan_in)
        weights = memory[np.minimum(beats["index"], spec.fan_in - 1)]
        faults = (beats["error"] == 1) | spiking & (beats["index"] >= spec.fan_in)
        bias = setup["biases"][-1]
    else:
        weights, faults, bias = beats["weight"][:, None], np.zeros_like(spiking), setup["bias"][-1]
    if spec.style == "running-sum":
        order = np.where(spiking, windows * (spec.steps + 1) + spec.steps - levels, -1)
        faults = faults | spiking & (order < np.maximum.accumulate(order))
    table = spec.nominal_table
    if spec.table == "loaded":
        table = _written(inputs["table"]["step"], inputs["table"]["entry"], spec.steps)
    products = field_weights(spec, weights) * responses(table, levels, zero)[:, None]
    crowded = np.bincount(windows, spiking) > spec.fan_in
    return np.add.reduceat(products, starts) + bias, np.logical_or.reduceat(
        faults, starts
    ) | crowded


def neuron_model(spec: NeuronSpec, inputs: Traffic) -> Traffic:
    levels, errors = _respond(spec, inputs)
    return {"o": {"time": times_of(spec, levels[:, 0]), "error": errors}}


def layer_model(spec: LayerSpec, inputs: Traffic) -> Traffic:
    if spec.readout:
        membranes, broken = integrate(spec, inputs)
        return {"o": {"membranes": membranes * ~broken[:, None], "error": broken.astype(np.int64)}}
    levels, errors = _respond(spec, inputs)
    events = spike_events(spec, levels)
    events["error"][events["last"] == 1] = errors
    return {"o": events}


def _respond(spec: NeuronSpec, inputs: Traffic) -> tuple[Integers, Integers]:
    membranes, errors = integrate(spec, inputs)
    setup = {field: values[-1] for field, values in inputs["setup"].items()}
    levels = fire(membranes, setup["threshold"], spec.bits, spec.signed, setup.get("dead_zone"))
    return levels * ~errors[:, None], errors.astype(np.int64)


def _written(addresses: Integers, rows: Integers, depth: int) -> Integers:
    """A memory after these writes. Those past its end are ignored."""
    memory = np.zeros((depth, *rows.shape[1:]), np.int64)
    memory[addresses[addresses < depth]] = rows[addresses < depth]
    return memory


def _check_range(what: str, values: NDArray[Any], low: int, high: int) -> None:
    if values.size and not low <= values.min() <= values.max() <= high:
        raise InputError(
            f"{what} must be from {low} to {high} in this layer, not {values.min()} to "
            f"{values.max()}; scale them down or build a wider layer"
        )
