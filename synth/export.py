"""A netlist as Verilog, for simulators and for OpenSTA."""

import json
from collections.abc import Iterator

from blockspike.support.cache import Record
from blockspike.synth.kinds import SINK, SOURCE
from blockspike.synth.mapping import MEMORY_CELL
from blockspike.synth.netlist import Netlist
from blockspike.synth.yosys import run_yosys, workspace


def cell_instances(netlist: Netlist) -> Iterator[tuple[int, str, dict[str, int]]]:
    """Each cell's row, its type and the nets on its pins."""
    kinds = netlist.kinds
    for row, (kind, nets) in enumerate(
        zip(netlist.kind.tolist(), netlist.pins.tolist(), strict=True)
    ):
        if kind > SINK:
            pins = zip(kinds.cells[kind].pins, nets, strict=False)
            yield row, kinds.names[kind], {pin: net for pin, net in pins if net >= 0}


def gate_level_verilog(netlist: Netlist, top: str) -> str:
    """The netlist and simulation models of its cells. A RAM stays a behavioural memory."""

    def bits(nets: list[int]) -> list[int | str]:
        return [net if net > 1 else str(net) for net in nets]

    cells: dict[str, Record] = {
        f"cell_{row}": {"type": kind, "connections": {pin: bits([n]) for pin, n in pins.items()}}
        for row, kind, pins in cell_instances(netlist)
    }
    for index, memory in enumerate(netlist.memories):
        cells[f"ram_{index}"] = {
            "type": MEMORY_CELL,
            "parameters": memory["parameters"] | {"MEMID": f"\\ram_{index}"},
            "connections": {pin: bits(nets) for pin, nets in memory["connections"].items()},
        }
    ports = {
        name: {
            "direction": "input" if netlist.kind[rows[0]] == SOURCE else "output",
            "bits": bits(netlist.port_nets(name).tolist()),
        }
        for name, rows in netlist.ports.items()
    }
    files = {
        "cells.lib": netlist.kinds.library.text,
        "netlist.json": json.dumps({"modules": {top: {"ports": ports, "cells": cells}}}),
    }
    passes = [
        "read_liberty -ignore_miss_func cells.lib",
        "read_json netlist.json",
        f"hierarchy -top {top}",
        "opt_clean -purge",
        "splitnets",
        "write_verilog -noattr gates.v",
    ]
    with workspace(files) as work:
        run_yosys(passes, work)
        return (work / "gates.v").read_text(encoding="utf-8")
