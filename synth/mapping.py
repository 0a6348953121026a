"""Maps logic to a library's cells, by one fixed Yosys and ABC flow."""

import json
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from blockspike.support.cache import Record, cached_record, code_digest, digest
from blockspike.support.errors import InputError, ToolError
from blockspike.synth.library import Library
from blockspike.synth.yosys import run_yosys, workspace

OUTPUT_LOAD_FF = 6.0
MEMORY_CELL = "$mem_v2"

_MEMORY_COUNTS = ("SIZE", "WIDTH", "ABITS", "OFFSET", "RD_PORTS", "WR_PORTS")
_SIZE_AND_TIME = ("buffer", "upsize", "dnsize", "stime -p")
ABC_SCRIPTS = {
    "default": ("strash", "&get -n", "&dch", "&nf", "&put", *_SIZE_AND_TIME),
    "area": ("strash", "dch", "amap -m", "topo", *_SIZE_AND_TIME),
}


@dataclass(frozen=True)
class Mapper:
    """Each result is cached by its own input. Nets are numbers, and 0 and 1 are the constants.

    A mapped module has `ports`; `cells`, the nets on each pin of each type of cell; `memories`;
    `children`, its instances of other modules; `names` for its registers' nets; and `size`.
    """

    library: Library
    script: str
    map_memories: bool
    timeout: float

    def __post_init__(self) -> None:
        if self.script not in ABC_SCRIPTS:
            raise InputError(f"unknown script {self.script!r}; use {' or '.join(ABC_SCRIPTS)}")

    def flat(self, verilog: str, top: str) -> Record:
        """Module `top` with all that is inside it, but for black boxes, and ABC's `delay_ns`."""
        mapped = self._map("read_verilog -sv", verilog, top, "-flatten", self.map_memories)
        return mapped["modules"][top] | {"delay_ns": mapped["delay_ns"]}

    def each_module(self, verilog: str, top: str) -> dict[str, Record]:
        return self._map("read_verilog -sv", verilog, top, "", self.map_memories)["modules"]

    def from_flip_flops(self, memory: Record) -> tuple[Record, dict[str, list[int]]]:
        """A module that is this memory, and the nets that its ports connect to."""
        wiring = memory["connections"]
        outputs = wiring["RD_DATA"]
        nets = dict.fromkeys(net for bits in wiring.values() for net in bits if net > 1)
        inner = {0: "0", 1: "1"} | {net: number for number, net in enumerate(nets, 2)}
        outer = {"input": [net for net in nets if net not in outputs], "output": outputs}
        cell = {
            "type": MEMORY_CELL,
            "parameters": memory["parameters"] | {"MEMID": "\\words"},
            "connections": {name: [inner[net] for net in bits] for name, bits in wiring.items()},
        }
        ports = {way: {"direction": way, "bits": [inner[n] for n in outer[way]]} for way in outer}
        text = json.dumps({"modules": {"ram": {"ports": ports, "cells": {"words": cell}}}})
        return self._map("read_json", text, "ram", "-flatten", True)["modules"]["ram"], outer

    def _map(self, reader: str, design: str, top: str, flatten: str, all_memories: bool) -> Record:
        files = {
            "design.v": design,
            "map.abc": "\n".join(ABC_SCRIPTS[self.script]) + "\n",
            "map.constr": (
                f"set_driving_cell {self.library.driving_cell}\nset_load {OUTPUT_LOAD_FF}\n"
            ),
        }
        passes = [
            f"{reader} design.v",
            f"synth -noabc {flatten} -top {top} -run :fine",
            "opt -fast -full",
            "memory_map" if all_memories else "memory_map -rom-only",
            "opt -full",
            "techmap",
            "opt -fast",
            "dfflibmap -liberty cells.lib",
            "abc -liberty cells.lib -constr map.constr -script map.abc",
            "opt_clean -purge",
            "setattr -unset src",
            "write_json netlist.json",
        ]

        def run() -> Record:
            with workspace({**files, "cells.lib": self.library.text}) as work:
                log = run_yosys(passes, work, timeout=self.timeout)
                modules = json.loads((work / "netlist.json").read_bytes())["modules"]
            mapped = {name: self._reduce(module, modules) for name, module in modules.items()}
            delays = re.findall(r"Delay\s*=\s*([\d.]+) ps", log)
            kinds = (kind for module in mapped.values() for kind in module["cells"])
            if not delays and any(not self.library.cells[kind].sequential for kind in kinds):
                raise ToolError("ABC reported no delay; check that the library has timing tables")
            return {"modules": mapped, "delay_ns": round(float([0, *delays][-1]) / 1000, 3)}

        code = code_digest("synth/mapping.py", packages=("pyosys",))
        key = digest(code, self.library.digest, *passes, *files.values())
        return cached_record("mapping", key, run)

    def _reduce(self, module: Record, modules: dict[str, Record]) -> Record:
        by_type, memories, children = defaultdict(list), [], []
        for name, instance in module["cells"].items():
            kind = instance["type"]
            wiring = {pin: _numbers(bits) for pin, bits in instance["connections"].items()}
            if kind in self.library.cells:
                by_type[kind].append(wiring)
            elif kind == MEMORY_CELL:
                parameters = instance["parameters"]  # strings of bits, highest first
                parameters |= {key: int(parameters[key], 2) for key in _MEMORY_COUNTS}
                memories.append({"name": name, "parameters": parameters, "connections": wiring})
            elif kind in modules:
                children.append({"name": name, "module": kind, "connections": wiring})
            elif kind != "$scopeinfo":
                raise InputError(
                    f"the library {self.library.name} has no cell that can stand for {kind}; "
                    "use a library with a full set of gates and flip-flops"
                )
        cells = {
            kind: {
                pin: [(wiring.get(pin) or [-1])[0] for wiring in found]
                for pin in self.library.cells[kind].pins
            }
            for kind, found in by_type.items()
        }
        nets = [net for wire in module["netnames"].values() for net in _numbers(wire["bits"])]
        return {
            "ports": {
                name: {"direction": port["direction"], "bits": _numbers(port["bits"])}
                for name, port in module["ports"].items()
            },
            "cells": cells,
            "memories": memories,
            "children": children,
            "names": self._register_names(module, cells),
            "size": max(nets, default=1) + 1,
        }

    def _register_names(self, module: Record, cells: Record) -> list[tuple[int, str]]:
        names = {}
        for name, wire in module["netnames"].items():
            for place, net in enumerate(wire["bits"] * (not wire["hide_name"])):
                names[net] = f"{name}[{place}]" if len(wire["bits"]) > 1 else name
        states = []
        for kind, pins in cells.items():
            cell = self.library.cells[kind]
            if cell.sequential:
                states += [net for output in cell.outputs for net in pins[output]]
            elif len(cell.inputs) == 1:  # some libraries' flip-flops need an inverter after them
                for net, output in zip(pins[cell.inputs[0]], pins[cell.outputs[0]], strict=True):
                    if output in names:
                        names.setdefault(net, names[output])
        return [(net, names[net]) for net in states if net in names]


def module_areas(
    modules: dict[str, Record], name: str, library: Library, depth: int = 0, instances: int = 1
) -> list[Record]:
    """The module tree, parents first. An area is that of one instance, with all below it."""
    totals: dict[str, Any] = dict.fromkeys(("logic_um2", "flop_um2", "cells", "flops"), 0)
    for kind, pins in modules[name]["cells"].items():
        cell, count = library.cells[kind], len(next(iter(pins.values())))
        totals["flop_um2" if cell.sequential else "logic_um2"] += count * cell.area_um2
        totals["cells"] += count
        totals["flops"] += count * cell.sequential
    shapes = (memory["parameters"] for memory in modules[name]["memories"])
    totals["memory_bits"] = sum(shape["SIZE"] * shape["WIDTH"] for shape in shapes)
    totals["area_um2"] = totals["logic_um2"] + totals["flop_um2"]
    rows = []
    children = Counter(child["module"] for child in modules[name]["children"])
    for child, count in sorted(children.items()):
        below = module_areas(modules, child, library, depth + 1, count)
        totals = {key: total + count * below[0][key] for key, total in totals.items()}
        rows += below
    own = {key: round(total, 1) for key, total in totals.items()}
    return [{"module": name, "depth": depth, "instances": instances, **own}, *rows]


def _numbers(bits: list[int | str]) -> list[int]:
    """Yosys numbers nets from 2, which leaves 0 and 1 for the constants."""
    return [bit if isinstance(bit, int) else int(bit == "1") for bit in bits]
