"""`blockspike ttfs eval` and `blockspike ttfs variation`."""

from pathlib import Path
from statistics import mean
from typing import Any

import click

from blockspike.golden.ttfs.device import IN2O3
from blockspike.models.ttfs.dataset import read_dataset
from blockspike.scripts.options import json_option, print_json
from blockspike.scripts.ttfs import common
from blockspike.scripts.ttfs.plots import plot_variation
from blockspike.support.errors import InputError
from blockspike.support.progress import progress_bars


@click.command("eval")
@click.argument("folder", type=common.EXISTING_FOLDER, metavar="DIR")
@common.data_option
@common.noise_options
@json_option
def evaluate(
    folder: Path, data: Path, clock: str | None, seed: int, as_json: bool, **noise: Any
) -> None:
    """Report a student's metric and spike rates. The device is ideal unless an option says not."""
    dataset = read_dataset(data)
    common.start_pytorch()
    from blockspike.models.ttfs.evaluation import device_run, measure, open_student

    student, trained_for, corpus = open_student(folder, dataset)
    device = common.chosen_device(trained_for, **noise)
    run = device_run(device, clock, seed)
    with progress_bars() as progress:
        record = measure(student, corpus, range(len(dataset.texts)), run, progress).record
    record["device"] = common.device_text(device, clock)
    if as_json:
        print_json(record)
        return
    common.print_table(
        ["inputs of", "spikes / input / step", "not zero", "mean magnitude"],
        (
            [name, f"{r['spike_rate']:.4f}", f"{r['density']:.1%}", f"{r['mean_magnitude']:.2f}"]
            for name, r in record["layers"].items()
        ),
    )
    common.warn_of_cut_rows(record)
    click.echo(f"{common.metrics_text(record)} on {record['rows']} rows; {record['device']}")


@click.command()
@click.argument("folders", nargs=-1, required=True, type=common.EXISTING_FOLDER, metavar="DIR...")
@common.data_option
@click.option(
    "--variations",
    default="0,0.05,0.1,0.2,0.3",
    show_default=True,
    help="Half-widths of the synthetic band.",
)
@click.option(
    "--repeats", type=click.IntRange(1, 1000), default=3, show_default=True, help="Seeds for each."
)
@common.plot_option("Draw the metric against variation.")
@json_option
def variation(
    folders: tuple[Path, ...],
    data: Path,
    variations: str,
    repeats: int,
    plot: Path | None,
    as_json: bool,
) -> None:
    """Compare students as the device's run-to-run variation grows."""
    try:
        shares = sorted({float(share) for share in variations.split(",")})
    except ValueError:
        raise InputError(f"--variations takes shares such as 0,0.1, not {variations!r}") from None
    devices = {share: IN2O3.with_variation(share) for share in shares}
    dataset = read_dataset(data)
    common.start_pytorch()
    from blockspike.models.ttfs.evaluation import device_run, measure, open_student

    curves: dict[str, dict[float, list[float]]] = {}
    # Without variation every seed gives the same result.
    trials = [(share, seed) for share in shares for seed in range(repeats if share else 1)]
    with progress_bars() as progress:
        for folder in folders:
            student, trained_for, corpus = open_student(folder, dataset)
            metric = "accuracy" if student.shape.classes else "pearson"
            scores = curves[f"{folder}: trained with {common.device_text(trained_for)}"] = {}
            for done, (share, seed) in enumerate(trials, 1):
                run, rows = device_run(devices[share], None, seed), range(len(dataset.texts))
                record = measure(student, corpus, rows, run, lambda *_: None).record
                scores.setdefault(share, []).append(record[metric] or 0.0)
                progress(str(folder), done, len(trials))
    if plot:
        plot_variation(plot, metric, curves)
    if as_json:
        print_json({"metric": metric, "band": "synthetic", "students": curves})
        return
    common.print_table(
        [f"mean {metric}, synthetic band", *(f"{share:.0%}" for share in shares)],
        ([name, *(f"{mean(s):.4f}" for s in scores.values())] for name, scores in curves.items()),
    )
