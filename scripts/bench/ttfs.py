"""The spiking layer against an integer one and, given GLUE, the spiking transformer's tables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from blockspike.explore.costs import Flow
from blockspike.golden.ttfs.device import Integers, ideal_table
from blockspike.golden.ttfs.events import layer_setup, spike_events
from blockspike.golden.ttfs.neuron import Layer
from blockspike.golden.ttfs.spec import LayerSpec
from blockspike.hdl.emit import emit
from blockspike.hdl.ttfs.units import TTFS_LAYER
from blockspike.scripts.bench.peers import TINY_ODIN
from blockspike.scripts.bench.record import BenchInputs, Row, Table
from blockspike.sim_tests.harness.activity import record_activity
from blockspike.synth.library import load_library
from blockspike.synth.macros import default_macros

NEURONS = 16
MACRO = "1P_256x64"
STYLES: dict[str, dict[str, Any]] = {
    "Integer": {"style": "mac"},
    "Running sum": {"style": "running-sum"},
    "Loaded table": {"table": "loaded"},
}
#: A layer's integers, with a table of three fraction bits, and its input levels.
Sample = tuple[Layer, Integers]


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    samples = {"Random": _random_sample(6 if inputs.tiny else 400, 2 if inputs.tiny else NEURONS)}
    if inputs.glue and not inputs.tiny:
        from blockspike.scripts.bench.ttfs_students import Students

        students = Students(inputs.glue)
        yield from students.tables()
        samples = students.samples(NEURONS)
    library, lines = load_library(inputs.liberty), []
    table = default_macros(library)
    # Left to itself the flow gives each style other macros, which would swamp the comparison.
    same = table and replace(table, macros=tuple(m for m in table.macros if MACRO in m.name))
    flow = Flow(library, macros=same)
    for coding, (layer, levels) in samples.items():
        (neurons, fan_in), silent = layer.weights.shape, layer.dead_zone is not None
        for style, options in STYLES.items():
            if not (silent and style == "Running sum"):
                shape = {"fan_in": fan_in, "neurons": neurons, "silent_zero": silent}
                spec = LayerSpec(signed=True, **shape, **options)
                cost, figures = _cost(flow, spec, layer, levels)
                lines.append([coding, style, *figures])
                if not silent:
                    rate = neurons / cost["delay_ns"] / cost["abc_area_um2"] * 1e6
                    name, peer = f"ttfs_layer, {style.lower()}, logic alone", TINY_ODIN
                    yield Row(name, rate, "G operations/s/mm2", peer.name, peer.giga_per_s_mm2)
    header = ["Spikes", "Layer", "Logic um2", "With RAM um2", "Period ns", "Cycles a token"]
    yield Table("ttfs-layers", [*header, "nJ a token", "Of which RAM"], lines)


def _cost(
    flow: Flow, spec: LayerSpec, layer: Layer, levels: Integers
) -> tuple[dict[str, Any], list[Any]]:
    design, drop = emit(TTFS_LAYER, spec), 3 - spec.fraction_bits
    assert layer.threshold is not None
    # Without fraction bits the threshold is coarser, which moves a few outputs by one level.
    layer = replace(
        layer,
        bias=layer.bias >> drop,
        threshold=max(round(layer.threshold / 2**drop), 1),
        table=spec.nominal_table,
        input_zero=layer.input_zero >> drop,
    )
    synthesis = flow.synthesize(design.verilog, design.top)
    traffic = {**layer_setup(spec, layer), "i": spike_events(spec, levels)}
    meter = record_activity(TTFS_LAYER, spec, design, synthesis.netlist, traffic).meter
    # The meter runs from the first token's result to the last token's input.
    cost, tokens = synthesis.cost, len(levels) - 1
    spent = {
        cause: pj.sum() / 1e3 / tokens for cause, pj in meter.energy_pj(cost["period_ns"]).items()
    }
    sizes = [cost[key] for key in ("area_um2", "total_um2", "period_ns")]
    return cost, [*sizes, meter.cycles / tokens, sum(spent.values()), spent["ram"]]


def _random_sample(fan_in: int, neurons: int) -> Sample:
    rng = np.random.default_rng(0)
    weights, levels = rng.integers(-7, 8, (neurons, fan_in)), rng.integers(0, 16, (5, fan_in))
    threshold = int(60 * fan_in**0.5)
    return Layer(weights, -60 * weights.sum(1), threshold, ideal_table(4, 3), True), levels
