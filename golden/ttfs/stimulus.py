"""Seeded windows for the neuron and the layer, and the corner cases that they must reach."""

from typing import Any

import numpy as np

from blockspike.golden.traffic import Beats, Traffic, join_beats
from blockspike.golden.ttfs.device import Integers
from blockspike.golden.ttfs.events import (
    integrate,
    layer_setup,
    levels_at,
    table_traffic,
    weight_fields,
    window_numbers,
)
from blockspike.golden.ttfs.neuron import Layer, threshold_schedule, zero_level
from blockspike.golden.ttfs.spec import LayerSpec, NeuronSpec, index_bits

_VARIATION = 0.2
_MOST_SPIKES = 12
_CANDIDATES = 1000
_WINDOWS_OF_A_KIND = 24
_FIRING_CYCLES = 4000


def stimulus(spec: NeuronSpec, rng: np.random.Generator) -> Traffic:
    """Neuron 0 is steered to the corners. Its bias is one product short of the lowest threshold."""
    low, high = spec.weight_range
    table = spec.nominal_table
    if spec.table == "loaded":
        noisy = spec.sampling.device.with_variation(_VARIATION).sample(spec.bits, spec.clock)
        table = noisy.noisy_table(spec.fraction_bits, rng)
        table[0] = spec.largest_entry
    layered = isinstance(spec, LayerSpec)
    zero = spec.input_zero if isinstance(spec, LayerSpec) and spec.silent_zero else 0
    entries = table - zero
    weakest = np.flatnonzero(entries > 0)[-1]
    # The largest product alone spans the schedule. An odd step makes every low bit of V count.
    threshold = max(int(high * entries[0]) // (spec.steps + 1) - 1, 0) | 1
    bias = threshold * (1 - zero_level(spec.bits, spec.signed)) - high * int(entries[weakest])
    # What the beats of a window carry: a weight, or the index of one.
    most, least = (0, spec.fan_in - 1) if layered else (high, low)

    def window(times: Any, sources: Any, error: int = 0) -> Beats:
        times = np.asarray(times)
        sources, last = np.broadcast_to(sources, times.shape), np.arange(len(times))[::-1] == 0
        if layered:
            errors = np.eye(1, len(times), dtype=np.int64)[0] * error
            return {"index": sources, "time": times, "last": last.astype(int), "error": errors}
        return {"time": times, "weight": weight_fields(spec, sources), "last": last.astype(int)}

    full = np.zeros(spec.fan_in, np.int64)
    windows = [
        window([spec.silent], most),
        window([spec.ticks[weakest]], most),
        window(full, most),
        window(full, least),
        window([*full, 0], most),
    ]
    if spec.fan_in > 1:
        windows.append(window([spec.ticks[-2], 0], most))
    if layered:
        windows.append(window([0, spec.silent], most, error=1))
        windows.append(window([0], (1 << index_bits(spec.fan_in)) - 1))
    candidates = []
    for _ in range(_CANDIDATES):
        count = rng.integers(1, min(spec.fan_in, _MOST_SPIKES) + 1)
        times = rng.integers(0, 1 << spec.silent.bit_length(), count)
        if spec.style == "running-sum":
            times[times < spec.silent] = np.sort(times[times < spec.silent])
        sources = rng.integers(0, spec.fan_in, count) if layered else _weights(spec, rng, count)
        candidates.append(window(times, sources))

    if isinstance(spec, LayerSpec):
        weights = _weights(spec, rng, (spec.neurons, spec.fan_in))
        weights[0, [least, most]] = low, high
        # No bias reaches a threshold alone, so that the first window stays silent.
        biases = np.maximum(
            bias - rng.integers(0, threshold + 1, spec.neurons) * (np.arange(spec.neurons) > 0),
            -(1 << spec.bias_bits - 1),
        )
        dead_zone = int(rng.integers(spec.steps // 2)) if spec.has_dead_zone else None
        height = None if spec.readout else threshold
        layer = Layer(weights, biases, height, table, spec.signed, dead_zone, zero)
        setup = layer_setup(spec, layer)
    else:
        setup = {"setup": {"threshold": np.array([threshold]), "bias": np.array([bias])}}
        setup |= table_traffic(spec, table)
    # Random windows, and those that a fault in V's last bits would push across a threshold.
    membranes, _ = integrate(spec, {**setup, "i": join_beats(candidates)})
    watched = membranes[np.arange(_CANDIDATES), np.arange(_CANDIDATES) % membranes.shape[1]]
    margins = watched[:, None] - threshold_schedule(threshold, spec.bits, spec.signed)
    chosen = [np.arange(_CANDIDATES)]
    for room in (margins, -1 - margins):
        chosen.append(np.where(room >= 0, room, np.inf).min(1).argsort(kind="stable"))
    each = min(_WINDOWS_OF_A_KIND, _FIRING_CYCLES // spec.silent // len(chosen) + 1)
    windows += [candidates[index] for order in chosen for index in order[:each]]
    return {**setup, "i": join_beats(windows)}


def corners(spec: NeuronSpec, inputs: Traffic) -> dict[str, Any]:
    beats = inputs["i"]
    membranes, errors = integrate(spec, inputs)
    membranes = membranes[~errors]
    levels, windows = levels_at(spec, beats["time"]), window_numbers(beats)
    spikes = np.bincount(windows, levels > 0)
    reached = {
        "no input spikes": (spikes == 0).any(),
        "the whole fan-in in the first step": (
            np.bincount(windows, levels == spec.steps)[~errors] == spec.fan_in
        ).any(),
        "more spikes than the fan-in": (spikes > spec.fan_in).any(),
    }
    if spec.fan_in > 1:
        reached["negative membrane"] = (membranes < 0).any()
        reached["spikes out of order"] = (
            (np.diff(levels) > 0) & (levels[:-1] > 0) & (np.diff(windows) == 0)
        ).any() or spec.steps == 1
    if "threshold" in inputs["setup"]:
        schedule = threshold_schedule(inputs["setup"]["threshold"][-1], spec.bits, spec.signed)
        reached["membrane exactly on a threshold"] = np.isin(membranes, schedule).any()
        reached["membrane below every threshold"] = (membranes < schedule[-1]).any()
        # A signed input reaches only half as far.
        if spec.fan_in > 1 + 2 * ("signed_inputs" in inputs["setup"]):
            reached["saturation"] = (membranes > schedule[0]).any()
    if isinstance(spec, LayerSpec):
        reached["an error from the layer before"] = beats["error"].any()
    return reached


def _weights(spec: NeuronSpec, rng: np.random.Generator, shape: Any) -> Integers:
    low, high = spec.weight_range
    return rng.choice([w for w in range(low, high + 1) if w or spec.weight_bits > 1], shape)
