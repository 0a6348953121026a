"""The accelerator's use of its array, its cycle model's error and the area of its parts."""

from collections.abc import Iterator

import numpy as np

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.hdl.emit import emit
from blockspike.runtime.cycles import chain_cost
from blockspike.runtime.driver import Driver, Layer
from blockspike.runtime.tiling import LayerShape
from blockspike.scripts.bench.record import BenchInputs, Row
from blockspike.sim_tests.harness.accelerator import RtlBackend
from blockspike.synth.area import synthesize
from blockspike.synth.library import load_library

_JOBS = [
    (128, [LayerShape(576, 1536)]),
    (1, [LayerShape(576, 1536)]),
    (7, [LayerShape(1000, 37, bias=True)]),
    (50, [LayerShape(64, 50, function="softmax", visible=1), LayerShape(50, 64)]),
    (20, [LayerShape(300, 700, function="gelu"), LayerShape(700, 300, bias=True)]),
    (40, [LayerShape(9000, 20)]),
]


def rows(inputs: BenchInputs) -> Iterator[Row]:
    spec, rng = AcceleratorSpec(), np.random.default_rng(0)
    for count, shapes in _JOBS:
        layers = [
            Layer(
                rng.standard_normal((shape.outputs, shape.inputs)) / 16,
                np.ones(shape.outputs) if shape.bias else None,
                shape.function,
                shape.visible,
            )
            for shape in shapes
        ]
        hardware = RtlBackend(spec)
        Driver(hardware).chain(rng.standard_normal((count, shapes[0].inputs)), layers)
        cycles, cost = hardware.counters["busy_cycles"], chain_cost(spec, count, shapes)
        widths = " to ".join(str(n) for n in (shapes[0].inputs, *(s.outputs for s in shapes)))
        name = f"accelerator, {count} rows of {widths}"
        yield Row(f"{name}: time", cycles, "cycles", "cycle model", cost.cycles)
        yield Row(
            f"{name}: useful MAC cycles", 100 * cost.utilisation(spec) * cost.cycles / cycles, "%"
        )
    design, library = emit(ACCELERATOR, spec), load_library(inputs.liberty)
    whole = synthesize(design.verilog, design.top, library).cost
    for key, unit in (("area_um2", "um2"), ("delay_ns", "ns"), ("memory_bits", "bits")):
        yield Row(f"accelerator: {key.split('_')[0]}", whole[key], unit)
    for part in synthesize(design.verilog, design.top, library, flatten=False).cost["modules"]:
        if part["depth"] == 1:
            name = f"accelerator's {part['module'].partition('__')[2]}"
            yield Row(f"{name}: area", part["area_um2"], "um2")
            if part["memory_bits"]:
                yield Row(f"{name}: memory", part["memory_bits"], "bits")
