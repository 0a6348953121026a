import shlex
import sys
from pathlib import Path
from typing import Any

import click

from blockspike.explore.export.core import (
    ExportOptions,
    check_destination,
    export_files,
    write_export,
)
from blockspike.golden.store import load_tensors
from blockspike.scripts.flow_options import check_writable, make_flow, synthesis_options
from blockspike.scripts.options import Chosen, given, json_option, print_json, unit_group
from blockspike.support.errors import InputError

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@unit_group
@click.option("--out", type=Path, required=True, metavar="DIR", help="A new or empty folder.")
@click.option(
    "--period", type=float, metavar="NS", help="The clock to constrain. [default: the costs']"
)
@click.option("--costs/--no-costs", default=True, help="Synthesise, for the data sheet's costs.")
@click.option(
    "--ihp-sram",
    type=Path,
    metavar="DIR",
    help="Also build the RAMs from IHP's macros, whose Verilog models are here.",
)
@click.option("--seed", type=click.IntRange(0), default=1, help="Of the testbench's vectors.")
@click.option("--model", help="Accelerator: also a memory image and a C text generator for it.")
@click.option(
    "--context", type=int, help="Most tokens in that program's text. [default: --max-row]"
)
@click.option("--calibrate", type=_FILE, help="Round its weights with error feedback on this text.")
@click.option("--weights", type=_FILE, help="Or take them from `perplexity --save-weights`.")
@synthesis_options
@json_option
def command(
    chosen: Chosen,
    out: Path,
    period: float | None,
    costs: bool,
    ihp_sram: Path | None,
    seed: int,
    as_json: bool,
    **settings: Any,
) -> None:
    """Write a folder with a unit's Verilog, constraints, testbench and data sheet."""
    check_destination(out)
    check_writable(out)
    software = given(settings, ("model", "context", "calibrate", "weights"))
    if software and not any(unit.runs_programs for unit, _ in chosen):
        raise InputError(f"--{next(iter(software))} is for the accelerator; leave it out")
    if "weights" in software:
        software["weights"] = load_tensors(software["weights"])
    options = ExportOptions(
        flow=make_flow(**settings) if costs else None,
        period_ns=period,
        ihp_models=ihp_sram,
        seed=seed,
        software=software,
        command=shlex.join(["blockspike", *sys.argv[1:]]),
    )
    files = {
        f"{unit.name}/{name}" if len(chosen) > 1 else name: content
        for unit, spec in chosen
        for name, content in export_files(unit, spec, options).items()
    }
    paths = write_export(files, out)
    if as_json:
        print_json({"folder": str(out), "files": list(map(str, paths))})
    else:
        click.echo(f"{out}: {len(paths)} files. Read README.md there, and run `make test`.")
