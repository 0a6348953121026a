from pathlib import Path
from typing import Any

import click

from blockspike.explore.sweep.accuracy import Benchmark
from blockspike.explore.sweep.columns import print_table
from blockspike.explore.sweep.operands import load_operands
from blockspike.explore.sweep.points import (
    STANDARD_FORMATS,
    STANDARD_UNITS,
    parse_formats,
    plan_points,
    split_list,
)
from blockspike.explore.sweep.report import write_results
from blockspike.explore.sweep.results import failures, sweep
from blockspike.scripts.flow_options import (
    check_writable,
    extra_cost_options,
    flow_options,
    make_flow,
    model_options,
    window_options,
)
from blockspike.scripts.options import json_option, print_json

_SHOWN = ("unit", "format", "settings", "perplexity", "area_um2", "delay_ns", "energy_pj", "pareto")


@click.command()
@click.option(
    "--formats", default=", ".join(STANDARD_FORMATS), metavar="F,F,...", show_default=True
)
@click.option("--units", default=", ".join(STANDARD_UNITS), metavar="U,U,...", show_default=True)
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="[UNIT.]NAME=V,V,...",
    help="Also sweep a unit's option, as in stages=1,2. May be repeated.",
)
@model_options(required=False)
@window_options
@flow_options
@extra_cost_options
@click.option("--scheduler", metavar="ADDRESS", help="Run the designs on this Dask cluster.")
@click.option("--out", type=Path, required=True, metavar="DIR", help="Where the files go.")
@json_option
def command(
    formats: str,
    units: str,
    assignments: tuple[str, ...],
    model: str | None,
    text: Path | None,
    windows: int,
    context: int,
    jobs: int | None,
    scheduler: str | None,
    out: Path,
    as_json: bool,
    **settings: Any,
) -> None:
    """Verify and cost each unit in each format; write results.json, results.csv and report.html.

    With a model and a text, each format also gets a perplexity. The exit status is 1 if a point
    failed; the files then hold all the others.
    """
    points, skipped = plan_points(
        parse_formats(split_list(formats)), split_list(units), assignments
    )
    check_writable(out)
    flow, operands = make_flow(**settings), load_operands(model, text)
    benchmark = Benchmark(model, text, windows, context) if model and text else None
    results = sweep(points, flow, operands, benchmark, jobs=jobs, scheduler=scheduler)
    results["skipped"] = skipped
    paths = write_results(results, out)
    if as_json:
        print_json(results)
    else:
        print_table([point for point in results["points"] if "error" not in point], _SHOWN)
        if skipped:
            click.echo(f"Left out {len(skipped)} points whose unit cannot take their format.")
        click.echo(f"Wrote {', '.join(map(str, paths))}")
    for failure in failures(results):
        words = (failure.get("unit", "accuracy of"), failure["format"], failure.get("settings"))
        click.echo(f"Failed: {' '.join(filter(None, words))}: {failure['error']}", err=True)
    if failures(results):
        raise SystemExit(1)
