"""The cost of the spiking neurons against an integer one."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from blockspike.golden.ttfs.events import spike_events, table_traffic, weight_fields
from blockspike.golden.ttfs.spec import LayerSpec, NeuronSpec
from blockspike.hdl.emit import emit
from blockspike.hdl.ttfs.units import TTFS_LAYER, TTFS_NEURON
from blockspike.hdl.unit import Unit
from blockspike.scripts.bench.record import BenchInputs, Row
from blockspike.sim_tests.harness.batch import simulate
from blockspike.synth.area import synthesize
from blockspike.synth.library import load_library

FAN_IN = 768
DENSITY = 0.1
WINDOWS = 200
STYLES: dict[str, dict[str, Any]] = {
    "integer MAC": {"style": "mac"},
    "running sum": {"style": "running-sum"},
    "loaded table": {"table": "loaded"},
    "ROM table, 500 ns clock": {"clock": "500ns"},
}


def rows(inputs: BenchInputs) -> Iterator[Row]:
    library = load_library(inputs.liberty)

    def cost(unit: Unit[Any], spec: NeuronSpec) -> dict[str, Any]:
        design = emit(unit, spec)
        # A neuron's table is built from flip-flops; a layer's weights belong in an SRAM.
        mapped = unit is TTFS_NEURON
        return synthesize(design.verilog, design.top, library, map_memories=mapped).cost

    for weight_bits in (4, 1):
        for style, options in STYLES.items():
            spec = NeuronSpec(fan_in=FAN_IN, weight_bits=weight_bits, **options)
            name, found = f"{style}, {weight_bits}-bit weights", cost(TTFS_NEURON, spec)
            yield Row(f"ttfs_neuron, {name}: area", found["area_um2"], "um2")
            yield Row(f"ttfs_neuron, {name}: delay", found["delay_ns"], "ns")
            if weight_bits > 1:
                yield Row(f"ttfs_neuron, {style}: an inference", _cycles(spec), "cycles")
            if spec.style != "mac" and not spec.clock:
                layer = LayerSpec(fan_in=FAN_IN, weight_bits=weight_bits, neurons=16, **options)
                found = cost(TTFS_LAYER, layer)
                yield Row(f"ttfs_layer, {name}: area a neuron", found["area_um2"] / 16, "um2")
                yield Row(f"ttfs_layer, {name}: delay", found["delay_ns"], "ns")


def _cycles(spec: NeuronSpec) -> float:
    """On the Verilog, with a tenth of the inputs firing, and outputs spread over the levels."""
    rng = np.random.default_rng(0)
    shape = WINDOWS, spec.fan_in
    events = spike_events(
        spec, rng.integers(1, spec.steps + 1, shape) * (rng.random(shape) < DENSITY)
    )
    weights = weight_fields(spec, rng.integers(-7, 8, spec.fan_in))
    threshold = 100 << spec.fraction_bits
    traffic = {
        "i": {"time": events["time"], "weight": weights[events["index"]], "last": events["last"]},
        "setup": {"threshold": np.array([threshold]), "bias": np.array([8 * threshold])},
        **table_traffic(spec, spec.nominal_table),
    }
    return simulate(TTFS_NEURON, spec, traffic, {"o": WINDOWS}).cycles / WINDOWS
