"""`blockspike ttfs export`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from blockspike.golden.ttfs.device import ideal_table
from blockspike.golden.ttfs.events import event_levels, spike_events
from blockspike.golden.ttfs.spec import LayerSpec
from blockspike.models.ttfs.dataset import read_dataset
from blockspike.scripts.options import json_option, print_json
from blockspike.scripts.ttfs import common
from blockspike.support.errors import VerificationError
from blockspike.support.files import atomic_path
from blockspike.support.progress import progress_bars

FILE_VERSION = 1


@click.command("export")
@click.argument("folder", type=common.EXISTING_FOLDER, metavar="DIR")
@common.data_option
@click.option(
    "--out", required=True, type=common.NEW_FOLDER, help="Folder for the Verilog and data."
)
@click.option(
    "--layer", "name", default="blocks.0.expand", show_default=True, help="What to export."
)
@click.option(
    "--neurons",
    type=int,
    default=16,
    show_default=True,
    help="Neurons in the Verilog; a wider layer runs as several tiles.",
)
@click.option(
    "--rows", type=click.IntRange(1), default=4, show_default=True, help="Rows of text to check."
)
@common.noise_options
@json_option
def command(
    folder: Path,
    data: Path,
    out: Path,
    name: str,
    neurons: int,
    rows: int,
    clock: str | None,
    seed: int,
    as_json: bool,
    **noise: Any,
) -> None:
    """Export a trained layer to ttfs_layer, and check the Verilog's spikes against PyTorch's."""
    dataset = read_dataset(data)
    common.start_pytorch()
    from blockspike.hdl.emit import emit
    from blockspike.hdl.ttfs.units import TTFS_LAYER
    from blockspike.models.ttfs.evaluation import device_run, open_student
    from blockspike.models.ttfs.export import export_layer
    from blockspike.scripts.ttfs.simulation import simulate_layer, tiles

    student, trained_for, corpus = open_student(folder, dataset)
    device = common.chosen_device(trained_for, **noise)
    table = device_run(device, clock, seed).draw_table()
    rows = min(rows, len(dataset.texts))
    exported = export_layer(student, name, corpus, range(rows), table)
    layer, (width, fan_in) = exported.layer, exported.layer.weights.shape
    spec = LayerSpec(
        weight_bits=student.shape.weight_bits,
        fan_in=fan_in,
        neurons=min(neurons, width),
        signed=layer.signed,
        table="loaded",
    )
    events, pieces, levels = (
        spike_events(spec, exported.inputs),
        list(tiles(layer, spec.neurons)),
        [],
    )
    with progress_bars() as progress:
        for done, piece in enumerate(pieces, 1):
            levels.append(event_levels(spec, simulate_layer(spec, piece, events)))
            progress("Simulating tiles", done, len(pieces))
    actual = np.hstack(levels)[:, :width]
    if wrong := np.argwhere(actual != exported.outputs).tolist():
        token, neuron = wrong[0]
        raise VerificationError(
            f"{len(wrong)} outputs differ; first token {token}, neuron {neuron}: the Verilog gave "
            f"level {actual[token, neuron]} and PyTorch {exported.outputs[token, neuron]}"
        )
    ideal = replace(layer, table=ideal_table(spec.bits, spec.fraction_bits))
    emit(TTFS_LAYER, spec).write(out)
    with atomic_path(out / "layer.npz") as scratch:
        np.savez_compressed(
            scratch,
            version=FILE_VERSION,
            weights=layer.weights.astype(np.int8),
            bias=layer.bias,
            threshold=layer.threshold,
            table=layer.table,
            input_levels=exported.inputs.astype(np.uint8),
            output_levels=actual.astype(np.uint8),
        )
    record: dict[str, Any] = {
        "layer": name,
        "device": common.device_text(device, clock),
        "rows": rows,
        "tokens": len(actual),
        "tiles": len(pieces),
        "outputs": actual.size,
        "spikes": int(np.count_nonzero(actual)),
        "differ_from_ideal": float(np.mean(actual != ideal.respond(exported.inputs))),
    }
    if as_json:
        print_json(record)
        return
    click.echo(
        "{layer}, with {device}: the Verilog equals PyTorch on all {outputs:,} outputs ({spikes:,} "
        "spikes) for {tokens} tokens of {rows} rows.\n{differ_from_ideal:.2%} of them differ from "
        "the ideal table's.".format(**record)
    )
    click.echo(f"Saved ttfs_layer.v, ttfs_layer.json and layer.npz in {out}")
