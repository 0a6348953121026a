"""FPGA resources, as Yosys maps a design. Nothing is placed or routed."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blockspike.support.errors import InputError
from blockspike.support.files import cached_folder, digest
from blockspike.synth.area import check_top
from blockspike.synth.yosys import DEFAULT_TIMEOUT, run_yosys, workspace, yosys_version


@dataclass(frozen=True)
class Family:
    command: str
    #: For each resource, the primitives that use it (as patterns) and how many each takes.
    resources: dict[str, dict[str, int]]


# Carry cells and distributed RAM occupy LUTs. Block RAMs are counted in units of 18 kbit.
FAMILIES = {
    "ecp5": Family(
        "synth_ecp5",
        {
            "luts": {"LUT4": 1, "CCU2C": 2, "TRELLIS_DPR16X4": 6},
            "flops": {"TRELLIS_FF": 1},
            "dsps": {"MULT18X18D": 1},
            "block_rams": {"DP16KD|PDPW16KD": 1},
        },
    ),
    "xc7": Family(
        "synth_xilinx -family xc7 -flatten -noiopad -noclkbuf",
        {
            "luts": {
                r"LUT\d|INV|SRL.*|RAM(32|64)X1S": 1,
                "RAM(32|64)X1D|RAM128X1S": 2,
                "RAM(32|64)M|RAM128X1D|RAM256X1S": 4,
            },
            "flops": {"FD[RSCP]E(_1)?": 1},
            "dsps": {"DSP48E1": 1},
            "block_rams": {"RAMB18E1": 1, "RAMB36E1": 2},
        },
    ),
}


def fpga_resources(
    verilog: str, top: str, family: str, *, timeout: float = DEFAULT_TIMEOUT
) -> dict[str, Any]:
    """LUTs, flip-flops, DSPs and block RAMs, and the primitives behind those counts."""
    check_top(top)
    if family not in FAMILIES:
        raise InputError(f"unknown FPGA family {family!r}; use {' or '.join(FAMILIES)}")
    passes = [
        "read_verilog -sv design.v",
        f"{FAMILIES[family].command} -top {top}",
        "tee -q -o stat.json stat -json",
    ]

    def fill(folder: Path) -> None:
        with workspace({"design.v": verilog}) as work:
            run_yosys(passes, work, timeout=timeout)
            (folder / "stat.json").write_bytes((work / "stat.json").read_bytes())

    folder = cached_folder("fpga", digest(yosys_version(), verilog, *passes), fill)
    primitives = json.loads((folder / "stat.json").read_bytes())["design"]["num_cells_by_type"]
    primitives.pop("$scopeinfo", None)
    totals = {
        resource: sum(
            count * each
            for pattern, each in users.items()
            for primitive, count in primitives.items()
            if re.fullmatch(pattern, primitive)
        )
        for resource, users in FAMILIES[family].resources.items()
    }
    return totals | {"primitives": primitives}
