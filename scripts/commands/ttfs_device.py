"""`blockspike ttfs fit` and `blockspike ttfs device`."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from blockspike.golden.ttfs.device import SECONDS, Sampling, load_device
from blockspike.golden.ttfs.fit import fit_device
from blockspike.golden.ttfs.neuron import threshold_schedule
from blockspike.scripts.options import json_option, print_json
from blockspike.scripts.ttfs import common
from blockspike.scripts.ttfs.measurement import read_measurement
from blockspike.scripts.ttfs.plots import plot_device
from blockspike.support.errors import InputError
from blockspike.support.files import write_json

_bits_option = click.option(
    "--bits", type=click.IntRange(1, 8), default=4, show_default=True, help="Activation bits."
)
_fraction_option = click.option(
    "--fraction-bits",
    type=click.IntRange(0, 8),
    default=3,
    show_default=True,
    help="Table bits below one level.",
)


@click.command()
@click.argument("files", nargs=-1, required=True, type=common.EXISTING_FILE, metavar="FILE...")
@_bits_option
@_fraction_option
@common.clock_option
@click.option("--time-column", metavar="COLUMN", help="Its name, or its number from 1.")
@click.option("--response-column", metavar="COLUMN", multiple=True, help="Repeat for several runs.")
@click.option(
    "--start", type=float, default=-math.inf, help="Where the window opens, in file time."
)
@click.option("--end", type=float, default=math.inf, help="Where the window closes.")
@click.option("--time-unit", type=click.Choice(list(SECONDS)), help="If the header names none.")
@click.option("--out", type=common.NEW_FILE, help="The device file. Default: ./NAME.device.json.")
@common.plot_option("The picture of the fit. Default: beside the device file.")
@json_option
def fit(
    files: tuple[Path, ...],
    bits: int,
    fraction_bits: int,
    clock: str | None,
    time_column: str | None,
    response_column: tuple[str, ...],
    start: float,
    end: float,
    time_unit: str | None,
    out: Path | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Fit measured decays, and save a device file for --device."""
    measurements = [read_measurement(file, time_column, response_column) for file in files]
    units = {measurement.time_unit for measurement in measurements} | {time_unit}
    if len(units - {None}) > 1:
        named = " and ".join(sorted(filter(None, units)))
        raise InputError(f"time is given in both {named}; the files and --time-unit must agree")
    traces = [trace for measurement in measurements for trace in measurement.traces]
    fitted = fit_device(traces, next(filter(None, units), None), start, end)
    sampling = fitted.device.sample(bits, clock)
    out = out or Path(f"{files[0].stem}.device.json")
    plot = plot or out.with_name(f"{out.stem}.png")
    if out.exists() and any(out.samefile(file) for file in files):
        raise InputError(f"--out would overwrite the measurement {out}; choose another name")
    plot_device(plot, sampling, fitted.traces)
    write_json(out, fitted.device.record())
    record = _record(sampling, fraction_bits, signed=False)
    if as_json:
        extra = {"residual": fitted.residual, "runs": len(traces)}
        print_json(record | extra | {"device_file": str(out), "plot": str(plot)})
        return
    for trace in fitted.traces:
        click.echo(f"{trace.name}: {len(trace.times)} points")
    _print(record)
    click.echo(f"Residual: {fitted.residual:.2%} of the fall (root mean square)")
    click.echo(f"Saved {out} and {plot}")


@click.command()
@common.device_option
@_bits_option
@_fraction_option
@common.clock_option
@click.option("--signed", is_flag=True, help="Show the schedule for signed outputs.")
@click.option("--variation", type=float, help="Half-width of a synthetic band, such as 0.05.")
@common.plot_option("Draw the curve, its band and the samples.")
@json_option
def device(
    device_file: Path | None,
    bits: int,
    fraction_bits: int,
    clock: str | None,
    signed: bool,
    variation: float | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Show a device's sample times, decay table and threshold schedule."""
    chosen = load_device(device_file)
    if variation is not None:
        chosen = chosen.with_variation(variation)
    sampling = chosen.sample(bits, clock)
    if plot:
        plot_device(plot, sampling)
    (print_json if as_json else _print)(_record(sampling, fraction_bits, signed))


def _record(sampling: Sampling, fraction_bits: int, signed: bool) -> dict[str, Any]:
    lower, upper = sampling.device.band(sampling.times)
    return {
        **asdict(sampling.device.curve),
        "time_unit": sampling.device.time_unit,
        "sample_times": sampling.times.tolist(),
        "sampling_error": sampling.error.round(9).tolist(),
        "decay_table": sampling.table(fraction_bits).tolist(),
        "threshold_schedule": threshold_schedule(1, len(lower).bit_length(), signed).tolist(),
        "lower": lower.tolist(),
        "upper": upper.tolist(),
    }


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
    common.print_table(
        ["step", *(heading for heading, _ in columns.values())],
        (
            [step, *(format(record[key][step], style) for key, (_, style) in columns.items())]
            for step in range(len(record["sample_times"]))
        ),
    )
