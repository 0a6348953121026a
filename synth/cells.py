"""What the cost models need to know of a library's cells, in fF, ns, fJ and nW."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

from blockspike.support.errors import InputError
from blockspike.synth.liberty import Group

_PREFIXES = {"f": 1e-15, "p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0}


@dataclass(frozen=True)
class Pin:
    capacitance_ff: float
    #: Energy spent inside the cell each time this pin toggles.
    toggle_fj: float
    #: An output's Boolean function; empty for an input.
    function: str
    #: An output's delay is `delay_ns + ns_per_ff * load`.
    delay_ns: float
    ns_per_ff: float


@dataclass(frozen=True)
class Cell:
    area_um2: float
    leakage_nw: float
    pins: dict[str, Pin]
    #: For a flip-flop, the function of its next state, then the names of the state and its inverse.
    next_state: str
    state_names: list[str]
    sequential: bool
    usable: bool

    @property
    def inputs(self) -> list[str]:
        return [name for name, pin in self.pins.items() if not pin.function]

    @property
    def outputs(self) -> list[str]:
        return [name for name, pin in self.pins.items() if pin.function]


class CellReader:
    """Reduces each cell's tables to a few numbers, at the second input slope of each table."""

    def __init__(self, library: Group) -> None:
        self._library = library
        self._templates = {
            group.name: group for group in library.each("lu_table_template", "power_lut_template")
        }
        self._ff = self._unit("capacitive_load_unit", "1pf") / 1e-15
        self._ns = self._unit("time_unit", "1ns") / 1e-9
        self._nw = self._unit("leakage_power_unit", "1nW") / 1e-9
        volt = self._unit("voltage_unit", "1V")
        self._fj = self._ff * volt**2
        self.volts = library.number("nom_voltage") * volt

    def cells(self) -> dict[str, Cell]:
        return {group.name: self._cell(group) for group in self._library.each("cell")}

    def _unit(self, name: str, default: str) -> float:
        text = self._library.attributes.get(name, default)
        found = re.fullmatch(r"(\d+(?:\.\d*)?)[\s,]*([fpnum]?)[fswv]", text.lower())
        if not found:
            raise InputError(f"{name} is {text!r}, where a unit such as {default} is expected")
        return float(found[1]) * _PREFIXES[found[2]]

    def _cell(self, cell: Group) -> Cell:
        pins = list(cell.each("pin"))
        flop = next(cell.each("ff"), None)
        leakage = _mean(state.number("value") for state in cell.each("leakage_power"))
        return Cell(
            area_um2=cell.number("area"),
            leakage_nw=cell.number("cell_leakage_power", leakage) * self._nw,
            pins={
                name: self._pin(pin)
                for pin in pins
                for name in _names(pin)
                if pin.attributes.get("direction") == "input" or "function" in pin.attributes
            },
            next_state=flop.attributes.get("next_state", "") if flop else "",
            state_names=_names(flop) if flop else [],
            sequential=any(cell.each("ff", "latch")),
            usable=cell.attributes.get("dont_use") != "true"
            and not any("three_state" in pin.attributes for pin in pins),
        )

    def _pin(self, pin: Group) -> Pin:
        powers = list(pin.each("internal_power"))
        powers = [power for power in powers if "when" not in power.attributes] or powers
        energies = (
            self._line(table)[0]
            for power in powers
            for table in power.each("rise_power", "fall_power", "power")
        )
        delays = [
            self._line(table)
            for arc in pin.each("timing")
            if arc.attributes.get("timing_type") not in ("clear", "preset")
            for table in arc.each("cell_rise", "cell_fall")
        ]
        return Pin(
            capacitance_ff=pin.number("capacitance") * self._ff,
            toggle_fj=_mean(energies) * self._fj,
            function=pin.attributes.get("function", ""),
            delay_ns=_mean(start for start, _ in delays) * self._ns,
            ns_per_ff=_mean(slope for _, slope in delays) * self._ns / self._ff,
        )

    def _line(self, table: Group) -> tuple[float, float]:
        """A table's value with no load, and its slope over the two lightest loads."""
        values = table.numbers("values")
        template = self._templates.get(table.name, table)
        loads, load_stride, start, stride = [0.0], 0, 0, 1
        for axis in "321":
            index = table.numbers(f"index_{axis}") or template.numbers(f"index_{axis}")
            if index and "capacitance" in template.attributes.get(f"variable_{axis}", ""):
                loads, load_stride = index, stride
            elif len(index) > 1:
                start += stride
            stride *= len(index) or 1
        if len(values) != stride:
            raise InputError(f"a {table.kind} table has {len(values)} values, not {stride}")
        if len(loads) < 2 or loads[0] == loads[1]:
            return values[start], 0.0
        slope = (values[start + load_stride] - values[start]) / (loads[1] - loads[0])
        return values[start] - slope * loads[0], slope


def _names(group: Group) -> list[str]:
    return [name.strip() for name in group.name.split(",")]


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0.0])
