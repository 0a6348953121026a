"""The clock period by OpenSTA, where it is installed: a check on our own timing."""

import re
import shutil
from collections import defaultdict
from functools import cache

import numpy as np

from blockspike.support.cache import Record, cached_record, digest
from blockspike.support.errors import ToolError
from blockspike.support.processes import run_tool
from blockspike.synth.area import Synthesis
from blockspike.synth.export import cell_instances
from blockspike.synth.kinds import SINK, SOURCE
from blockspike.synth.mapping import OUTPUT_LOAD_FF
from blockspike.synth.netlist import Netlist
from blockspike.synth.yosys import DEFAULT_TIMEOUT, workspace

# With a period of 0, the worst slack is minus the shortest period.
_SCRIPT = """read_liberty cells.lib
set_cmd_units -time ns -capacitance fF
read_verilog gates.v
link_design top
create_clock -name clk -period 0 [get_ports clk]
set driver [read [open driver.txt]]
{constraints}
report_checks -digits 4
"""


def has_opensta() -> bool:
    return shutil.which("sta") is not None


@cache
def opensta_version() -> str:
    if not has_opensta():
        raise ToolError("OpenSTA is not installed; put its `sta` on PATH (Debian: opensta)")
    return run_tool("OpenSTA", ["sta", "-version"], timeout=60).strip()


def static_timing(synthesis: Synthesis, *, timeout: float = DEFAULT_TIMEOUT) -> Record:
    """`period_ns`, with OpenSTA's version and its report of the critical path."""
    version = opensta_version()

    def run() -> Record:
        verilog, constraints = _describe(synthesis.netlist)
        files = {
            "cells.lib": synthesis.library.text,
            "gates.v": verilog,
            "driver.txt": synthesis.library.driving_cell,
            "timing.tcl": _SCRIPT.format(constraints=constraints),
        }
        with workspace(files) as work:
            command = ["sta", "-no_init", "-no_splash", "-exit", "timing.tcl"]
            log = run_tool("OpenSTA", command, timeout=timeout, cwd=work)
        # OpenSTA exits with status 0 after an error.
        error = re.search(r"^Error.*", log, re.MULTILINE)
        slack = re.search(r"(-?[\d.]+)\s+slack", log)
        if error or not slack:
            raise ToolError(f"OpenSTA failed: {error[0] if error else 'it found no timing path'}")
        path = log[log.index("Startpoint") :]
        return {"period_ns": round(-float(slack[1]), 3), "version": version, "path": path}

    return cached_record("timing", digest(synthesis.folder.name, version), run)


def _describe(netlist: Netlist) -> tuple[str, str]:
    """Structural Verilog, in which a RAM's pins are ports too, and the ports' times and loads."""
    rows = np.flatnonzero((netlist.kind <= SINK) & (netlist.pins[:, 0] > 1))
    nets = {0: "1'b0", 1: "1'b1"}
    buses = defaultdict(list)
    for row in rows.tolist():
        buses[netlist.kind[row] == SOURCE, netlist.offset_ns[row]].append(int(netlist.pins[row, 0]))
    ports, declarations, body, constraints = ["clk"], ["input clk;"], [], []
    for number, ((is_input, offset), members) in enumerate(buses.items()):
        name, way = f"bus_{number}", "input" if is_input else "output"
        ports.append(name)
        declarations.append(f"{way} [{len(members) - 1}:0] {name};")
        for place, net in enumerate(members):
            if is_input:
                nets[net] = f"{name}[{place}]"
        found = f"[get_ports {name}]"
        constraints.append(f"set_{way}_delay {offset} -clock clk {found}")
        load = "set_driving_cell -lib_cell $driver" if is_input else f"set_load {OUTPUT_LOAD_FF}"
        constraints.append(f"{load} {found}")
    for number, ((is_input, _), members) in enumerate(buses.items()):
        for place, net in enumerate(members * (not is_input)):
            body.append(f"assign bus_{number}[{place}] = {nets.get(net, f'n{net}')};")
    for row, kind, pins in cell_instances(netlist):
        clocks = netlist.kinds.library.cells[kind].clocks
        links = (
            f".{pin}({'clk' if pin in clocks else nets.get(net, f'n{net}')})"
            for pin, net in pins.items()
        )
        body.append(f"\\{kind} cell_{row} ({', '.join(links)});")
    lines = [f"module top ({', '.join(ports)});", *declarations, *body, "endmodule\n"]
    return "\n".join(lines), "\n".join(constraints)
