"""Options and output that the `ttfs` commands share."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from blockspike.models.loading import require_extra

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
METRICS = ("accuracy", "f1", "matthews", "pearson", "spearman")

data_option = click.option("--data", required=True, type=EXISTING_FILE, help="TSV or CSV rows.")
clock_option = click.option(
    "--clock", metavar="PERIOD", help="Round the sample times to this clock, such as 250ns."
)
device_option = click.option(
    "--device", "device_file", type=EXISTING_FILE, help="A device file from `ttfs fit`."
)


def option(*names: str, low: int, high: int | None = None, **more: Any) -> Any:
    """A whole number within limits."""
    return click.option(*names, type=click.IntRange(low, high), show_default=True, **more)


def together(*options: Any) -> Any:
    return lambda command: reduce(lambda inner, add: add(inner), reversed(options), command)


def plot_option(text: str) -> Any:
    def check(_context: click.Context, _option: click.Parameter, path: Path | None) -> Any:
        if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise click.BadParameter("the name must end in .png, .svg or .pdf")
        return path

    return click.option("--plot", type=NEW_FILE, callback=check, help=text)


def start_pytorch() -> None:
    # Large short-lived tensors spend a third of their time on page faults without huge pages.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    require_extra()


def metrics_text(record: Mapping[str, Any]) -> str:
    found = [f"{key} {record[key]:.4f}" for key in METRICS if record.get(key) is not None]
    return ", ".join(
        [f"{found[0]} +/- {record['standard_error']:.4f}", *found[1:]] if found else []
    )


def print_row_notes(record: Mapping[str, Any]) -> None:
    if record["rows_left_out"]:
        click.echo(f"{record['rows_left_out']} rows lack a text or an agreed label: left out.")
    if record["rows_cut"]:
        click.echo(f"{record['rows_cut']} rows were cut to the --max-length of training.")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column to the left, the rest to the right, and a blank line after."""
    table = Table(headings[0], box=None, pad_edge=False)
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=120, markup=False, highlight=False).print(table, "")
