"""`dot` and a small accelerator routed on an ECP5, with products in gates and in DSP blocks."""

from collections.abc import Iterator
from itertools import product
from typing import Any

from blockspike.hdl.catalogue import find_unit
from blockspike.hdl.emit import emit
from blockspike.scripts.bench.record import BenchInputs, Row, Table
from blockspike.synth.fpga import fpga_resources, route_ecp5

_DESIGNS: dict[str, tuple[str, dict[str, Any]]] = {
    "`dot`, `bbfp4_2`": ("dot", {}),
    "`dot`, `mxint8`": ("dot", {"format": "mxint8"}),
    "`accelerator`, `bbfp4_2`, 32 x 2": ("accelerator", {"columns": 2}),
}
_TINY = {"`dot_core`": ("dot_core", {"format": "bfp3", "lanes": 1})}
_RESOURCES = {"LUTs": "luts", "Flip-flops": "flops", "DSPs": "dsps", "Block RAMs": "block_rams"}


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    designs, found = _TINY if inputs.tiny else _DESIGNS, list[list[Any]]()
    for (label, (name, options)), multiplier in product(designs.items(), ("gates", "dsp")):
        unit = find_unit(name)
        design = emit(unit, unit.spec(**options, multiplier=multiplier))
        used = fpga_resources(design.verilog, design.top, "ecp5")
        mhz = route_ecp5(design.verilog, design.top)["mhz"]
        found.append([label, f"`{multiplier}`", *(used[key] for key in _RESOURCES.values()), mhz])
    yield Table("costs-fpga", ["Design", "Multiplier", *_RESOURCES, "MHz"], found)
