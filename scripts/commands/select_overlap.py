from pathlib import Path
from typing import Any

import click

from blockspike.explore.sweep.columns import print_table
from blockspike.explore.sweep.overlap import FILES, select_overlap, write_overlap
from blockspike.hdl.catalogue import UNITS
from blockspike.scripts.flow_options import (
    check_writable,
    flow_options,
    make_flow,
    model_options,
    window_options,
)
from blockspike.scripts.options import json_option, print_json
from blockspike.support.files import check_outputs


@click.command()
@click.option("--mantissa-bits", type=int, required=True, metavar="M", help="BBFP's m.")
@click.option(
    "--weight", type=float, required=True, metavar="W", help="From 0 (perplexity) to 1 (area)."
)
@model_options(required=True)
@window_options
@click.option(
    "--unit",
    type=click.Choice([name for name, unit in UNITS.items() if unit.linear]),
    default="mac",
    show_default=True,
    help="The unit whose area is the overhead.",
)
@flow_options
@click.option(
    "--out",
    type=Path,
    default="build/overlap",
    metavar="DIR",
    show_default=True,
    help="Where overlap.png and overlap.json go.",
)
@json_option
def command(out: Path, as_json: bool, **given: Any) -> None:
    """Choose the overlap o of BBFP(M, o) by the paper's Algorithm 1.

    Area and perplexity are measured for every o and divided by their largest values. The choice
    has the least W x area + (1 - W) x perplexity.
    """
    check_writable(out)
    read = {f"--{name}": given[name] for name in ("text", "liberty", "sram")}
    check_outputs({"--out": [out / name for name in FILES]}, read)
    own = ("mantissa_bits", "weight", "model", "text", "windows", "context", "unit", "jobs")
    choice = select_overlap(**{name: given.pop(name) for name in own}, flow=make_flow(**given))
    write_overlap(choice, out)
    if as_json:
        print_json(choice)
    else:
        print_table(choice["candidates"], ("format", "perplexity", "total_um2", "score"))
        click.echo(f"Overlap {choice['overlap']}: {choice['format']}. Plot: {out / 'overlap.png'}")
