"""One point's job: emit the design, verify it and cost it."""

import json
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from blockspike.explore.sweep.cache import (
    Record,
    cached_record,
    generator_digest,
    source_digest,
    traffic_digest,
)
from blockspike.explore.sweep.points import Point
from blockspike.explore.sweep.workloads import WORKLOADS
from blockspike.golden.workload import Operands
from blockspike.hdl.catalogue import find_unit
from blockspike.hdl.emit import Design, emit
from blockspike.sim_tests.harness.activity import record_activity
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.errors import InputError
from blockspike.support.files import digest
from blockspike.synth.area import Synthesis, synthesize
from blockspike.synth.energy import energy_pj
from blockspike.synth.fpga import fpga_resources
from blockspike.synth.library import Library
from blockspike.synth.netlist import Netlist
from blockspike.synth.timing import opensta_version, static_timing
from blockspike.synth.yosys import DEFAULT_TIMEOUT

_SEED = 1


@dataclass(frozen=True)
class Flow:
    """What to measure at every point. It holds contents, not paths, so it can travel."""

    library: Library
    script: str = "default"
    map_memories: bool = False
    verify: bool = True
    #: The data to estimate energy under, or None for no estimate.
    operands: Operands | None = None
    fpgas: tuple[str, ...] = ()
    sta: bool = False
    modules: bool = False
    #: Seconds allowed to each run of a tool.
    timeout: float = DEFAULT_TIMEOUT

    @cached_property
    def _digest(self) -> str:
        switches = (self.script, self.map_memories, self.verify, self.fpgas, self.modules)
        tools = (self.sta and opensta_version(), self.operands and self.operands.digest)
        return digest(generator_digest(), self.library.text, repr((switches, tools)))

    def key(self, point: Point) -> str:
        return digest(self._digest, point.unit, json.dumps(point.spec.parameters()))


def measure(point: Point, flow: Flow) -> Record:
    """The point's costs. Each step is cached by the content of its own inputs."""
    design = emit(find_unit(point.unit), point.spec)
    record: Record = {"parameters": design.manifest["parameters"], "latency": point.spec.latency}
    if flow.verify:
        record["verified"] = _verified(point, design, flow.timeout)

    def mapped(flatten: bool) -> Synthesis:
        return synthesize(
            design.verilog,
            design.top,
            flow.library,
            script=flow.script,
            map_memories=flow.map_memories,
            flatten=flatten,
            timeout=flow.timeout,
        )

    synthesis = mapped(flatten=True)
    record = synthesis.cost | record
    record["area_delay_um2_ns"] = round(record["area_um2"] * record["delay_ns"], 1)
    if flow.modules:
        record["modules"] = mapped(flatten=False).cost["modules"]
    if flow.sta:
        timing = static_timing(synthesis, timeout=flow.timeout)
        record |= {"sta_period_ns": timing["period_ns"], "sta_path": timing["path"]}
        record["tools"]["opensta"] = timing["version"]
    for family in flow.fpgas:
        used = fpga_resources(design.verilog, design.top, family, timeout=flow.timeout)
        record |= {f"{family}_{resource}": count for resource, count in used.items()}
    if point.unit in WORKLOADS:
        record |= _performance(point, design, synthesis, flow.operands)
    return record


def _verified(point: Point, design: Design, timeout: float) -> Record:
    unit = find_unit(point.unit)
    stimulus = unit.stimulus(point.spec, np.random.default_rng(_SEED))
    traffics = map(traffic_digest, (stimulus, unit.model(point.spec, stimulus)))
    bench = source_digest("sim_tests/harness/bench.py", "sim_tests/harness/verify.py")
    return cached_record(
        "verified",
        digest(design.verilog, *design.images.values(), *traffics, bench),
        lambda: asdict(verify(unit, point.spec, seed=_SEED, design=design, timeout=timeout)),
    )


def _performance(
    point: Point, design: Design, synthesis: Synthesis, operands: Operands | None
) -> Record:
    """Throughput and energy at a clock period equal to ABC's delay."""
    workload, cost = WORKLOADS[point.unit], synthesis.cost
    per_cycle, delay_ns = workload.per_cycle(point.spec), cost["delay_ns"]
    giga_per_s = per_cycle / delay_ns
    figures: dict[str, Any] = {"giga_per_s_mm2": giga_per_s / cost["area_um2"] * 1e6}
    record = {"operation": workload.operation, "operations_per_cycle": per_cycle}
    if operands and synthesis.library.has_power_data:
        traffic = workload.traffic(point.spec, operands)

        def estimate() -> Record:
            netlist = Netlist(synthesis)
            activity = record_activity(find_unit(point.unit), point.spec, design, netlist, traffic)
            if not activity.beats:
                raise InputError(f"{point} is too deep for the operands to reach a steady state")
            parts = energy_pj(netlist, activity.history, delay_ns)
            return {cause: pj / activity.beats / per_cycle for cause, pj in parts.items()}

        code = source_digest("synth", "sim_tests/harness/activity.py")
        key = digest(synthesis.folder.name, traffic_digest(traffic), code)
        parts = cached_record("energy", key, estimate)
        total = sum(parts.values())
        figures |= {"energy_pj": total, **{f"{cause}_pj": pj for cause, pj in parts.items()}}
        figures["power_mw"] = total * giga_per_s
        figures["energy_delay_pj_ns"] = total * delay_ns
        figures["giga_per_s_mm2_mw"] = figures["giga_per_s_mm2"] / figures["power_mw"]
    return record | {name: float(f"{value:.4g}") for name, value in figures.items()}
