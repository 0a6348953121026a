from dataclasses import asdict
from importlib import import_module
from pathlib import Path

import click

from blockspike.scripts.bench.record import BenchInputs
from blockspike.scripts.options import json_option, print_json
from blockspike.support.errors import InputError
from blockspike.support.files import write_json

SUBJECTS = ("tool", "linear", "accelerator", "nonlinear", "ttfs", "sweep", "accuracy", "faults")
_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--only", metavar="S,S,...", help=f"Some of: {', '.join(SUBJECTS)}.")
@click.option("--liberty", type=Path, help="IHP's library, or `sg13g2`; peers were measured on it.")
@click.option("--text", type=_FILE, help="WikiText-2's raw test split, for the model figures.")
@click.option("--calibration-text", type=_FILE, help="Its validation split.")
@click.option("--out", type=Path, metavar="FILE", help="Also save the figures as JSON.")
@json_option
def command(
    only: str | None,
    liberty: Path | None,
    text: Path | None,
    calibration_text: Path | None,
    out: Path | None,
    as_json: bool,
) -> None:
    """Measure the figures in the docs again, and print each beside its peer's."""
    subjects = (only or "").lower().replace(",", " ").split() or SUBJECTS
    if unknown := set(subjects) - set(SUBJECTS):
        raise InputError(f"unknown benchmark {min(unknown)!r}; use {', '.join(SUBJECTS)}")
    if not liberty:
        click.echo("Areas are on the built-in library; the peers' are on sg13g2.", err=True)
    inputs, rows = BenchInputs(liberty, text, calibration_text), []
    for subject in subjects:
        for row in import_module(f"blockspike.scripts.bench.{subject}").rows(inputs):
            rows.append({"subject": subject, **asdict(row)})
            peer = f"  ({row.peer}: {_figure(row.peer_value)})" if row.peer_value else ""
            click.echo(f"{row.figure:<72}{_figure(row.value):>12} {row.unit}{peer}", err=as_json)
            if out:
                write_json(out, {"bench_version": 1, "rows": rows})
    if as_json:
        print_json({"rows": rows})


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
