from pathlib import Path
from typing import Any

import click

from blockspike.explore.sweep.columns import print_table
from blockspike.explore.sweep.report import FILES, write_sweep
from blockspike.explore.sweep.results import advice_sentences, failures, loss_key
from blockspike.explore.sweep.run import MAX_LOSS_PERCENT, STANDARD_FORMATS, STANDARD_UNITS, sweep
from blockspike.golden.scales import SCALE_RULES
from blockspike.scripts.flow_options import (
    check_writable,
    extra_cost_options,
    flow_options,
    make_flow,
    model_options,
    window_options,
)
from blockspike.scripts.options import json_option, print_json
from blockspike.support.files import check_outputs

_OWN = ("formats", "units", "settings", "rotate", "scale_rule", "max_loss", "jobs", "scheduler")
_SCORING = ("model", "text", "calibrate", "windows", "context")
_COSTS = ("total_um2", "period_ns", "energy_pj", "lane_um2", "pareto")


@click.command()
@click.option(
    "--formats", default=", ".join(STANDARD_FORMATS), metavar="F,F,...", show_default=True
)
@click.option("--units", metavar="U,U,...", help=f"[default: {', '.join(STANDARD_UNITS)}]")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="[UNIT.]NAME=V,V,...",
    help="Also sweep a unit's option, as in stages=1,2. May be repeated.",
)
@click.option(
    "--rotate/--no-rotate",
    default=None,
    help="[default: both ways, unless --units is given without encoder]",
)
@click.option("--scale-rule", type=click.Choice(SCALE_RULES), help="[default: each format's own]")
@click.option("--max-loss", default=MAX_LOSS_PERCENT, show_default=True, help="For the advice, %.")
@model_options(required=False)
@click.option("--calibrate", type=Path, metavar="FILE", help="A text to calibrate the weights on.")
@window_options
@flow_options
@extra_cost_options
@click.option("--scheduler", metavar="ADDRESS", help="Run the designs on this Dask cluster.")
@click.option("--out", type=Path, required=True, metavar="DIR", help="Where the files go.")
@json_option
def command(out: Path, as_json: bool, **given: Any) -> None:
    """Verify and cost each unit in each format; write results.json, results.csv and report.html.

    A format may be WEIGHTS/ACTIVATIONS, and may add +rotate, +block16 or a rule such as +ceil.
    With a model and a text, each format also gets a perplexity. The exit status is 1 if a point
    failed; the files then hold all the others.
    """
    check_writable(out)
    read = {f"--{name}": given[name] for name in ("text", "calibrate", "liberty", "sram")}
    check_outputs({"--out": [out / name for name in FILES]}, read)
    results = sweep(**{name: given.pop(name) for name in _OWN + _SCORING}, flow=make_flow(**given))
    paths = write_sweep(results, out)
    if as_json:
        print_json(results)
    else:
        measured = [point for point in results["points"] if "error" not in point]
        print_table(measured, ("unit", "recipe", "settings", loss_key(results), *_COSTS))
        if skipped := results["skipped"]:
            click.echo(f"Left out {len(skipped)} points whose unit cannot take their format.")
        click.echo("\n".join([*advice_sentences(results), f"Wrote {', '.join(map(str, paths))}"]))
    for failure in failures(results):
        name = failure.get("recipe", failure["format"])
        words = (failure.get("unit", "accuracy of"), name, failure.get("settings"))
        click.echo(f"Failed: {' '.join(filter(None, words))}: {failure['error']}", err=True)
    if failures(results):
        raise SystemExit(1)
