"""`dot` on an ECP5, with its products in gates and in DSP blocks."""

from collections.abc import Iterator
from itertools import product

from blockspike.hdl.catalogue import find_unit
from blockspike.hdl.emit import emit
from blockspike.scripts.bench.record import BenchInputs, Row, Table
from blockspike.synth.fpga import fpga_resources, route_ecp5


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    """Only the first design, the default one, is routed."""
    unit, found = find_unit("int8_mac" if inputs.tiny else "dot"), list[list[str | float | None]]()
    for name, multiplier in product(("bbfp4_2", "mxint8"), ("gates", "dsp")):
        spec = unit.spec() if inputs.tiny else unit.spec(format=name, multiplier=multiplier)
        design = emit(unit, spec)
        used = fpga_resources(design.verilog, design.top, "ecp5")
        mhz = None if found else route_ecp5(design.verilog, design.top)["mhz"]
        found.append(
            [f"`{name}`", f"`{multiplier}`", used["luts"], used["flops"], used["dsps"], mhz]
        )
    yield Table("costs-fpga", ["Format", "Multiplier", "LUTs", "Flip-flops", "DSPs", "MHz"], found)
