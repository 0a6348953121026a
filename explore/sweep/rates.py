"""A design's throughput and energy, at its own clock period and with its RAMs."""

import numpy as np

from blockspike.explore.sweep.points import Point
from blockspike.golden.workload import Operands, ProgramWorkload
from blockspike.hdl.catalogue import find_unit
from blockspike.hdl.emit import Design
from blockspike.sim_tests.harness.activity import record_activity
from blockspike.sim_tests.harness.job_activity import record_job
from blockspike.support.cache import Record, cached_record, code_digest, digest
from blockspike.support.errors import InputError
from blockspike.synth.area import Synthesis
from blockspike.synth.energy import CAUSES, Meter


def with_rates(
    cost: Record, point: Point, design: Design, synthesis: Synthesis, operands: Operands | None
) -> Record:
    """The record, with every figure that the costs of its RAMs are known for."""
    record = cost | {"area_delay_um2_ns": round(cost["abc_area_um2"] * cost["delay_ns"], 1)}
    workload, area, period = find_unit(point.unit).workload, cost["total_um2"], cost["period_ns"]
    if workload:
        record["operation"] = workload.operation
        record["operations_per_cycle"] = workload.per_cycle(point.spec)
    if area is None:
        return record
    record["area_period_um2_ns"] = round(area * period, 1)
    if not workload:
        return record
    figures = {"giga_per_s_mm2": record["operations_per_cycle"] / period / area * 1e6}
    if operands and synthesis.library.has_power_data:
        run = _simulated(point, design, synthesis, operands)
        for cause in CAUSES:
            figures[f"{cause}_pj"] = (
                sum(p[cause] for p in run["parts"].values()) / run["operations"]
            )
        energy = sum(figures[f"{cause}_pj"] for cause in CAUSES)
        giga_per_s = run["operations"] / run["cycles"] / period
        figures |= {
            "energy_pj": energy,
            "power_mw": energy * giga_per_s,
            "energy_delay_pj_ns": energy * period,
            "giga_per_s_mm2_mw": 1e6 / area / energy,
        }
        _add_details(record, run)
    return record | _rounded(figures)


def _add_details(record: Record, run: Record) -> None:
    record["simulated"] = {"cycles": run["cycles"], "operations": run["operations"]}
    for ram in record["rams"]:
        ram |= run["rams"].get(ram["ram"], {})
    for part in record.get("parts", ()):
        spent = run["parts"][part["part"]]
        total = sum(spent.values())
        figures = {f"{cause}_pj": pj / run["operations"] for cause, pj in spent.items()}
        figures["energy_pj"] = total / run["operations"]
        part |= _rounded(figures | {"logic_pj_per_cycle": (total - spent["ram"]) / run["cycles"]})


def _simulated(point: Point, design: Design, synthesis: Synthesis, operands: Operands) -> Record:
    """The workload's cycles and operations, each part's pJ by cause, and each RAM's accesses."""
    unit, spec = find_unit(point.unit), point.spec
    workload = unit.workload
    assert workload

    def watch() -> tuple[Meter, int]:
        if isinstance(workload, ProgramWorkload):
            job, operations = workload.job(spec, operands)
            return record_job(spec, synthesis.netlist, job), operations
        traffic = workload.traffic(spec, operands)
        activity = record_activity(unit, spec, design, synthesis.netlist, traffic)
        if not activity.beats:
            raise InputError(f"{point} is too deep for the operands to reach a steady state")
        return activity.meter, activity.beats * workload.per_cycle(spec)

    def run() -> Record:
        netlist, (meter, operations) = synthesis.netlist, watch()
        spent = meter.energy_pj(synthesis.cost["period_ns"])
        parts = np.array([owner["part"] for owner in netlist.owners])
        accesses = zip(netlist.memories, meter.accesses.tolist(), strict=True)
        return {
            "cycles": meter.cycles,
            "operations": operations,
            "parts": {
                part: {cause: float(pj[parts == part].sum()) for cause, pj in spent.items()}
                for part in set(parts.tolist())
            },
            "rams": {ram["name"]: {"reads": r, "writes": w} for ram, (r, w) in accesses},
        }

    code = code_digest("golden", "sim_tests/harness", "explore/sweep/rates.py")
    return cached_record("energy", digest(code, synthesis.folder.name, operands.digest), run)


def _rounded(figures: dict[str, float]) -> Record:
    return {name: float(f"{value:.4g}") for name, value in figures.items()}
