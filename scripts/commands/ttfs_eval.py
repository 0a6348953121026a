"""`blockspike ttfs eval`, `variation` and `export`, which all run a trained student."""

from pathlib import Path
from statistics import mean
from typing import Any

import click

from blockspike.explore.ttfs.plots import plot_variation
from blockspike.models.ttfs.dataset import read_dataset
from blockspike.scripts import ttfs_options as common
from blockspike.scripts.options import given, json_option, print_json
from blockspike.support.errors import InputError
from blockspike.support.files import check_outputs
from blockspike.support.progress import progress_bars

_NOISE = ("noisy", "variation", "device_file", "clock", "seed")
_run_options = common.together(
    click.argument("folder", type=common.EXISTING_FOLDER, metavar="DIR"),
    common.data_option,
    common.option("--neurons", low=1, high=256, default=16, help="Neurons in the Verilog."),
    click.option("--noisy", is_flag=True, help="Use the band that the student was trained in."),
    click.option("--variation", type=float, help="Use a synthetic band, such as 0.05 for 5%."),
    common.device_option,
    common.clock_option,
    common.option("--seed", low=0, default=0, help="Seed of the noise."),
    json_option,
)


@click.command("eval")
@_run_options
@common.option("--rows", low=1, help="Score only the first rows.")
@click.option("--backend", type=click.Choice(["golden", "rtl"]), help="rtl runs the Verilog.")
@click.option("--teacher", metavar="MODEL", help="Score this float model on the same rows.")
def evaluate(data: Path, as_json: bool, **values: Any) -> None:
    """Report a student's metric and spike rates. The device is ideal unless an option says not."""
    dataset, students = read_dataset(data), _students()
    noise, rest = students.Noise(**given(values, _NOISE)), given(values, list(values))
    with progress_bars() as progress:
        record = students.evaluate(dataset=dataset, noise=noise, progress=progress, **rest)
    if as_json:
        return print_json(record)
    rows = [
        [name, f"{r['spike_rate']:.4f}", f"{r['density']:.1%}", f"{r['mean_magnitude']:.2f}"]
        for name, r in record["layers"].items()
    ]
    common.print_table(["inputs of", "spikes / input / step", "not zero", "mean magnitude"], rows)
    common.print_row_notes(record)
    click.echo(f"{record['spikes_per_token']:,.0f} spikes a token")
    if "cycles" in record:
        text = "The Verilog equals PyTorch in every spike: {cycles:,} cycles on {neurons} neurons"
        click.echo(text.format(**record))
    if "teacher" in record:
        gap = "a gap of {gap:.4f} +/- {gap_standard_error:.4f}".format(**record)
        click.echo(f"teacher: {common.metrics_text(record['teacher'])}; {gap}")
    click.echo(f"{common.metrics_text(record)} on {record['rows']} rows; {record['device']}")


@click.command()
@click.argument("folders", nargs=-1, required=True, type=common.EXISTING_FOLDER, metavar="DIR...")
@common.data_option
@click.option("--variations", default="0,0.05,0.1,0.2,0.3", show_default=True, help="The bands.")
@common.option("--repeats", low=1, high=1000, default=3, help="Seeds for each.")
@common.plot_option("Draw the metric against variation.")
@json_option
def variation(folders: tuple[Path, ...], data: Path, variations: str, **values: Any) -> None:
    """Compare students as the device's run-to-run variation grows."""
    check_outputs({"--plot": values["plot"]}, {"--data": data})
    try:
        shares = sorted({float(share) for share in variations.split(",")})
    except ValueError:
        raise InputError(f"--variations takes shares such as 0,0.1, not {variations!r}") from None
    dataset = read_dataset(data)
    with progress_bars() as progress:
        record = _students().sweep_variation(folders, dataset, shares, values["repeats"], progress)
    metric, curves = record["metric"], record["students"]
    if values["plot"]:
        plot_variation(values["plot"], metric, curves)
    if values["as_json"]:
        return print_json(record)
    common.print_table(
        [f"mean {metric}, synthetic band", *(f"{share:.0%}" for share in shares)],
        ([name, *(f"{mean(s):.4f}" for s in scores.values())] for name, scores in curves.items()),
    )


@click.command()
@_run_options
@click.option("--out", required=True, type=common.NEW_FOLDER, help="Folder for Verilog and data.")
@click.option("--layer", "name", default="blocks.0.expand", show_default=True, help="Which one.")
@common.option("--rows", low=1, default=4, help="Rows of text to check.")
def export(data: Path, as_json: bool, **values: Any) -> None:
    """Export a trained layer to ttfs_layer, and check the Verilog's spikes against PyTorch's."""
    dataset, students = read_dataset(data), _students()
    noise = students.Noise(**given(values, _NOISE))
    record = students.export(dataset=dataset, noise=noise, **values)
    if as_json:
        return print_json(record)
    click.echo(
        "{layer}, with {device}: the Verilog equals PyTorch on all {outputs:,} outputs ({spikes:,} "
        "spikes) for {tokens} tokens of {rows} rows.\n{differ_from_ideal:.2%} of them differ from "
        "the ideal table's.".format(**record)
    )
    click.echo(f"Saved ttfs_layer.v, ttfs_layer.json and layer.npz in {values['out']}")


def _students() -> Any:
    common.start_pytorch()
    from blockspike.explore.ttfs import students

    return students
