"""Options and output that the `ttfs` commands share."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from blockspike.golden.ttfs.device import Device, load_device
from blockspike.models.loading import require_extra

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
EXISTING_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
METRICS = ("accuracy", "f1", "matthews", "pearson", "spearman")

clock_option = click.option(
    "--clock", metavar="PERIOD", help="Round the sample times to this clock, such as 250ns."
)
device_option = click.option(
    "--device", "device_file", type=EXISTING_FILE, help="A device file from `ttfs fit`."
)


def start_pytorch() -> None:
    # Large short-lived tensors spend a third of their time on page faults without huge pages.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    require_extra()


def metrics_text(record: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} {record[key]:.4f}" for key in METRICS if record.get(key) is not None)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column to the left, the rest to the right, and a blank line after."""
    table = Table(headings[0], box=None, pad_edge=False)
    for heading in headings[1:]:
        table.add_column(heading, justify="right")
    for row in rows:
        table.add_row(*map(str, row))
    Console(width=120, markup=False, highlight=False).print(table, "")


def warn_of_cut_rows(record: Mapping[str, Any]) -> None:
    if record["rows_cut"]:
        length = record["architecture"]["max_length"]
        click.echo(f"{record['rows_cut']} rows were cut to {length} tokens (--max-length).")


def _check_picture(_context: click.Context, _option: click.Parameter, path: Path | None) -> Any:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.BadParameter("the name must end in .png, .svg or .pdf")
    return path


def plot_option(text: str) -> Any:
    return click.option("--plot", type=NEW_FILE, callback=_check_picture, help=text)


data_option = click.option("--data", required=True, type=EXISTING_FILE, help="TSV or CSV rows.")


def noise_options(command: Callable[..., None]) -> Callable[..., None]:
    options = [
        click.option("--noisy", is_flag=True, help="Use the band that the student was trained in."),
        click.option("--variation", type=float, help="Use a synthetic band, such as 0.05 for 5%."),
        device_option,
        clock_option,
        click.option("--seed", type=click.IntRange(0), default=0, help="Seed of the noise."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def chosen_device(
    trained_for: Device, noisy: bool, variation: float | None, device_file: Path | None
) -> Device:
    """The device that `noise_options` ask for: with none of them, one without variation."""
    device = load_device(device_file) if device_file else trained_for
    if variation is None and (noisy or device_file):
        return device
    return device.with_variation(variation or 0.0)


def device_text(device: Device, clock: str | None = None) -> str:
    band = f"a synthetic band of {device.variation * 100:g}%" if device.variation else ""
    band = f"the band of {len(device.runs)} measured runs" if device.runs else band
    return " and ".join(filter(None, [band, clock and f"a {clock} clock"])) or "the ideal device"
