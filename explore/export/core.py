"""Puts an export's files together, and writes them."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blockspike.explore.export.rams import choose_layouts, find_models, macro_files
from blockspike.explore.export.rendering import render
from blockspike.explore.export.software import software_files
from blockspike.explore.export.testbench import make_testbench
from blockspike.explore.sweep.jobs import Flow
from blockspike.golden.accelerator.registers import REGISTERS
from blockspike.hdl.emit import Design, emit
from blockspike.hdl.unit import Unit
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_folder
from blockspike.synth.fpga import fpga_script

Files = dict[str, str | bytes]


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    #: How to measure the data sheet's costs. With None there are none, and `period_ns` is needed.
    flow: Flow | None = None
    #: The clock period to constrain. By default it is the one that the flow finds.
    period_ns: float | None = None
    #: The folder of IHP's Verilog models, for RAM modules built from its macros.
    ihp_models: Path | None = None
    seed: int = 1
    #: The command line that the data sheet shows.
    command: str = ""
    #: For the accelerator's software: `model` and the other keywords of `software_files`.
    software: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.flow is None and self.period_ns is None:
            raise InputError("without costs the constraints have no clock period; give --period")
        if self.period_ns is not None and not 0 < self.period_ns < 1e6:
            raise InputError(f"--period must be a time in ns above 0, not {self.period_ns}")
        if self.ihp_models and self.flow and (self.flow.macros or self.flow.map_memories):
            raise InputError("--ihp-sram uses IHP's macros; leave out --sram and --map-memories")
        if self.ihp_models and not self.ihp_models.is_dir():
            raise InputError(f"--ihp-sram {self.ihp_models} is not a folder")


def check_destination(out: Path) -> None:
    """An export replaces nothing, so its folder must be new or empty."""
    if os.path.lexists(out) and (not out.is_dir() or any(out.iterdir())):
        raise InputError(
            f"{out} is not an empty folder, and an export replaces nothing; give another"
        )


def write_export(files: Mapping[str, str | bytes], out: Path) -> list[Path]:
    """All of the files arrive in `out`, or none."""
    check_destination(out)
    with atomic_folder(out) as folder:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [out / name for name in files]


def export_files(unit: Unit[Any], spec: Any, options: ExportOptions) -> Files:
    """Every file of a unit's export, by its path in the folder."""
    design = emit(unit, spec)
    manifest, name, flow = design.manifest, unit.name, options.flow
    if options.ihp_models and not manifest["rams"]:
        raise InputError(
            f"this {name} has no RAM, so --ihp-sram has nothing to build; leave it out"
        )
    software = software_files(spec, **options.software) if unit.runs_programs else {}
    bench = make_testbench(unit, spec, design, options.seed)
    cost = flow.synthesize(design.verilog, design.top, unit.by_parts or None).cost if flow else None
    period_ns = options.period_ns or (cost or {})["period_ns"]
    rtl, rams = _rtl(design), manifest["rams"]
    files: Files = {**rtl, f"{name}.f": "".join(f"{path}\n" for path in rtl)}
    if options.ihp_models:
        rams = choose_layouts(rams, cost, period_ns)
        files |= macro_files(design, rams, find_models(options.ihp_models, rams))
        files[f"{name}_ihp.f"] = f"rtl/{name}.v\nrtl/{name}_rams_ihp.v\n"
    files |= {f"{name}.json": design.manifest_text, **design.images, **software}
    reading, writing = f"read_verilog -sv {' '.join(rtl)}\n", f"write_json {name}_ecp5.json\n"
    files[f"{name}_ecp5.ys"] = reading + fpga_script(design.top, "ecp5") + writing
    files["tb/testbench.v"] = bench.verilog
    files |= {f"vectors/{file}": text for file, text in bench.vectors.items()}
    facts: dict[str, Any] = {
        "unit": unit,
        "manifest": manifest,
        "rtl": list(rtl),
        "rams": rams,
        "bench": bench,
    }
    facts |= {"cost": cost, "period_ns": period_ns, "options": options}
    facts |= {"notes": getattr(unit.component, "port_notes", {}), "files": list(files)}
    facts["registers"] = REGISTERS if unit.runs_programs else {}
    for template, path in (
        ("Makefile", "Makefile"),
        ("constraints.sdc", f"{name}.sdc"),
        ("fusesoc.core", f"{name}.core"),
        ("data_sheet.md", "README.md"),
    ):
        files[path] = render(template, **facts)
    return files


def _rtl(design: Design) -> dict[str, str]:
    """The RAMs get a file of their own, so that another can take its place."""
    name, rams = design.manifest["unit"], {ram["module"] for ram in design.manifest["rams"]}
    logic = [text for module, text in design.modules.items() if module not in rams]
    files = {f"rtl/{name}.v": design.header + "\n".join(logic)}
    if rams:
        files[f"rtl/{name}_rams.v"] = "\n".join(t for m, t in design.modules.items() if m in rams)
    return files
