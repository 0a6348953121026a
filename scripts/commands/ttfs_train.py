"""`blockspike ttfs tune` and `blockspike ttfs train`."""

from pathlib import Path
from typing import Any

import click

from blockspike.golden.ttfs.device import load_device
from blockspike.models.ttfs.dataset import read_dataset
from blockspike.models.ttfs.settings import DEFAULT_VARIATION, Schedule, Settings
from blockspike.scripts import ttfs_options as common
from blockspike.scripts.options import given, json_option, print_json, spec_options
from blockspike.support.progress import progress_bars

_job_options = common.together(
    click.option("--train", required=True, type=common.EXISTING_FILE, help="TSV or CSV rows."),
    click.option("--out", required=True, type=common.NEW_FOLDER, help="Folder for the result."),
    click.option("--overwrite", is_flag=True, help="Replace a finished or different run there."),
    click.option("--labels", metavar="A,B", help="Class names, in the order of the logits."),
    click.option("--learning-rate", default=1.0, help="A factor on every learning rate."),
    click.option("--checkpoint-seconds", default=60.0, help="Time between checkpoints."),
    json_option,
)


@click.command(params=list(spec_options(Schedule)))
@click.option("--model", "teacher", required=True, metavar="MODEL", help="A BERT or DistilBERT.")
@_job_options
def tune(as_json: bool, **values: Any) -> None:
    """Tune a float encoder on a task's labels, to make a teacher."""
    values = _job(Schedule, values)
    from blockspike.models.ttfs import job, tuning

    with progress_bars() as progress:
        report = tuning.tune(job.BaseJob(**values), progress)
    print_json(report) if as_json else _print(report, values["out"], teacher=report)


@click.command(params=list(spec_options(Settings)))
@click.option("--teacher", required=True, metavar="MODEL", help="A BERT, DistilBERT or student.")
@click.option("--spike-penalty", default=0.0, help="The weight of spikes in the loss, such as 3.")
@common.device_option
@common.clock_option
@click.option(
    "--variation",
    type=float,
    help="Half-width of a synthetic band, as a share of the response. Default: the device's "
    f"measured band, or else {DEFAULT_VARIATION}.",
)
@_job_options
def train(device_file: Path | None, variation: float | None, as_json: bool, **values: Any) -> None:
    """Distil a teacher into a spiking student. Repeat the command to resume a killed run."""
    device = load_device(device_file)
    if variation is not None or not device.runs:
        device = device.with_variation(DEFAULT_VARIATION if variation is None else variation)
    values = _job(Settings, values)
    from blockspike.models.ttfs import training

    with progress_bars() as progress:
        report = training.train(training.Job(device=device, **values), progress)
    if as_json:
        return print_json(report)
    if report["teacher_tuned"]:
        click.echo("The teacher had no classifier, so it was first tuned on the labels.")
    _print(report, values["out"], teacher=report["teacher"], student=report)
    click.echo(f"The logits differ by {report['logit_error']:.3f} (root mean square).")


def _job(kind: type[Schedule], values: dict[str, Any]) -> dict[str, Any]:
    values["settings"] = kind(**given(values, kind.options()))
    values["dataset"] = read_dataset(values.pop("train"))
    values["labels"] = values["labels"] and [name.strip() for name in values["labels"].split(",")]
    common.start_pytorch()
    return values


def _print(report: dict[str, Any], out: Path, **scores: dict[str, Any]) -> None:
    if report["resumed_at"] is not None:
        click.echo(f"Resumed at step {report['resumed_at']}.")
    common.print_row_notes(report)
    rows = "rows set aside" if report["held_out"] else "training rows"
    click.echo(f"Saved in {out}. After {report['steps']} steps, on {report['rows']} {rows}:")
    for name, record in scores.items():
        click.echo(f"  {name}  {common.metrics_text(record)}")
