"""What the cost models need to know of a library's cells and wires, in fF, ns, fJ and nW."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from statistics import fmean
from typing import NamedTuple

import numpy as np

from blockspike.support.errors import InputError
from blockspike.synth.functions import variables
from blockspike.synth.liberty import Group

RISE, FALL = 0, 1
_PREFIXES = {"f": 1e-15, "p": 1e-12, "n": 1e-9, "u": 1e-6, "m": 1e-3, "": 1.0, "k": 1e3}
_UNITS = {
    "capacitive_load_unit": "1pf",
    "time_unit": "1ns",
    "leakage_power_unit": "1nW",
    "voltage_unit": "1V",
    "pulling_resistance_unit": "1kohm",
}
_SPECIAL_PURPOSE = ("dont_use", "is_isolation_cell", "is_level_shifter", "always_on")
_INPUT_EDGES = {"positive_unate": ((RISE,), (FALL,)), "negative_unate": ((FALL,), (RISE,))}


class Table(NamedTuple):
    """A row for each slew of the input and a column for each load.

    A set-up time's columns are the clock's slews.
    """

    slews: tuple[float, ...]
    loads: tuple[float, ...]
    values: tuple[float, ...]

    def line(self) -> tuple[float, float]:
        """At the second slew: the value with no load, and the slope over the two lightest loads."""
        start = len(self.loads) * (len(self.slews) > 1)
        if len(self.loads) < 2:
            return self.values[start], 0.0
        slope = (self.values[start + 1] - self.values[start]) / (self.loads[1] - self.loads[0])
        return self.values[start] - slope * self.loads[0], slope


class Arc(NamedTuple):
    """From an edge of the input `source` to an edge of an output."""

    source: str
    source_edge: int
    edge: int
    delay: Table
    slew: Table


@dataclass(frozen=True)
class Pin:
    capacitance_ff: float = 0.0
    #: The most that it can be to a rising and to a falling edge, which is what timing takes.
    edge_ff: tuple[float, float] = (0.0, 0.0)
    #: Energy spent inside the cell each time this pin toggles.
    toggle_fj: float = 0.0
    #: An output's Boolean function; empty for an input.
    function: str = ""
    #: In short, an output's delay is `delay_ns + ns_per_ff * load`.
    delay_ns: float = 0.0
    ns_per_ff: float = 0.0
    arcs: tuple[Arc, ...] = ()
    #: The set-up time of each edge that has one.
    setups: tuple[tuple[int, Table], ...] = ()


@dataclass(frozen=True)
class Cell:
    pins: dict[str, Pin]
    area_um2: float = 0.0
    leakage_nw: float = 0.0
    #: For a flip-flop, the function of its next state, the names of the state and its inverse,
    #: and its clock pin.
    next_state: str = ""
    state_names: tuple[str, ...] = ()
    clocks: tuple[str, ...] = ()
    #: All that defines a flip-flop: its clock's edge and its resets too.
    behaviour: tuple[tuple[str, str], ...] = ()
    sequential: bool = False

    @property
    def inputs(self) -> list[str]:
        return [name for name, pin in self.pins.items() if not pin.function]

    @property
    def outputs(self) -> list[str]:
        return [name for name, pin in self.pins.items() if pin.function]


class WireLoad(NamedTuple):
    """A library's guess at a net's wire, from the number of pins that it drives."""

    fanouts: tuple[float, ...] = (0.0,)
    lengths: tuple[float, ...] = (0.0,)
    slope: float = 0.0
    ff_per_length: float = 0.0
    kohm_per_length: float = 0.0

    def length(self, fanouts: np.ndarray) -> np.ndarray:
        beyond = np.maximum(fanouts - self.fanouts[-1], 0) * self.slope
        return (np.interp(fanouts, self.fanouts, self.lengths) + beyond) * (fanouts > 0)


def is_special(cell: Group) -> bool:
    """Whether the library marks a cell as not for ordinary logic."""
    gates_power = {"switch_cell_type", "retention_cell"} & cell.attributes.keys()
    return bool(gates_power) or any(cell.attributes.get(m) == "true" for m in _SPECIAL_PURPOSE)


class CellReader:
    def __init__(self, library: Group) -> None:
        self._library = library
        self._templates = {
            group.name: group for group in library.each("lu_table_template", "power_lut_template")
        }
        #: Each unit that the library's figures are in, in SI units.
        self.units = {name: self._unit(name) for name in _UNITS}
        self._ff = self.units["capacitive_load_unit"] / 1e-15
        self._ns = self.units["time_unit"] / 1e-9
        self._fj = self._ff * self.units["voltage_unit"] ** 2
        self.volts = library.number("nom_voltage") * self.units["voltage_unit"]

    def wire_load(self) -> WireLoad | None:
        name = self._library.attributes.get("default_wire_load")
        model = next((g for g in self._library.each("wire_load") if g.name == name), None)
        if model is None:
            return None
        numbers = model.numbers("fanout_length") or [0.0, 0.0]
        if len(numbers) % 2:
            raise InputError(f"each fanout_length of wire_load ({name}) must have two numbers")
        fanouts, lengths = zip(*sorted(zip(numbers[::2], numbers[1::2], strict=True)), strict=True)
        return WireLoad(
            fanouts,
            lengths,
            model.number("slope"),
            model.number("capacitance") * self._ff,
            model.number("resistance") * self.units["pulling_resistance_unit"] / 1e3,
        )

    def cell(self, cell: Group) -> Cell:
        flop = next(cell.each("ff"), None)
        leakage = _over_rails(cell.each("leakage_power"), lambda state: [state.number("value")])
        return Cell(
            pins={
                name: self._pin(pin)
                for pin in cell.each("pin")
                for name in _names(pin)
                if pin.attributes.get("direction") == "input" or "function" in pin.attributes
            },
            area_um2=cell.number("area"),
            leakage_nw=cell.number("cell_leakage_power", leakage)
            * (self.units["leakage_power_unit"] / 1e-9),
            next_state=flop.attributes.get("next_state", "") if flop else "",
            state_names=_names(flop) if flop else (),
            clocks=tuple(variables(flop.attributes.get("clocked_on", ""))) if flop else (),
            behaviour=tuple(sorted(flop.attributes.items())) if flop else (),
            sequential=any(cell.each("ff", "latch")),
        )

    def _unit(self, name: str) -> float:
        text = self._library.attributes.get(name, _UNITS[name])
        found = re.fullmatch(r"(\d{1,9}(?:\.\d*)?)[\s,]*([fpnumk]?)(?:[fswv]|ohm)", text.lower())
        if not found or not float(found[1]):
            raise InputError(f"{name} is {text!r}, where a unit such as {_UNITS[name]} is expected")
        return float(found[1]) * _PREFIXES[found[2]]

    def _pin(self, pin: Group) -> Pin:
        def energies(power: Group) -> list[float]:
            tables = power.each("rise_power", "fall_power", "power")
            return [self._table(table, self._fj).line()[0] for table in tables]

        arcs = tuple(arc for timing in pin.each("timing") for arc in self._arcs(timing))
        lines = [arc.delay.line() for arc in arcs]
        either = pin.number("capacitance")
        rise, fall = (
            max(pin.numbers(f"{name}_range") or [pin.number(name, either)]) * self._ff
            for name in ("rise_capacitance", "fall_capacitance")
        )
        return Pin(
            capacitance_ff=either * self._ff,
            edge_ff=(rise, fall),
            toggle_fj=_over_rails(pin.each("internal_power"), energies),
            function=pin.attributes.get("function", ""),
            delay_ns=_mean(start for start, _ in lines),
            ns_per_ff=_mean(slope for _, slope in lines),
            arcs=arcs,
            setups=tuple(
                (edge, self._table(table, self._ns))
                for timing in pin.each("timing")
                if timing.attributes.get("timing_type", "").startswith("setup")
                for edge, kind in enumerate(("rise_constraint", "fall_constraint"))
                for table in timing.each(kind)
            ),
        )

    def _arcs(self, timing: Group) -> Iterator[Arc]:
        if timing.attributes.get("timing_type") in ("clear", "preset"):
            return
        sense = _INPUT_EDGES.get(timing.attributes.get("timing_sense", ""), [(RISE, FALL)] * 2)
        sources = timing.attributes.get("related_pin", "").split() or [""]
        for edge, word in enumerate(("rise", "fall")):
            slews = [self._table(table, self._ns) for table in timing.each(f"{word}_transition")]
            slew = slews[0] if slews else Table((0.0,), (0.0,), (0.0,))
            for table in timing.each(f"cell_{word}"):
                delay = self._table(table, self._ns)
                for source, source_edge in product(sources, sense[edge]):
                    yield Arc(source, source_edge, edge, delay, slew)

    def _table(self, table: Group, unit: float) -> Table:
        template = self._templates.get(table.name, table)
        slews, loads, shape, places = [0.0], [0.0], list[int](), dict[bool, int]()
        for axis in "123":
            index = table.numbers(f"index_{axis}") or template.numbers(f"index_{axis}")
            if any(low >= high for low, high in pairwise(index)):
                raise InputError(f"index_{axis} of a {table.kind} table does not rise")
            variable = template.attributes.get(f"variable_{axis}", "")
            is_load = "capacitance" in variable or variable == "related_pin_transition"
            if index and is_load not in places:
                places[is_load] = len(shape)
                scaled = [x * (self._ff if "capacitance" in variable else self._ns) for x in index]
                slews, loads = (slews, scaled) if is_load else (scaled, loads)
            shape.append(len(index) or 1)
        values = np.array(table.numbers("values")) * unit
        if len(values) != (size := shape[0] * shape[1] * shape[2]):
            raise InputError(f"a {table.kind} table has {len(values)} values, not {size}")
        # Any further axis, such as another output's load, is read at its first point.
        kept = [places[is_load] for is_load in (False, True) if is_load in places]
        order = kept + [axis for axis in range(3) if axis not in kept]
        grid = values.reshape(shape).transpose(order).reshape(len(slews) * len(loads), -1)
        return Table(tuple(slews), tuple(loads), tuple(grid[:, 0].tolist()))


def _over_rails(groups: Iterable[Group], read: Callable[[Group], list[float]]) -> float:
    """The sum over supply rails of each one's figure: that for any state, or the states' mean."""
    rails = defaultdict(list)
    for group in groups:
        rails[group.attributes.get("related_pg_pin")].append(group)
    chosen = ([g for g in rail if "when" not in g.attributes] or rail for rail in rails.values())
    return sum(_mean(value for group in rail for value in read(group)) for rail in chosen)


def _names(group: Group) -> tuple[str, ...]:
    return tuple(name.strip() for name in group.name.split(","))


def _mean(values: Iterable[float]) -> float:
    return fmean(list(values) or [0.0])
