from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from blockspike.explore.sweep.cache import Record
from blockspike.explore.sweep.columns import COLUMNS, print_table
from blockspike.explore.sweep.operands import load_operands
from blockspike.explore.sweep.points import Point
from blockspike.explore.sweep.runner import run_points
from blockspike.explore.sweep.workloads import WORKLOADS
from blockspike.scripts.flow_options import (
    extra_cost_options,
    flow_options,
    make_flow,
    model_options,
)
from blockspike.scripts.options import Chosen, json_option, print_json, unit_group
from blockspike.support.errors import InputError, ToolError
from blockspike.support.files import write_json
from blockspike.synth.fpga import FAMILIES

_AREAS = ("area_um2", "logic_um2", "flop_um2", "memory_bits")
_ENERGIES = ("energy_pj", "power_mw", "area_delay_um2_ns", "energy_delay_pj_ns")


@unit_group
@flow_options
@click.option("--modules", is_flag=True, help="Also give each sub-module's area.")
@extra_cost_options
@click.option("--energy", is_flag=True, help="Also estimate energy, under --model's tensors.")
@model_options(required=False)
@click.option("--out", type=Path, metavar="DIR", help="Also save each record as UNIT.area.json.")
@json_option
def command(
    chosen: Chosen,
    jobs: int | None,
    energy: bool,
    model: str | None,
    text: Path | None,
    out: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Synthesise a unit with Yosys and report its area and delay."""
    points = [Point(unit.name, spec) for unit, spec in chosen]
    if (model or text) and not energy:
        raise InputError("--model and --text supply the data for --energy; give that too")
    if energy and not any(point.unit in WORKLOADS for point in points):
        raise InputError(f"--energy is for {', '.join(WORKLOADS)}, not for {points[0].unit}")
    flow = make_flow(verify=False, **settings)
    if energy and not flow.library.has_power_data:
        raise InputError(
            f"{flow.library.name} lacks nom_voltage or internal_power tables, which --energy needs"
        )
    flow = replace(flow, operands=load_operands(model, text) if energy else None)
    records = run_points(points, flow, jobs=jobs)
    for record in records:
        if "error" in record:
            raise ToolError(f"{record['unit']}: {record['error']}")
        record |= {"operands": flow.operands.source} if flow.operands else {}
    if out:
        for record in records:
            write_json(out / f"{record['unit']}.area.json", record)
    if as_json:
        print_json({r["unit"]: r for r in records} if len(records) > 1 else records[0])
    else:
        _print([record | {"module": record["top"]} for record in records])


def _print(records: list[Record]) -> None:
    first = records[0]
    print_table(records, ("module", *_AREAS, "delay_ns", "sta_period_ns"))
    tools = ", ".join(f"{tool} {version}" for tool, version in first["tools"].items())
    click.echo(f"Library {first['library']}, {tools}, ABC script {first['script']}.")
    click.echo("Delay is ABC's longest logic path, without clock-to-output or set-up time.")
    if "operands" in first:
        click.echo(f"\nEnergy before layout, estimated under {first['operands']}:")
        estimated = [record for record in records if "energy_pj" in record]
        print_table(estimated, ("module", "operation", *_ENERGIES, "giga_per_s_mm2_mw"))
    if resources := [key for key in COLUMNS if key.startswith(tuple(FAMILIES)) and key in first]:
        click.echo()
        print_table(records, ("module", *resources))
    for record in records:
        if "modules" in record:
            click.echo("\nEach module mapped on its own, with all below it:")
            rows = [r | {"module": "  " * r["depth"] + r["module"]} for r in record["modules"]]
            print_table(rows, ("module", "instances", *_AREAS))
