from pathlib import Path
from typing import Any

import click

from blockspike.explore.sweep.accuracy import Arithmetic, Benchmark
from blockspike.explore.sweep.columns import print_table
from blockspike.explore.sweep.overlap import choose_overlap
from blockspike.explore.sweep.points import plan_points
from blockspike.explore.sweep.runner import run_points
from blockspike.golden.formats import bbfp
from blockspike.hdl.catalogue import UNITS
from blockspike.scripts.flow_options import (
    check_writable,
    flow_options,
    make_flow,
    model_options,
    window_options,
)
from blockspike.scripts.options import json_option, print_json
from blockspike.support.errors import InputError, ToolError
from blockspike.support.files import atomic_path, write_json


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
def command(
    mantissa_bits: int,
    weight: float,
    model: str,
    text: Path,
    windows: int,
    context: int,
    unit: str,
    jobs: int | None,
    out: Path,
    as_json: bool,
    **settings: Any,
) -> None:
    """Choose the overlap o of BBFP(M, o) by the paper's Algorithm 1.

    Area and perplexity are measured for every o and divided by their largest values. The choice
    has the least W x area + (1 - W) x perplexity.
    """
    if not 0 <= weight <= 1:
        raise InputError(f"--weight must be from 0 to 1, not {weight}")
    formats = [bbfp(mantissa_bits, overlap) for overlap in range(max(mantissa_bits, 1))]
    check_writable(out)
    flow, benchmark = make_flow(**settings), Benchmark(model, text, windows, context)
    described = benchmark.describe()
    records = run_points(plan_points(formats, [unit])[0], flow, jobs=jobs)
    for record, fmt in zip(records, formats, strict=True):
        if "error" in record:
            raise ToolError(f"{unit} {fmt}: {record['error']}")
        record |= benchmark.scores(Arithmetic(fmt, fmt))
    choice = {"version": 1, **choose_overlap(records, weight)}
    choice |= {"library": flow.library.name, "benchmark": described}

    from blockspike.explore.sweep import plots

    with atomic_path(out / "overlap.png") as scratch:
        scratch.write_bytes(plots.image(plots.overlap_choice(choice), "png"))
        write_json(out / "overlap.json", choice)
    if as_json:
        print_json(choice)
    else:
        print_table(choice["candidates"], ("format", "perplexity", "area_um2", "score"))
        click.echo(f"Overlap {choice['overlap']}: {choice['format']}. Plot: {out / 'overlap.png'}")
