"""One point's job: emit the design, verify it and cost it."""

import json
from dataclasses import asdict, dataclass, field
from functools import cached_property

from blockspike.explore.sweep.cache import generator_digest
from blockspike.explore.sweep.points import Point
from blockspike.explore.sweep.rates import with_rates
from blockspike.golden.workload import Operands
from blockspike.hdl.catalogue import find_unit
from blockspike.hdl.emit import Design, emit
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.cache import Record, cached_record, code_digest, digest
from blockspike.support.errors import InputError
from blockspike.synth.area import Synthesis, synthesize
from blockspike.synth.fpga import fpga_resources, nextpnr_version, route_ecp5
from blockspike.synth.library import Library, load_library
from blockspike.synth.macros import MacroTable
from blockspike.synth.mapping import Mapper, module_areas
from blockspike.synth.opensta import opensta_version, static_timing
from blockspike.synth.yosys import DEFAULT_TIMEOUT

_SEED = 1


@dataclass(frozen=True)
class Flow:
    """What to measure at every point. It holds contents, not paths, so it can travel."""

    library: Library = field(default_factory=load_library)
    #: The SRAM macros. By default they are IHP's if the library is, and otherwise unknown.
    macros: MacroTable | None = None
    script: str = "default"
    map_memories: bool = False
    verify: bool = True
    #: The data to estimate energy under, or None for no estimate.
    operands: Operands | None = None
    fpgas: tuple[str, ...] = ()
    #: Whether to place and route on an ECP5.
    route: bool = False
    sta: bool = False
    modules: bool = False
    #: Seconds allowed to each run of a tool.
    timeout: float = DEFAULT_TIMEOUT

    def __post_init__(self) -> None:
        if self.route and "ecp5" not in self.fpgas:
            raise InputError("--route places and routes on an ECP5 only; give --fpga ecp5 too")
        if self.macros and self.map_memories:
            raise InputError("--map-memories uses no macros; give either it or --sram")

    @cached_property
    def _digest(self) -> str:
        switches = (self.macros, self.script, self.map_memories, self.verify, self.fpgas)
        tools = (self.sta and opensta_version(), self.route and nextpnr_version())
        extras = (self.modules, self.operands and self.operands.digest)
        code = generator_digest(), code_digest("explore/sweep/rates.py")
        return digest(*code, self.library.digest, repr((switches, tools, extras)))

    def key(self, point: Point) -> str:
        return digest(self._digest, point.unit, json.dumps(point.spec.parameters()))

    def synthesize(self, verilog: str, top: str, by_parts: bool | None = None) -> Synthesis:
        return synthesize(
            verilog,
            top,
            self.library,
            macros=self.macros,
            script=self.script,
            map_memories=self.map_memories,
            by_parts=by_parts,
            timeout=self.timeout,
        )


def measure(point: Point, flow: Flow) -> Record:
    """The point's costs. Each step is cached by the content of its own inputs."""
    unit = find_unit(point.unit)
    design = emit(unit, point.spec)
    record: Record = {"parameters": design.manifest["parameters"], "latency": point.spec.latency}
    if flow.verify:
        record["verified"] = _verified(point, design, flow.timeout)
    # First, since it refuses a design that does not fit.
    on_fpgas = _on_fpgas(design, flow)
    synthesis = flow.synthesize(design.verilog, design.top, unit.by_parts or None)
    record = synthesis.cost | record | on_fpgas
    if flow.route:
        record["tools"]["nextpnr"] = nextpnr_version()
    if flow.modules:
        mapper = Mapper(flow.library, flow.script, flow.map_memories, flow.timeout)
        modules = mapper.each_module(design.verilog, design.top)
        record["modules"] = module_areas(modules, design.top, flow.library)
    if flow.sta:
        timing = static_timing(synthesis, timeout=flow.timeout)
        record |= {"sta_period_ns": timing["period_ns"], "sta_path": timing["path"]}
        record["tools"]["opensta"] = timing["version"]
    return with_rates(record, point, design, synthesis, flow.operands)


def _on_fpgas(design: Design, flow: Flow) -> Record:
    record: Record = {}
    for family in flow.fpgas:
        used = fpga_resources(design.verilog, design.top, family, timeout=flow.timeout)
        if flow.route and family == "ecp5":
            used |= route_ecp5(design.verilog, design.top, timeout=flow.timeout)
        record |= {f"{family}_{name}": value for name, value in used.items()}
    return record


def _verified(point: Point, design: Design, timeout: float) -> Record:
    unit = find_unit(point.unit)
    code, parameters = code_digest("golden", "sim_tests/harness"), design.manifest["parameters"]
    return cached_record(
        "verified",
        digest(code, design.verilog, *design.images.values(), json.dumps(parameters)),
        lambda: asdict(verify(unit, point.spec, seed=_SEED, design=design, timeout=timeout)),
    )
