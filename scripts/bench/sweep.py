"""The built-in library's accuracy, and our counterparts of BBAL's hardware figures."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from blockspike.explore.sweep import paper
from blockspike.explore.sweep.jobs import Flow
from blockspike.explore.sweep.operands import load_operands
from blockspike.explore.sweep.points import parse_formats, plan_points
from blockspike.explore.sweep.runner import run_points
from blockspike.scripts.bench.record import BenchInputs, Row
from blockspike.support.cache import Record
from blockspike.support.errors import ToolError
from blockspike.synth.library import load_library

_MODEL = "HuggingFaceTB/SmolLM2-135M"
_ARRAYS = {"systolic": ("style=systolic", "rows=8", "columns=4"), "fused": ("columns=2",)}
_RATINGS = {
    "area_delay_um2_ns": "um2 ns",
    "energy_pj": "pJ a value",
    "energy_delay_pj_ns": "pJ ns",
    "giga_per_s_mm2_mw": "G/s/mm2/mW",
}


def rows(inputs: BenchInputs) -> Iterator[Row]:
    operands = load_operands(_MODEL if inputs.text else None, inputs.text)
    flow = Flow(load_library(inputs.liberty), operands=operands)
    if inputs.liberty:
        yield from _calibration(flow)
    yield from _paper(flow)
    yield from _nonlinear(replace(flow, map_memories=True))


def _measure(
    flow: Flow, formats: Iterable[str], units: Iterable[str], settings: Iterable[str] = ()
) -> list[Record]:
    records = run_points(plan_points(parse_formats(formats), units, settings)[0], flow)
    for record in records:
        if "error" in record:
            raise ToolError(f"{record['unit']} {record['format']}: {record['error']}")
    return records


def _by_name(records: list[Record]) -> dict[str, Record]:
    return {record["format"] or record["unit"]: record for record in records}


def _calibration(flow: Flow) -> Iterator[Row]:
    units = ("encoder", "mac", "dot_core", "dot", "array", "int8_mac", "fp16_mac")
    real, generic = (
        _measure(each, ["bbfp4_2"], units, _ARRAYS["fused"])
        for each in (flow, replace(flow, library=load_library()))
    )
    for theirs, ours in zip(real, generic, strict=True):
        for key, name in (("area_um2", "area"), ("delay_ns", "delay"), ("energy_pj", "energy")):
            error = 100 * (ours[key] / theirs[key] - 1)
            yield Row(f"built-in library's error: {name} of {ours['unit']}", error, "%")


def _paper(flow: Flow) -> Iterator[Row]:
    formats = [name for name in paper.MAC_AREAS if not name.endswith("_mac")]
    macs = _by_name(_measure(flow, formats, ("mac", "int8_mac", "fp16_mac")))
    ratios = list(paper.area_ratios("Table I", paper.MAC_AREAS, macs, "int8_mac"))
    compared = sorted({name for pair in paper.ENERGY_RATIOS for name in pair})
    for style, formats in (("systolic", list(paper.PE_AREAS)), ("fused", compared)):
        arrays = _by_name(_measure(flow, formats, ["array"], _ARRAYS[style]))
        if style == "systolic":
            ratios += paper.area_ratios("Table III", paper.PE_AREAS, arrays, "bbfp6_3")
        ratios += (*paper.throughput_ratios(style, arrays), *paper.energy_ratios(style, arrays))
        for name in compared:
            for part, energy in paper.system_energy_pj(arrays[name]).items():
                yield Row(f"{style} {name}: energy of the {part}", energy, "pJ a MAC")
    for ratio in ratios:
        yield Row(ratio.figure, ratio.ours, "x", "BBAL", ratio.paper)


def _nonlinear(flow: Flow) -> Iterator[Row]:
    settings = ("function=softmax,silu", "interpolate=yes,no", "lanes=8", "max_row=64")
    for record in _measure(flow, ["bbfp10_5"], ["nonlinear"], settings):
        for key, unit in _RATINGS.items():
            yield Row(f"nonlinear {record['settings']}: {key}", record[key], unit)
