"""A student's task metrics and spike counts, under the ideal device or a noisy one."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from blockspike.golden.ttfs.device import Device, step_count
from blockspike.models.ttfs.arithmetic import best_processor
from blockspike.models.ttfs.batches import Batch, Corpus
from blockspike.models.ttfs.dataset import Dataset
from blockspike.models.ttfs.layers import BITS, FRACTION_BITS, Activity, Run, Spikes
from blockspike.models.ttfs.metrics import metrics
from blockspike.models.ttfs.settings import REPORT_VERSION, Progress
from blockspike.models.ttfs.student import Student, load_student

#: Gives the logits and every block's output, as a `Student` does.
Network = Callable[[Batch, Run], tuple[Tensor, list[Tensor]]]


def device_run(device: Device, clock: str | None, seed: int | Sequence[int]) -> Run:
    """Every layer draws a fresh table from the device's band for every batch."""
    sampling = device.sample(BITS, clock)
    return Run(partial(sampling.noisy_table, FRACTION_BITS, np.random.default_rng(seed)))


def open_student(folder: Path, dataset: Dataset) -> tuple[Student, Device, Corpus]:
    student, tokenizer, device = load_student(folder)
    processor, shape = best_processor(), student.shape
    targets = dataset.targets(shape.classes)
    corpus = Corpus(tokenizer, dataset.texts, targets, shape.max_length, processor)
    return student.to(processor), device, corpus


@dataclass(frozen=True)
class Measurement:
    logits: NDArray[Any]
    targets: NDArray[Any]
    #: The metrics, and each layer's input activity: what `ttfs energy` reads.
    record: dict[str, Any]


def measure(
    student: Student,
    corpus: Corpus,
    rows: Sequence[int],
    run: Run,
    progress: Progress | None = None,
    network: Network | None = None,
) -> Measurement:
    """Run the student, or a `network` that stands in for it. Padding counts towards no rate."""
    names = {module: name for name, module in student.named_modules()}
    counts: dict[str, Counter[str]] = {}

    def count(batch: Batch, layer: nn.Module, activity: Activity) -> None:
        name = names[layer]
        inputs = real_inputs(name, activity, batch)
        counts.setdefault(name, Counter()).update(
            inputs=inputs.levels.numel(),
            spikes=_spike_count(inputs),
            nonzero=int(inputs.levels.count_nonzero()),
            magnitude=int(inputs.levels.abs().sum()),
            own=_spike_count(own_spikes(name, activity, batch)),
        )

    def logits_of(batch: Batch) -> Tensor:
        return (network or student)(batch, Run(run.draw_table, partial(count, batch)))[0]

    logits, targets = corpus.predict(rows, logits_of, progress)
    tokens = int(corpus.lengths[rows].sum())
    record = {
        "version": REPORT_VERSION,
        **metrics(logits, targets),
        "rows": len(rows),
        "rows_cut": corpus.cut,
        "mean_length": tokens / len(rows),
        "spikes_per_token": sum(tally["own"] for tally in counts.values()) / tokens,
        "architecture": asdict(student.shape),
        "layers": {
            name: {
                "spike_rate": tally["spikes"] / tally["inputs"] / step_count(BITS),
                "density": tally["nonzero"] / tally["inputs"],
                "mean_magnitude": tally["magnitude"] / tally["inputs"],
            }
            for name, tally in counts.items()
        },
    }
    return Measurement(logits, targets, record)


def real_inputs(name: str, activity: Activity, batch: Batch) -> Spikes:
    """A layer's input spikes, without padding."""
    spikes = activity.spikes
    if name.endswith("scores"):
        return spikes._replace(levels=batch.join_heads(spikes.levels))
    if name.endswith("context"):
        return spikes._replace(levels=batch.pairs(spikes.levels))
    return spikes


def own_spikes(name: str, activity: Activity, batch: Batch) -> Spikes:
    """One tensor for each layer, such that every spiking tensor of a block is given once.

    The key and value layers share the query layer's inputs, so they give their outputs.
    """
    if activity.fired and name.endswith(("key", "value")):
        return activity.fired
    return real_inputs(name, activity, batch)


def _spike_count(spikes: Spikes) -> int:
    return int((spikes.levels != spikes.silent).count_nonzero())
