"""The shortest clock period by OpenSTA, where it is installed.

Unlike ABC's delay, it includes clock-to-output and set-up time and the library's wire-load model.
"""

import json
import re
import shutil
from functools import cache
from pathlib import Path
from typing import Any

from blockspike.support.errors import ToolError
from blockspike.support.files import cached_folder, digest, write_json
from blockspike.support.processes import run_tool
from blockspike.synth.area import MEMORY_CELL, OUTPUT_LOAD_FF, Synthesis
from blockspike.synth.yosys import DEFAULT_TIMEOUT, run_yosys, workspace

# Paths end and begin at a memory's ports, and OpenSTA reads only plain structural Verilog.
_WRITE_GATES = [
    "read_liberty -lib cells.lib",
    "read_json netlist.json",
    f"rename -enumerate -pattern memory% t:{MEMORY_CELL}",
    f"expose -evert -sep _ t:{MEMORY_CELL}",
    "splitnets",
    "opt_clean -purge",
    "write_verilog -noattr -noexpr -nohex -nodec -simple-lhs gates.v",
]

# With a period of 0, the worst slack is minus the shortest period.
_SCRIPT = """read_liberty cells.lib
set_cmd_units -time ns -capacitance fF
read_verilog gates.v
link_design {{{top}}}
set clock [get_ports -quiet clk]
create_clock -name clk -period 0 $clock
foreach port [all_inputs] {{
  if {{[get_full_name $port] ne "clk"}} {{
    set_input_delay 0 -clock clk $port
    set_driving_cell -lib_cell [lindex $cells 0] $port
  }}
}}
set_output_delay 0 -clock clk [all_outputs]
set_load {load} [all_outputs]
report_checks -digits 4
"""


def has_opensta() -> bool:
    return shutil.which("sta") is not None


@cache
def opensta_version() -> str:
    if not has_opensta():
        raise ToolError("OpenSTA is not installed; put its `sta` on PATH (Debian: opensta)")
    return run_tool("OpenSTA", ["sta", "-version"], timeout=60).strip()


def static_timing(synthesis: Synthesis, *, timeout: float = DEFAULT_TIMEOUT) -> dict[str, Any]:
    """`period_ns`, with OpenSTA's version and its report of the critical path."""
    version = opensta_version()
    script = "set cells [read [open driver.txt]]\n"
    script += _SCRIPT.format(top=synthesis.top, load=OUTPUT_LOAD_FF)
    files: dict[str, str | Path] = {
        "cells.lib": synthesis.library.text,
        "netlist.json": synthesis.netlist_path,
        "driver.txt": synthesis.library.driving_cell,
        "timing.tcl": script,
    }

    def fill(folder: Path) -> None:
        with workspace(files) as work:
            run_yosys(_WRITE_GATES, work, timeout=timeout)
            command = ["sta", "-no_init", "-no_splash", "-exit", "timing.tcl"]
            log = run_tool("OpenSTA", command, timeout=timeout, cwd=work)
        # OpenSTA exits with status 0 after an error.
        error = re.search(r"^Error.*", log, re.MULTILINE)
        slack = re.search(r"(-?[\d.]+)\s+slack", log)
        if error or not slack:
            raise ToolError(f"OpenSTA failed: {error[0] if error else 'it found no timing path'}")
        path = log[log.index("Startpoint") :]
        record = {"period_ns": round(-float(slack[1]), 3), "version": version, "path": path}
        write_json(folder / "timing.json", record)

    key = digest(synthesis.folder.name, version, script, *_WRITE_GATES)
    return json.loads((cached_folder("timing", key, fill) / "timing.json").read_bytes())
