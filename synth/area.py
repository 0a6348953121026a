"""Area and delay of a Verilog design, by one fixed Yosys and ABC flow."""

import json
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from blockspike.support.errors import InputError, ToolError
from blockspike.support.files import cached_folder, digest, write_json
from blockspike.synth.library import Library, load_library
from blockspike.synth.yosys import DEFAULT_TIMEOUT, run_yosys, workspace, yosys_version

RECORD_VERSION = 1
OUTPUT_LOAD_FF = 6.0
MEMORY_CELL = "$mem_v2"

_SIZE_AND_TIME = ("buffer", "upsize", "dnsize", "stime -p")
ABC_SCRIPTS = {
    "default": ("strash", "&get -n", "&dch", "&nf", "&put", *_SIZE_AND_TIME),
    "area": ("strash", "dch", "amap -m", "topo", *_SIZE_AND_TIME),
}


@dataclass(frozen=True)
class Synthesis:
    """A design mapped to a library's cells."""

    top: str
    library: Library
    #: The cache's folder, which holds the record and the netlist.
    folder: Path

    @property
    def cost(self) -> dict[str, Any]:
        return json.loads((self.folder / "cost.json").read_text(encoding="utf-8"))

    @property
    def netlist_path(self) -> Path:
        """The netlist in Yosys's JSON."""
        return self.folder / "netlist.json"

    def gate_level_verilog(self) -> str:
        """The netlist and simulation models of its cells, as one Verilog text."""
        passes = [
            "read_liberty -ignore_miss_func cells.lib",
            "read_json netlist.json",
            f"hierarchy -top {self.top}",
            "opt_clean -purge",
            "splitnets",
            "write_verilog -noattr gates.v",
        ]
        with workspace({"cells.lib": self.library.text, "netlist.json": self.netlist_path}) as work:
            run_yosys(passes, work)
            return (work / "gates.v").read_text(encoding="utf-8")


def synthesize(
    verilog: str,
    top: str,
    library: Library | None = None,
    *,
    script: str = "default",
    map_memories: bool = False,
    flatten: bool = True,
    timeout: float = DEFAULT_TIMEOUT,
) -> Synthesis:
    """Map `top` to the library's cells, or find the same job's result in the cache.

    ROMs become logic. Writable memories stay out of the area and count as `memory_bits`, unless
    `map_memories` builds them from flip-flops. Without `flatten`, each module is mapped on its
    own, and the record has `modules` in place of a delay.
    """
    check_top(top)
    if script not in ABC_SCRIPTS:
        raise InputError(f"unknown script {script!r}; use {' or '.join(ABC_SCRIPTS)}")
    cells = library or load_library()
    files = {
        "design.v": verilog,
        "cells.lib": cells.text,
        "map.abc": "\n".join(ABC_SCRIPTS[script]) + "\n",
        "map.constr": f"set_driving_cell {cells.driving_cell}\nset_load {OUTPUT_LOAD_FF}\n",
    }
    passes = [
        "read_verilog -sv design.v",
        f"synth -noabc {'-flatten' * flatten} -top {top} -run :fine",
        "opt -fast -full",
        "memory_map" if map_memories else "memory_map -rom-only",
        "opt -full",
        "techmap",
        "opt -fast",
        "dfflibmap -liberty cells.lib",
        "abc -liberty cells.lib -constr map.constr -script map.abc",
        "opt_clean -purge",
        "setattr -unset src",
        "write_json -compat-int netlist.json",
    ]

    def fill(folder: Path) -> None:
        with workspace(files) as work:
            log = run_yosys(passes, work, timeout=timeout)
            modules = json.loads((work / "netlist.json").read_text(encoding="utf-8"))["modules"]
        record = {"version": RECORD_VERSION, "top": top, **_areas(modules, top, cells)}
        if flatten:
            record["delay_ns"] = _delay_ns(log, record["logic_um2"])
        else:
            record["modules"] = _module_areas(modules, top, cells)
        record |= {"library": cells.name, "script": script, "tools": {"yosys": yosys_version()}}
        write_json(folder / "cost.json", record)
        (folder / "netlist.json").write_text(json.dumps({"modules": modules}), encoding="utf-8")

    key = digest(str(RECORD_VERSION), yosys_version(), *passes, *files.values())
    return Synthesis(top, cells, cached_folder("synthesis", key, fill))


def check_top(top: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][\w$]*", top, re.ASCII):
        raise InputError(f"{top!r} is not a plain Verilog module name")


def _areas(modules: dict[str, Any], name: str, library: Library) -> dict[str, Any]:
    """The totals of module `name` and of all below it."""
    logic = flops = 0.0
    counts: Counter[str] = Counter()
    pending = list(modules[name]["cells"].values())
    while pending:
        instance = pending.pop()
        kind = instance["type"]
        if cell := library.cells.get(kind):
            counts["cells"] += 1
            counts["flops"] += cell.sequential
            flops += cell.area_um2 * cell.sequential
            logic += cell.area_um2 * (not cell.sequential)
        elif kind == MEMORY_CELL:
            counts["memory_bits"] += (
                instance["parameters"]["SIZE"] * instance["parameters"]["WIDTH"]
            )
        elif kind in modules:
            pending += modules[kind]["cells"].values()
        elif kind != "$scopeinfo":
            raise InputError(
                f"the library {library.name} has no cell that can stand for {kind}; "
                "use a library with a full set of gates and flip-flops"
            )
    areas = {"area_um2": logic + flops, "logic_um2": logic, "flop_um2": flops}
    return {key: round(area, 1) for key, area in areas.items()} | {
        key: counts[key] for key in ("cells", "flops", "memory_bits")
    }


def _module_areas(
    modules: dict[str, Any], name: str, library: Library, depth: int = 0, instances: int = 1
) -> list[dict[str, Any]]:
    """The module tree, parents first. An area is that of one instance, with all below it."""
    rows = [{"module": name, "depth": depth, "instances": instances}]
    rows[0] |= _areas(modules, name, library)
    children = Counter(instance["type"] for instance in modules[name]["cells"].values())
    for child, count in sorted(children.items()):
        if child in modules:
            rows += _module_areas(modules, child, library, depth + 1, count)
    return rows


def _delay_ns(log: str, logic_um2: float) -> float:
    delays = re.findall(r"Delay\s*=\s*([\d.]+) ps", log)
    if not delays and logic_um2:
        raise ToolError("ABC reported no delay; check that the library has timing tables")
    return round(float(delays[-1]) / 1000, 3) if delays else 0.0
