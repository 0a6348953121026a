"""`blockspike ttfs train`."""

from pathlib import Path
from typing import Any

import click

from blockspike.golden.ttfs.device import load_device
from blockspike.models.ttfs.dataset import read_dataset
from blockspike.models.ttfs.settings import DEFAULT_VARIATION, Settings
from blockspike.scripts.options import given, json_option, print_json, spec_options
from blockspike.scripts.ttfs import common
from blockspike.support.progress import progress_bars


@click.command("train", params=list(spec_options(Settings)))
@click.option("--teacher", required=True, metavar="MODEL", help="A BERT or DistilBERT.")
@click.option("--train", "data", required=True, type=common.EXISTING_FILE, help="TSV or CSV rows.")
@click.option("--out", required=True, type=common.NEW_FOLDER, help="Folder for the student.")
@click.option("--labels", metavar="A,B", help="Class names, in the order of the teacher's logits.")
@common.device_option
@common.clock_option
@click.option(
    "--variation",
    type=float,
    help="Half-width of a synthetic band, as a share of the response. Default: the device's "
    f"measured band, or else {DEFAULT_VARIATION}.",
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(0, 1000, min_open=True),
    default=1.0,
    help="A factor on every learning rate.",
)
@click.option(
    "--checkpoint-seconds",
    type=click.FloatRange(0),
    default=60.0,
    show_default=True,
    help="Time between checkpoints.",
)
@json_option
def command(
    data: Path,
    out: Path,
    labels: str | None,
    device_file: Path | None,
    variation: float | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Distil a teacher into a spiking student. Repeat the command to resume a killed run."""
    settings = Settings(**given(values, Settings.options()))
    dataset, device = read_dataset(data), load_device(device_file)
    if variation is not None or not device.runs:
        device = device.with_variation(DEFAULT_VARIATION if variation is None else variation)
    common.start_pytorch()
    from blockspike.models.ttfs.training import Job, train

    names = [name.strip() for name in labels.split(",")] if labels else None
    job = Job(dataset=dataset, labels=names, device=device, settings=settings, out=out, **values)
    with progress_bars() as progress:
        report = train(job, progress)
    if as_json:
        print_json(report)
        return
    if report["teacher_tuned"]:
        click.echo("The teacher had no classifier, so it was first tuned on the labels.")
    if report["resumed_at"] is not None:
        click.echo(f"Resumed at step {report['resumed_at']}.")
    common.warn_of_cut_rows(report)
    rows = "rows set aside" if report["held_out"] else "training rows"
    click.echo(f"After {report['steps']} steps, on {report['rows']} {rows}:")
    click.echo(f"  teacher  {common.metrics_text(report['teacher'])}")
    click.echo(f"  student  {common.metrics_text(report)}")
    click.echo(f"  the logits differ by {report['logit_error']:.3f} (root mean square)")
    click.echo(f"Saved in {out}")
