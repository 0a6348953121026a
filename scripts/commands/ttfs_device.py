"""`blockspike ttfs fit` and `blockspike ttfs device`."""

import math
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from blockspike.explore.ttfs.measurement import Reading, fit_files
from blockspike.explore.ttfs.plots import plot_device
from blockspike.golden.ttfs.device import SECONDS, Sampling, load_device
from blockspike.golden.ttfs.neuron import threshold_schedule
from blockspike.scripts import ttfs_options as common
from blockspike.scripts.options import given, json_option, print_json
from blockspike.support.files import check_outputs, write_json

_sampling_options = common.together(
    common.option("--bits", low=1, high=8, default=4, help="Activation bits."),
    common.option("--fraction-bits", low=0, high=8, default=3, help="Table bits below one level."),
    common.clock_option,
)


@click.command()
@click.argument("files", nargs=-1, required=True, type=common.EXISTING_FILE, metavar="FILE...")
@_sampling_options
@click.option("--time-column", metavar="COLUMN", help="Its name, or its number from 1.")
@click.option("--response-column", "response_columns", multiple=True, help="Repeat for each run.")
@click.option("--time-step", metavar="T", help="The time between rows, in place of a time column.")
@click.option("--time-unit", type=click.Choice(list(SECONDS)), help="If the header names none.")
@click.option("--encoding", metavar="NAME", help="If the text is not UTF-8, such as cp1252.")
@click.option("--start", default=-math.inf, help="Where the window opens, in file time.")
@click.option("--end", default=math.inf, help="Where the window closes.")
@click.option("--out", type=common.NEW_FILE, help="The device file. Default: ./NAME.device.json.")
@common.plot_option("The picture of the fit. Default: beside the device file.")
@json_option
def fit(files: tuple[Path, ...], start: float, end: float, as_json: bool, **values: Any) -> None:
    """Fit measured decays, and save a device file for --device."""
    out = values["out"] or Path(f"{files[0].stem}.device.json")
    plot = values["plot"] or out.with_name(f"{out.stem}.png")
    check_outputs({"--out": out, "--plot": plot}, {"the measurement": files})
    reading = Reading(**given(values, [field.name for field in fields(Reading)]))
    fitted, runs = fit_files(files, reading, start, end)
    sampling = fitted.device.sample(values["bits"], values["clock"])
    plot_device(plot, sampling, fitted.traces)
    write_json(out, fitted.device.record())
    record = _record(sampling, values["fraction_bits"], signed=False)
    if as_json:
        record |= {"residual": fitted.residual, "runs": len(runs)}
        record |= {"sources": [run.source for run in runs]}
        return print_json(record | {"device_file": str(out), "plot": str(plot)})
    for trace in fitted.traces:
        click.echo(f"{trace.name}: {len(trace.times)} points")
    _print(record)
    click.echo(f"Residual: {fitted.residual:.2%} of the fall (root mean square)")
    click.echo(f"Saved {out} and {plot}")


@click.command()
@common.device_option
@_sampling_options
@click.option("--signed", is_flag=True, help="Show the schedule for signed outputs.")
@click.option("--variation", type=float, help="Half-width of a synthetic band, such as 0.05.")
@common.plot_option("Draw the curve, its band and the samples.")
@json_option
def device(device_file: Path | None, plot: Path | None, as_json: bool, **values: Any) -> None:
    """Show a device's sample times, decay table and threshold schedule."""
    check_outputs({"--plot": plot}, {"--device": device_file})
    chosen = load_device(device_file)
    if values["variation"] is not None:
        chosen = chosen.with_variation(values["variation"])
    sampling = chosen.sample(values["bits"], values["clock"])
    if plot:
        plot_device(plot, sampling)
    (print_json if as_json else _print)(
        _record(sampling, values["fraction_bits"], values["signed"])
    )


def _record(sampling: Sampling, fraction_bits: int, signed: bool) -> dict[str, Any]:
    schedule = threshold_schedule(1, len(sampling.times).bit_length(), signed)
    return sampling.record(fraction_bits) | {"threshold_schedule": schedule.tolist()}


def _print(record: dict[str, Any]) -> None:
    unit = record["time_unit"] or "in the file's unit"
    times = ", ".join(
        f"{key} {record[key]:.5g}" for key in ("window", "tau", "delay") if record[key]
    )
    click.echo(f"beta {record['beta']:.4f}, {times} ({unit})\n")
    columns = {
        "sample_times": ("time", ".5g"),
        "lower": ("lower", ".4f"),
        "upper": ("upper", ".4f"),
        "sampling_error": ("sampling error, levels", "+z.3f"),
        "decay_table": ("table", "d"),
        "threshold_schedule": ("threshold", "d"),
    }
    cells = [[format(cell, style) for cell in record[key]] for key, (_, style) in columns.items()]
    headings = ["step", *(heading for heading, _ in columns.values())]
    common.print_table(headings, zip(range(len(cells[0])), *cells, strict=True))
