"""Our counterparts of BBAL's tables. Its process is TSMC 28 nm, so only ratios compare."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from blockspike.explore.costs import Flow, cost_points
from blockspike.explore.sweep.operands import load_operands
from blockspike.explore.sweep.points import plan_points
from blockspike.explore.sweep.recipes import parse_recipes
from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.support.cache import Record
from blockspike.synth.library import load_library

#: Table I: MAC area.
_MAC_AREAS = {"int8_mac": 9257, "bfp6": 5633, "bfp8": 9371, "bbfp6_3": 5764, "bbfp8_4": 9806}
_MAC_AREAS |= {"fp16_mac": 39599}
#: Table III: PE area.
_PE_AREAS = {"bbfp6_3": 1.00, "bfp4": 0.46, "bfp6": 0.90, "bbfp3_1": 0.32, "bbfp3_2": 0.31}
_PE_AREAS |= {"bbfp4_2": 0.49, "bbfp4_3": 0.47, "bbfp6_4": 0.96, "bbfp6_5": 0.93}
_RATINGS = {
    "area_period_um2_ns": "Area x period, um2 ns",
    "energy_pj": "pJ a value",
    "energy_delay_pj_ns": "Energy x period, pJ ns",
    "giga_per_s_mm2_mw": "Throughput / (area x power), G/s/mm2/mW",
}


def rows(inputs: BenchInputs) -> Iterator[Table]:
    flow, kept = Flow(load_library(inputs.liberty), verify=False), 2 if inputs.tiny else None
    macs, pes = (dict(list(areas.items())[:kept]) for areas in (_MAC_AREAS, _PE_AREAS))
    baselines = [name for name in macs if name.endswith("_mac")]
    formats = [name for name in macs if name not in baselines]
    yield _ratios("bbal-macs", macs, _measure(flow, formats, ["mac", *baselines]))
    size = ("rows=4", "columns=1") if inputs.tiny else ("rows=8", "columns=4")
    yield _ratios("bbal-pes", pes, _measure(flow, pes, ["array"], ["style=systolic", *size]))

    operands = load_operands(inputs.model if inputs.text else None, inputs.text)
    flow = replace(flow, map_memories=True, operands=operands)
    settings = ["function=softmax,silu", "interpolate=yes,no", "lanes=8", "max_row=64"]
    if inputs.tiny:
        settings = ["function=silu", "lanes=2", "max_row=64"]
    lines = [
        [
            record["parameters"]["function"],
            "Interpolated" if record["parameters"]["interpolate"] else "The paper's plain one",
            *(record[key] for key in _RATINGS),
        ]
        for record in _measure(flow, ["bbfp10_5"], ["nonlinear"], settings)
    ]
    yield Table("bbal-nonlinear", ["Function", "Lookup", *_RATINGS.values()], lines)


def _measure(
    flow: Flow, formats: Iterable[str], units: Iterable[str], settings: Iterable[str] = ()
) -> list[Record]:
    return cost_points(plan_points(parse_recipes(formats), units, settings)[0], flow)


def _ratios(name: str, paper: Mapping[str, float], records: list[Record]) -> Table:
    """Each area over the first one's."""
    ours = {record["format"] or record["unit"]: record["total_um2"] for record in records}
    base = next(iter(paper))
    lines = [
        [source, *(f"{areas[design] / areas[base]:.2f}" for design in paper)]
        for source, areas in (("Paper", paper), ("Ours", ours))
    ]
    return Table(name, ["", *(f"`{design}`" for design in paper)], lines)
