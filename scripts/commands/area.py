from pathlib import Path
from typing import Any

import click

from blockspike.explore.cost_report import print_costs
from blockspike.explore.costs import cost_points
from blockspike.explore.sweep.operands import load_operands
from blockspike.explore.sweep.points import Point
from blockspike.scripts import flow_options as shared
from blockspike.scripts.options import Chosen, json_option, print_json, unit_group
from blockspike.support.errors import InputError
from blockspike.support.files import check_outputs, write_json


@unit_group
@shared.flow_options
@click.option("--modules", is_flag=True, help="Also give each sub-module's area.")
@shared.extra_cost_options
@click.option("--energy", is_flag=True, help="Also estimate energy, under --model's tensors.")
@shared.model_options(required=False)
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
    """Synthesise a unit with Yosys and report its area and clock period."""
    if (model or text) and not energy:
        raise InputError("--model and --text supply the data for --energy; give that too")
    files = [out / f"{unit.name}.area.json" for unit, _ in chosen] if out else []
    inputs = {"--liberty": [*map(Path, settings["liberty"])], "--sram": settings["sram"]}
    check_outputs({"--out": files}, {**inputs, "--text": text})
    if out:
        shared.check_writable(out)
    operands = load_operands(model, text) if energy else None
    flow = shared.make_flow(verify=False, operands=operands, **settings)
    records = cost_points([Point(unit.name, spec) for unit, spec in chosen], flow, jobs)
    for file, record in zip(files, records, strict=False):
        write_json(file, record)
    if as_json:
        print_json({r["unit"]: r for r in records} if len(records) > 1 else records[0])
    else:
        print_costs(records)
