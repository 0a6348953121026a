"""The costs of one unit, of several, or of any Amaranth component."""

from collections.abc import Sequence
from typing import Any

from amaranth.lib import wiring

from blockspike.explore.sweep.jobs import Flow
from blockspike.explore.sweep.points import Point
from blockspike.explore.sweep.runner import run_points
from blockspike.hdl.catalogue import find_unit
from blockspike.hdl.verilog.modules import to_verilog
from blockspike.support.cache import Record
from blockspike.support.errors import InputError, ToolError

__all__ = ["Flow", "cost_component", "cost_points", "cost_unit"]


def cost_unit(name: str, flow: Flow | None = None, **options: Any) -> Record:
    """The record that `blockspike area` gives for a unit with these options."""
    unit = find_unit(name)
    return cost_points([Point(unit.name, unit.spec(**options))], flow or Flow(verify=False))[0]


def cost_points(points: Sequence[Point], flow: Flow, jobs: int | None = None) -> list[Record]:
    """Each point's record, `jobs` at a time. Unlike a sweep, it raises the first failure."""
    if flow.operands and not flow.library.has_power_data:
        raise InputError(
            f"{flow.library.name} lacks nom_voltage or internal_power tables, which --energy needs"
        )
    if flow.operands and not any(find_unit(point.unit).workload for point in points):
        raise InputError(f"{points[0].unit} has no workload in the catalogue, which --energy needs")
    records = run_points(points, flow, jobs=jobs)
    for record in records:
        if "error" in record:
            raise ToolError(f"{record['unit']}: {record['error']}")
        record |= {"operands": flow.operands.source} if flow.operands else {}
    return records


def cost_component(
    component: wiring.Component, flow: Flow | None = None, by_parts: bool | None = None
) -> Record:
    """The areas, period and RAMs of a component that is not in the catalogue."""
    return (flow or Flow()).synthesize(to_verilog(component, "top"), "top", by_parts).cost
