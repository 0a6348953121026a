"""A library's cells as arrays, with a row for each kind of cell and a column for each pin."""

from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from blockspike.synth.cells import FALL, RISE, Arc, Cell, Pin, Table
from blockspike.synth.library import Library
from blockspike.synth.mapping import OUTPUT_LOAD_FF

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

#: Two kinds that are not cells. They stand where paths begin and end at a port or a RAM's pin.
SOURCE, SINK = 0, 1
_GRID_POINTS = 32


class Kinds:
    def __init__(self, library: Library) -> None:
        self.library = library
        self.names = ["source", "sink", *library.cells]
        self.number = {name: kind for kind, name in enumerate(library.cells, 2)}
        self.cells = [_source(library), _SINK, *library.cells.values()]
        self.width = max(len(cell.pins) for cell in self.cells)
        self.area_um2 = np.array([cell.area_um2 for cell in self.cells])
        self.leakage_nw = np.array([cell.leakage_nw for cell in self.cells])
        self.sequential = np.array([cell.sequential for cell in self.cells])
        shape = (len(self.cells), self.width)
        #: The clock is ideal, so a clock pin is neither an input nor an output here.
        self.is_input, self.is_output, self.is_clock = np.zeros((3, *shape), bool)
        self.pin_ff, self.toggle_fj, self.delay_ns, self.ns_per_ff = np.zeros((4, *shape))
        self.edge_ff = np.zeros((*shape, 2))
        for kind, cell in enumerate(self.cells):
            for place, (name, pin) in enumerate(cell.pins.items()):
                role = self.is_clock if name in cell.clocks else self.is_input
                (self.is_output if pin.function else role)[kind, place] = True
                self.toggle_fj[kind, place] = pin.toggle_fj
                self.delay_ns[kind, place] = pin.delay_ns
                self.ns_per_ff[kind, place] = pin.ns_per_ff
                self.edge_ff[kind, place] = pin.edge_ff
                self.pin_ff[kind, place] = pin.capacitance_ff

    @cached_property
    def arcs(self) -> "Arcs":
        return Arcs(self.cells)

    @cached_property
    def sizes(self) -> Indices:
        """For each kind, those with the same pins and functions. It fills its own spare places."""
        shapes = [
            (cell.behaviour, [(name, p.function) for name, p in cell.pins.items()])
            for cell in self.cells
        ]
        alike = [
            [other for other, twin in enumerate(shapes) if twin == shape]
            if kind > SINK and len(self.cells[kind].outputs) == 1
            else [kind]
            for kind, shape in enumerate(shapes)
        ]
        most = max(map(len, alike))
        return np.array([row + [kind] * (most - len(row)) for kind, row in enumerate(alike)])


class Arcs:
    """Every timing table, resampled on one grid so that a net's place in it is found once.

    The arcs of kind k are those from `starts[k]` to `starts[k + 1]`. An arc leads from an edge of
    the pin `source` to an edge of the pin `target`. One that begins at the clock has a `source` of
    -1, and a set-up time has a `target` of -1.
    """

    def __init__(self, cells: list[Cell]) -> None:
        arcs = [arc for cell in cells for pin in cell.pins.values() for arc in pin.arcs]
        self.slews = _axis([x for arc in arcs for x in arc.delay.slews])
        self.loads = _axis([x for arc in arcs for x in arc.delay.loads])
        ends, tables, starts = list[tuple[int, ...]](), list[np.ndarray](), [0]
        for cell in cells:
            found = self._of_cell(cell)
            ends += found.keys()
            tables += found.values()
            starts.append(len(ends))
        self.starts = np.array(starts)
        self.source, self.source_edge, self.target, self.target_edge = np.array(ends).T
        #: Delays in the real parts and slews in the imaginary ones: one look-up serves both.
        self.tables = np.array(tables, np.complex64).reshape(-1)

    def _of_cell(self, cell: Cell) -> dict[tuple[int, int, int, int], NDArray[np.complex128]]:
        places = {name: place for place, name in enumerate(cell.pins)}
        worst: dict[tuple[int, int, int, int], Floats] = {}

        def add(ends: tuple[int, int, int, int], delay: Floats, slew: Floats) -> None:
            worst[ends] = np.maximum(worst.get(ends, -np.inf), [delay, slew])

        for name, pin in cell.pins.items():
            for arc in pin.arcs:
                launches = cell.sequential or not cell.inputs
                source = (-1, 0) if launches else (places.get(arc.source, -1), arc.source_edge)
                if source[0] >= 0 or launches:
                    delay, slew = (_resample(t, self.slews, self.loads) for t in arc[3:])
                    add((*source, places[name], arc.edge), delay, slew)
            for edge, table in pin.setups:
                time = _resample(table, self.slews, (0.0,) * len(self.loads))
                add((places[name], edge, -1, 0), time, 0 * time)
        return {ends: delay + 1j * slew for ends, (delay, slew) in worst.items()}


def locate(axis: tuple[float, ...], points: Floats) -> tuple[Indices, Floats]:
    """Each point's interval of the axis, and how far along it lies. The outer two never end."""
    marks = np.array(axis)
    interval = np.searchsorted(marks[1:-1], points)
    return interval, (points - marks[interval]) / np.diff(marks)[interval]


def _axis(points: list[float]) -> tuple[float, ...]:
    positive = [point for point in points if point > 0] or [1.0]
    return (0.0, *np.geomspace(min(positive), 1.01 * max(positive), _GRID_POINTS - 1).tolist())


@cache
def _weights(axis: tuple[float, ...], points: tuple[float, ...]) -> Floats:
    if len(axis) == 1:
        return np.ones((len(points), 1))
    interval, along = locate(axis, np.array(points))
    marks = np.eye(len(axis))
    return marks[interval] * (1 - along[:, None]) + marks[interval + 1] * along[:, None]


def _resample(table: Table, slews: tuple[float, ...], loads: tuple[float, ...]) -> Floats:
    values = np.reshape(table.values, (len(table.slews), -1))
    return _weights(table.slews, slews) @ values @ _weights(table.loads, loads).T


def _source(library: Library) -> Cell:
    """The driving cell, with only the delay that its load adds."""
    driver = library.cells[library.driving_cell]
    output = driver.pins[driver.outputs[0]]

    def added(table: Table) -> Table:
        times = _resample(table, (0.0,), (0.0, *table.loads))[0]
        return Table((0.0,), table.loads, tuple(times[1:] - times[0]))

    arcs = tuple(Arc("", RISE, arc.edge, added(arc.delay), arc.slew) for arc in output.arcs)
    return Cell({"pin": Pin(function="pin", ns_per_ff=output.ns_per_ff, arcs=arcs)})


_NO_TIME = Table((0.0,), (0.0,), (0.0,))
_NO_SETUP = ((RISE, _NO_TIME), (FALL, _NO_TIME))
_SINK = Cell({"pin": Pin(OUTPUT_LOAD_FF, (OUTPUT_LOAD_FF, OUTPUT_LOAD_FF), setups=_NO_SETUP)})
