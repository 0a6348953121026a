"""The area and clock period of a Verilog design: mapped, linked, given its RAMs and repaired."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from blockspike.support.cache import Record, cached_folder, code_digest, digest
from blockspike.support.files import write_json
from blockspike.synth.export import gate_level_verilog
from blockspike.synth.hierarchy import split
from blockspike.synth.kinds import SINK, Kinds
from blockspike.synth.library import Library, load_library
from blockspike.synth.linking import link
from blockspike.synth.macros import MacroTable, default_macros
from blockspike.synth.mapping import ABC_SCRIPTS as ABC_SCRIPTS
from blockspike.synth.mapping import Mapper
from blockspike.synth.netlist import Netlist
from blockspike.synth.rams import Rams, Shape
from blockspike.synth.timing import Timing
from blockspike.synth.yosys import DEFAULT_TIMEOUT, check_top, yosys_version

RECORD_VERSION = 2


@dataclass(frozen=True)
class Synthesis:
    """A design mapped to a library's cells."""

    top: str
    library: Library
    #: The cache's folder, which holds the record and the netlist.
    folder: Path

    @property
    def cost(self) -> Record:
        return json.loads((self.folder / "cost.json").read_bytes())

    @cached_property
    def netlist(self) -> Netlist:
        return Netlist.load(self.folder, Kinds(self.library))

    def gate_level_verilog(self) -> str:
        """The netlist and simulation models of its cells, as one Verilog text."""
        return gate_level_verilog(self.netlist, self.top)


def synthesize(
    verilog: str,
    top: str,
    library: Library | None = None,
    *,
    macros: MacroTable | None = None,
    script: str = "default",
    map_memories: bool = False,
    by_parts: bool | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> Synthesis:
    """Map `top` to the library's cells and the table's macros, or find that in the cache.

    ROMs become logic, and so do RAMs under `map_memories`. `by_parts` maps each distinct part
    once instead of the whole design flat; by default that is done for large designs.
    """
    check_top(top)
    mapper = Mapper(library or load_library(), script, map_memories, timeout)
    table = macros or default_macros(mapper.library)

    def fill(folder: Path) -> None:
        rams = Rams(mapper.library, table)
        mapped, delays_ns = link(split(verilog, top, by_parts), mapper, rams.for_macros)
        clocked = mapped.memories or mapped.kinds.sequential[mapped.kind].any()
        timing = rams.place(mapped) if clocked else Timing(mapped)
        record = {"version": RECORD_VERSION, "top": top, **_areas(timing.netlist)}
        record |= {"period_ns": round(timing.period_ns, 3), "delay_ns": max(delays_ns.values())}
        record["abc_area_um2"] = _areas(mapped)["area_um2"]
        if record["total_um2"] is None:
            record["no_total"] = _why_no_total(timing.netlist, table)
        record |= {"critical_path": timing.worst_path(), "rams": _rams(timing.netlist)}
        if len(delays_ns) > 1:
            record["parts"] = [_part(timing, name, delay) for name, delay in delays_ns.items()]
        record |= {"library": mapper.library.name, "sram": table and table.name, "script": script}
        write_json(folder / "cost.json", record | {"tools": {"yosys": yosys_version()}})
        timing.netlist.save(folder)

    code = code_digest("synth", packages=("pyosys",))
    settings = repr((top, table, script, map_memories, by_parts))
    key = digest(code, verilog, mapper.library.digest, settings)
    return Synthesis(top, mapper.library, cached_folder("synthesis", key, fill))


def _areas(netlist: Netlist, part: str | None = None) -> Record:
    """The sums over one top-level part, or over all."""
    inside = np.array([part in (None, owner["part"]) for owner in netlist.owners])
    in_ram = np.array(["memory" in owner for owner in netlist.owners])
    areas, is_flop = netlist.kinds.area_um2[netlist.kind], netlist.kinds.sequential[netlist.kind]
    cells = (inside & ~in_ram)[netlist.owner] & (netlist.kind > SINK)
    logic, flops = (round(float(areas[cells & kind].sum()), 1) for kind in (~is_flop, is_flop))
    rams = _rams(netlist, part)
    known = all(ram["area_um2"] is not None for ram in rams)
    sram = round(sum(ram["area_um2"] for ram in rams), 1) if known else None
    return {
        "area_um2": round(logic + flops, 1),
        "logic_um2": logic,
        "flop_um2": flops,
        "sram_um2": sram,
        "total_um2": None if sram is None else round(logic + flops + sram, 1),
        "cells": int(cells.sum()),
        "flops": int((cells & is_flop).sum()),
        "memory_bits": sum(ram["words"] * ram["bits"] for ram in rams if not ram.get("copy")),
    }


def _rams(netlist: Netlist, part: str | None = None) -> list[Record]:
    rams = []
    for memory in netlist.memories:
        if part in (None, netlist.owners[memory["owner"]]["part"]):
            shape = Shape.of(memory)
            ram = {"ram": memory["name"], "words": shape.words, "bits": shape.bits}
            ram |= {"ports": shape.ports, "copy": memory["copy"], "area_um2": None}
            rams.append(ram | memory.get("cost", {}))
    areas = np.bincount(netlist.owner, netlist.kinds.area_um2[netlist.kind], len(netlist.owners))
    for owner, area in zip(netlist.owners, areas.tolist(), strict=True):
        if "memory" in owner and part in (None, owner["part"]):
            words, bits = owner["memory"]
            ram = {"ram": ".".join(owner["path"]), "words": words, "bits": bits}
            rams.append(ram | {"area_um2": round(area, 1), "macros": {}})
    return rams


def _part(timing: Timing, name: str, delay_ns: float) -> Record:
    """All instances of a top-level part together, and the longest path that ends in one."""
    owners = timing.netlist.owners
    inside = [index for index, owner in enumerate(owners) if owner["part"] == name]
    roots = (owners[index] for index in inside if "memory" not in owners[index])
    instances = {tuple(owner["path"][:1]) for owner in roots}
    path = timing.worst_path(np.array(inside))
    return {
        "part": name,
        "instances": len(instances),
        **_areas(timing.netlist, name),
        "delay_ns": delay_ns,
        "period_ns": path and path["ns"],
        "critical_path": path,
    }


def _why_no_total(netlist: Netlist, table: MacroTable | None) -> str:
    memory = next(memory for memory in netlist.memories if not memory["cost"])
    shape = Shape.of(memory)
    cause = f"there is no table of SRAM macros for {netlist.kinds.library.name}"
    if table:
        needs = f"{shape.ports} port{'s' * (shape.ports > 1)}{' and a bit mask' * shape.masked}"
        cause = f"{memory['name']} needs a macro with {needs}, and {table.name} has none"
    return (
        f"{cause}, so the period leaves out access time too. Give that process's macros with "
        "--sram, or build RAMs from flip-flops with --map-memories"
    )
