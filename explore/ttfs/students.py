"""Scores a trained student, in PyTorch or on the Verilog, and exports its layers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from blockspike.golden.ttfs.device import IN2O3, Device, ideal_table, load_device
from blockspike.golden.ttfs.spec import LayerSpec
from blockspike.hdl.emit import emit
from blockspike.hdl.ttfs.units import TTFS_LAYER
from blockspike.models.ttfs.batches import Corpus
from blockspike.models.ttfs.dataset import Dataset
from blockspike.models.ttfs.deployment import Deployed
from blockspike.models.ttfs.evaluation import Measurement, device_run, measure, open_student
from blockspike.models.ttfs.export import export_layer
from blockspike.models.ttfs.metrics import metrics, standard_error
from blockspike.models.ttfs.settings import Progress
from blockspike.models.ttfs.student import Student
from blockspike.models.ttfs.teacher import load_teacher
from blockspike.sim_tests.harness.ttfs import RtlLayers
from blockspike.support.errors import InputError, VerificationError
from blockspike.support.files import atomic_folder, check_outputs

EXPORT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Noise:
    """The device under which a student runs. With nothing set, it has no variation."""

    #: Use the band that the student was trained in.
    noisy: bool = False
    variation: float | None = None
    device_file: Path | None = None
    clock: str | None = None
    seed: int = 0

    def device(self, trained_for: Device) -> Device:
        device = load_device(self.device_file) if self.device_file else trained_for
        if self.variation is None and (self.noisy or self.device_file):
            return device
        return device.with_variation(self.variation or 0.0)


NO_NOISE = Noise()


def evaluate(
    folder: Path,
    dataset: Dataset,
    noise: Noise = NO_NOISE,
    *,
    rows: int | None = None,
    backend: str = "golden",
    neurons: int = 16,
    teacher: str | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """The record of `ttfs eval` for the first `rows` rows."""
    if backend not in ("golden", "rtl"):
        raise InputError(f"the backend is golden or rtl, not {backend!r}")
    dataset = dataset.first(rows)
    student, trained_for, corpus = open_student(folder, dataset)
    device, shape = noise.device(trained_for), student.shape
    run = device_run(device, noise.clock, noise.seed)
    fan_in = max(shape.hidden, shape.channels + shape.spare_lines, shape.max_length)
    layers = _layers(student, fan_in, neurons)
    network = Deployed(student, layers) if backend == "rtl" else None
    found = measure(student, corpus, range(len(dataset.texts)), run, progress, network)
    record = found.record | {"rows_left_out": dataset.left_out, "backend": backend}
    record["device"] = _device_text(device, noise.clock)
    if network:
        per_token = layers.cycles / int(corpus.lengths.sum())
        record |= {"neurons": neurons, "cycles": layers.cycles, "cycles_per_token": per_token}
    return record | (_against_teacher(teacher, dataset, student, corpus, found) if teacher else {})


def _against_teacher(
    name: str, dataset: Dataset, student: Student, corpus: Corpus, found: Measurement
) -> dict[str, Any]:
    teacher = load_teacher(name, dataset, student.shape.classes)
    outputs, vocabulary = found.logits.shape[1], teacher.model.config.vocab_size
    if not teacher.trained or (teacher.model.config.num_labels, vocabulary) != (
        outputs,
        student.shape.vocabulary,
    ):
        raise InputError(
            f"{name} is not a trained classifier with this student's words and classes"
        )
    teacher.model.to(student.classifier.weight.device)
    logits, targets = corpus.predict(range(len(dataset.texts)), lambda batch: teacher(batch)[0])
    theirs = metrics(logits, targets)
    return {
        "teacher": theirs,
        "gap": (theirs["score"] or 0) - (found.record["score"] or 0),
        "gap_standard_error": standard_error(targets, logits, found.logits),
    }


def sweep_variation(
    folders: Sequence[Path],
    dataset: Dataset,
    shares: Sequence[float],
    repeats: int,
    progress: Progress,
) -> dict[str, Any]:
    """Each student's score for several seeds in each synthetic band."""
    devices = {share: IN2O3.with_variation(share) for share in sorted(shares)}
    # Without variation every seed gives the same result.
    trials = [trial for trial in product(devices, range(repeats)) if trial[0] or not trial[1]]
    curves: dict[str, dict[float, list[float]]] = {}
    for folder in folders:
        student, trained_for, corpus = open_student(folder, dataset)
        metric = "accuracy" if student.shape.classes else "pearson"
        scores = curves[f"{folder}: trained with {_device_text(trained_for)}"] = {}
        for done, (share, seed) in enumerate(trials, 1):
            run = device_run(devices[share], None, seed)
            record = measure(student, corpus, range(len(dataset.texts)), run).record
            scores.setdefault(share, []).append(record["score"] or 0.0)
            progress(str(folder), done, len(trials))
    return {"metric": metric, "band": "synthetic", "students": curves}


def export(
    folder: Path, dataset: Dataset, noise: Noise, name: str, rows: int, neurons: int, out: Path
) -> dict[str, Any]:
    """Check the layer `name` on the Verilog, then save both in `out`."""
    files = [out / file for file in ("ttfs_layer.v", "ttfs_layer.json", "layer.npz")]
    check_outputs({"--out": files}, {"--data": dataset.path, "--device": noise.device_file})
    dataset = dataset.first(rows)
    student, trained_for, corpus = open_student(folder, dataset)
    device = noise.device(trained_for)
    table = device_run(device, noise.clock, noise.seed).draw_table()
    exported = export_layer(student, name, corpus, range(len(dataset.texts)), table)
    layer, (width, fan_in) = exported.layer, exported.layer.weights.shape
    layers = _layers(student, fan_in, min(neurons, width))
    spec = layers.spec(layer, student.shape.weight_bits)
    actual = layers(layer, exported.inputs, spec.weight_bits)
    if wrong := np.argwhere(actual != exported.outputs).tolist():
        token, neuron = wrong[0]
        raise VerificationError(
            f"{len(wrong)} outputs differ; first token {token}, neuron {neuron}: the Verilog gave "
            f"{actual[token, neuron]} and PyTorch {exported.outputs[token, neuron]}"
        )
    arrays: dict[str, Any] = {"version": EXPORT_VERSION, **vars(layer)}
    arrays["weights"] = layer.weights.astype(np.int8)
    arrays["input_levels"] = exported.inputs.astype(np.uint8)
    arrays |= {"membranes": actual} if spec.readout else {"output_levels": actual.astype(np.uint8)}
    with atomic_folder(out) as new:
        emit(TTFS_LAYER, spec).write(new)
        np.savez_compressed(new / "layer.npz", **{k: v for k, v in arrays.items() if v is not None})
    ideal = replace(layer, table=ideal_table(spec.bits, spec.fraction_bits))
    return {
        "layer": name,
        "device": _device_text(device, noise.clock),
        "rows": len(dataset.texts),
        "tokens": len(actual),
        "tiles": -(-width // spec.neurons),
        "outputs": actual.size,
        "spikes": 0 if spec.readout else int(np.count_nonzero(actual)),
        "differ_from_ideal": float(np.mean(actual != ideal.respond(exported.inputs))),
    }


def _layers(student: Student, fan_in: int, neurons: int) -> RtlLayers:
    silent = student.shape.dead_zone is not None
    return RtlLayers(LayerSpec(fan_in=fan_in, neurons=neurons, table="loaded", silent_zero=silent))


def _device_text(device: Device, clock: str | None = None) -> str:
    band = f"a synthetic band of {device.variation * 100:g}%" if device.variation else ""
    band = f"the band of {len(device.runs)} measured runs" if device.runs else band
    return " and ".join(filter(None, [band, clock and f"a {clock} clock"])) or "the ideal device"
