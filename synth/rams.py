"""Builds each RAM from the macros that give the design its least area x period."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from blockspike.support.cache import Record
from blockspike.synth.kinds import SINK, SOURCE, Indices
from blockspike.synth.library import Library
from blockspike.synth.macros import Macro, MacroTable
from blockspike.synth.netlist import Netlist
from blockspike.synth.repair import repair
from blockspike.synth.timing import Timing

#: A table has no set-up times. IHP's slowest pins need about this share of the access time.
_SETUP_SHARE = 0.1
#: A two-way multiplexer's area and delay, in those of the library's smallest buffer.
_MUX_AREA, _MUX_DELAY = 2.0, 2.0


class Shape(NamedTuple):
    words: int
    bits: int
    #: 1 if it never reads as it writes, and at one address; otherwise 2.
    ports: int
    #: Whether parts of a word are written alone.
    masked: bool = False

    @staticmethod
    def of(memory: Record) -> "Shape":
        given, nets = memory["parameters"], memory["connections"]
        apart = given["RD_COLLISION_X_MASK"] == "1" and nets["RD_ADDR"] == nets["WR_ADDR"]
        ports = 1 if apart else 2
        return Shape(given["SIZE"], given["WIDTH"], ports, len(set(nets["WR_EN"])) > 1)


@dataclass(frozen=True)
class Layout:
    """Slices of the word side by side. A slice is banks of one macro, and a multiplexer."""

    slices: tuple[tuple[Macro, int], ...]
    area_um2: float
    access_ns: float

    def cost(self) -> Record:
        """An access wakes one bank of each slice."""
        macros: Counter[str] = Counter()
        for macro, banks in self.slices:
            macros[macro.name] += banks
        return {
            "macros": dict(macros),
            "area_um2": round(self.area_um2, 1),
            "access_ns": round(self.access_ns, 3),
            "read_pj": round(sum(macro.read_pj for macro, _ in self.slices), 6),
            "write_pj": round(sum(macro.write_pj for macro, _ in self.slices), 6),
            "leakage_nw": round(sum(macro.leakage_nw * banks for macro, banks in self.slices), 6),
        }


class Rams:
    def __init__(self, library: Library, table: MacroTable | None) -> None:
        self._macros = table.macros if table else ()
        buffer = library.cells[library.buffers[0]]
        self._mux_um2 = _MUX_AREA * buffer.area_um2
        self._mux_ns = _MUX_DELAY * buffer.pins[buffer.outputs[0]].delay_ns
        flops = [cell.area_um2 for cell in library.cells.values() if cell.next_state]
        self._flop_um2 = min(flops, default=math.inf)
        self.layouts = cache(self._layouts)

    def for_macros(self, memory: Record) -> list[Record]:
        """A copy of the memory for each of its read ports, to be built from macros.

        There are none if no macro can serve, or if flip-flops would be smaller.
        """
        given = memory["parameters"]
        if given["WR_PORTS"] != 1 or "0" in given["RD_CLK_ENABLE"]:
            return []
        copies = [_with_one_reader(memory, port) for port in range(given["RD_PORTS"])]
        options = [self.layouts(Shape.of(copy)) for copy in copies]
        as_macros = sum(layouts[-1].area_um2 for layouts in options if layouts)
        # A multiplexer holds each bit, and another reads it for each port.
        bit_um2 = self._flop_um2 + (1 + len(copies)) * self._mux_um2
        return [] if (given["SIZE"] + 1) * given["WIDTH"] * bit_um2 < as_macros else copies

    def _layouts(self, shape: Shape) -> list[Layout]:
        """The smallest layout for each access time, from the fastest to the smallest."""
        choices = []
        for macro in self._macros:
            if shape.ports <= macro.ports and (macro.bit_mask or not shape.masked):
                banks = -(-shape.words // macro.words)
                select_um2 = (banks - 1) * self._mux_um2 * (min(macro.bits, shape.bits) + 1)
                select_um2 += (banks - 1).bit_length() * (self._flop_um2 + self._mux_um2)
                access = macro.access_ns + (banks - 1).bit_length() * self._mux_ns
                choices.append(
                    Layout(((macro, banks),), banks * macro.area_um2 + select_um2, access)
                )
        # The least area that covers each number of bits, as slower macros are allowed one by one.
        best = [Layout((), 0.0, 0.0)] + [Layout((), math.inf, 0.0)] * shape.bits
        front: list[Layout] = []
        for choice in sorted(choices, key=lambda choice: choice.access_ns):
            for bits in range(1, shape.bits + 1):
                rest = best[max(bits - choice.slices[0][0].bits, 0)]
                if (area := rest.area_um2 + choice.area_um2) < best[bits].area_um2:
                    best[bits] = Layout(rest.slices + choice.slices, area, choice.access_ns)
            if not front or best[-1].area_um2 < front[-1].area_um2:
                front.append(best[-1])
        return front

    def place(self, netlist: Netlist) -> Timing:
        """Choose each RAM's macros and repair the netlist around them.

        A RAM that the table has no macros for takes no time.
        """
        options = [self.layouts(Shape.of(memory)) for memory in netlist.memories]
        chosen = [layouts[0] if layouts else None for layouts in options]
        for index, memory in enumerate(netlist.memories):
            nets = memory["connections"]
            inputs = np.unique([*nets["WR_DATA"], *_controls(memory)])
            kinds = np.repeat([SOURCE, SINK], [len(nets["RD_DATA"]), len(inputs)])
            pins = np.concatenate([nets["RD_DATA"], inputs])[:, None]
            netlist = netlist.with_rows(kinds, pins, memory["owner"], index)
        timing = repair(_timed_by(netlist, chosen), _area(chosen))
        if not any(chosen):
            return timing
        chosen = _choose(timing, options)
        return repair(
            _timed_by(_with_every_macros_pins(timing.netlist, chosen), chosen), _area(chosen)
        )


def _with_one_reader(memory: Record, port: int) -> Record:
    ports = memory["parameters"]["RD_PORTS"]

    def share(bits: Sequence[Any], place: int) -> Sequence[Any]:
        return bits[place * len(bits) // ports : (place + 1) * len(bits) // ports]

    parameters = {
        name: share(value, ports - 1 - port) if name[:3] == "RD_" and name != "RD_PORTS" else value
        for name, value in memory["parameters"].items()
    }
    wiring = memory["connections"].items()
    return {
        "name": memory["name"] + f"[reader {port}]" * (ports > 1),
        "copy": port,
        "parameters": parameters | {"RD_PORTS": 1, "RD_WIDE_CONTINUATION": "0"},
        "connections": {pin: share(n, port) if pin[:3] == "RD_" else n for pin, n in wiring},
    }


def _controls(memory: Record) -> list[int]:
    """The nets that reach every macro of a RAM."""
    pins = ("RD_ADDR", "WR_ADDR", "RD_EN", "WR_EN")
    return sorted({net for pin in pins for net in memory["connections"][pin]})


def _area(layouts: list[Layout | None]) -> float:
    return sum(layout.area_um2 for layout in layouts if layout)


def _choose(fastest: Timing, options: list[list[Layout]]) -> list[Layout | None]:
    """`fastest` is the design's timing with the first of each RAM's options."""
    starts, ram = fastest.from_rows(), fastest.netlist.ram
    after_ns = [
        max(starts[ram == index].max() - layouts[0].access_ns, 0) if layouts else 0
        for index, layouts in enumerate(options)
    ]

    def smallest_within(period: float) -> list[Layout | None]:
        return [
            [None, *layouts[:1], *(x for x in layouts if x.access_ns + after <= period)][-1]
            for layouts, after in zip(options, after_ns, strict=True)
        ]

    periods = {
        max(layout.access_ns + after, fastest.period_ns)
        for layouts, after in zip(options, after_ns, strict=True)
        for layout in layouts
    }
    logic_um2 = fastest.netlist.area_um2
    return smallest_within(
        min(sorted(periods), key=lambda p: p * (logic_um2 + _area(smallest_within(p))))
    )


def _with_every_macros_pins(netlist: Netlist, layouts: list[Layout | None]) -> Netlist:
    """So far a RAM has one sink for each of its inputs. Give it one for each macro's pin."""
    copies = np.zeros(len(netlist.kind), np.intp)
    for index, (memory, layout) in enumerate(zip(netlist.memories, layouts, strict=True)):
        if layout:
            nets, banks = memory["connections"], [banks for _, banks in layout.slices]
            inputs: Indices = np.unique([*nets["WR_DATA"], *_controls(memory)])
            counts = np.where(np.isin(inputs, _controls(memory)), sum(banks), max(banks))
            copies[(netlist.ram == index) & (netlist.kind == SINK)] = counts - 1
    rows = np.repeat(np.arange(len(copies)), copies)
    return netlist.with_rows(SINK, netlist.pins[rows], netlist.owner[rows], netlist.ram[rows])


def _timed_by(netlist: Netlist, layouts: list[Layout | None]) -> Netlist:
    """The netlist with these layouts' times on its RAMs' pins, and their costs in `memories`."""
    access = np.array([layout.access_ns if layout else 0.0 for layout in (*layouts, None)])
    offsets = access[netlist.ram] * np.where(netlist.kind == SINK, _SETUP_SHARE, 1)
    memories = [
        memory | {"cost": layout.cost() if layout else {}}
        for memory, layout in zip(netlist.memories, layouts, strict=True)
    ]
    return replace(netlist, offset_ns=offsets, memories=memories)
