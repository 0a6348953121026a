"""RAM modules built from IHP's SRAM macros, and their check against IHP's own models."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from blockspike.explore.export.rendering import render
from blockspike.hdl.emit import Design
from blockspike.sim_tests.harness.simulators import simulator_env
from blockspike.support.cache import Record
from blockspike.support.errors import InputError, ToolError, VerificationError
from blockspike.support.files import scratch_folder
from blockspike.support.processes import run_tool
from blockspike.synth.library import load_library
from blockspike.synth.macros import default_macros
from blockspike.synth.rams import Layout, Rams, Shape


def choose_layouts(rams: Sequence[Record], cost: Record | None, period_ns: float) -> list[Record]:
    """Each RAM of the manifest with its `slices`: the macros side by side in a word.

    They are those that the costs count, or else the smallest that are quick enough. A RAM that
    the costs build from flip-flops has none.
    """
    library = load_library()
    catalogue = Rams(library, default_macros(library))
    costed = {
        (r["words"], r["bits"]): r.get("access_ns")
        for r in (cost or {}).get("rams", ())
        if "macros" in r
    }
    chosen: list[Record] = []
    for ram in rams:
        access_ns = costed.get((ram["depth"], ram["width"]), period_ns)
        if access_ns is None:
            chosen.append(ram | {"slices": []})
            continue
        layouts = catalogue.layouts(Shape(ram["depth"], ram["width"], ram["ports"], masked=False))
        quick = [layout for layout in layouts if round(layout.access_ns, 3) <= access_ns]
        chosen.append(ram | {"slices": _slices((quick or layouts[:1])[-1], ram["width"])})
    return chosen


def _slices(layout: Layout, width: int) -> list[dict[str, Any]]:
    slices, start = [], 0
    for macro, banks in layout.slices:
        bits = min(macro.bits, width - start)
        slices.append({"macro": macro, "banks": banks, "start": start, "bits": bits})
        start += bits
    return slices


def find_models(folder: Path, rams: Sequence[Record]) -> list[Path]:
    """IHP's Verilog for these RAMs' macros, and the behavioural cores that it needs."""
    names = sorted({f"{part['macro'].name}.v" for ram in rams for part in ram["slices"]})
    cores = sorted(folder.glob("RM_IHPSG13_*core_behavioral*.v"))
    missing = [name for name in names if not (folder / name).is_file()]
    if missing or not cores:
        raise InputError(
            f"{folder} lacks {[*missing, 'RM_IHPSG13_1P_core_behavioral*.v'][0]}; give the folder "
            "libs.ref/sg13g2_sram/verilog of IHP's open PDK"
        )
    return [*cores, *(folder / name for name in names)]


def macro_files(design: Design, rams: Sequence[Record], models: Sequence[Path]) -> dict[str, str]:
    """The RAM modules and a testbench for them, which has passed with these models."""
    modules = render("ihp_rams.v", rams=rams, behavioural=design.modules)
    testbench = render("ram_testbench.v", rams=rams)
    env = simulator_env("icarus")
    with scratch_folder() as folder:
        (folder / "rams.v").write_text(testbench + modules, encoding="utf-8")
        (folder / "models.v").write_bytes(b"\n".join(path.read_bytes() for path in models))
        build = ["iverilog", "-g2005", "-DFUNCTIONAL", "-s", "ram_testbench", "rams.v", "models.v"]
        run_tool("iverilog", build, timeout=600, cwd=folder, env=env)
        try:
            run_tool(
                "the RAMs' testbench", ["vvp", "-n", "a.out"], timeout=3600, cwd=folder, env=env
            )
        except ToolError as error:
            raise VerificationError(str(error)) from None
    unit = design.manifest["unit"]
    return {f"rtl/{unit}_rams_ihp.v": modules, "tb/ram_testbench.v": testbench}
