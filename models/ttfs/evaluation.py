"""A student's task metrics and spike counts, under the ideal device or a noisy one."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata
from torch import Tensor, nn

from blockspike.golden.ttfs.device import Device, step_count
from blockspike.models.ttfs.arithmetic import best_processor
from blockspike.models.ttfs.batches import Batch, Corpus
from blockspike.models.ttfs.dataset import Dataset
from blockspike.models.ttfs.layers import BITS, FRACTION_BITS, Activity, Run
from blockspike.models.ttfs.settings import REPORT_VERSION, Progress
from blockspike.models.ttfs.student import Student, load_student

EVALUATION_TOKENS = 512


def metrics(logits: NDArray[Any], targets: NDArray[Any]) -> dict[str, float | None]:
    """GLUE's metrics. One that the task or these rows leave undefined is None."""
    if logits.shape[1] == 1:
        scores = logits[:, 0]
        return {
            "accuracy": None,
            "pearson": _correlation(scores, targets),
            "spearman": _correlation(rankdata(scores), rankdata(targets)),
        }
    predicted = logits.argmax(1)
    found: dict[str, float | None] = {"accuracy": float(np.mean(predicted == targets))}
    if logits.shape[1] == 2:
        positives = predicted.sum() + targets.sum()
        found["f1"] = float(2 * (predicted * targets).sum() / positives) if positives else None
        found["matthews"] = _correlation(predicted, targets)
    return found


def _correlation(first: NDArray[Any], second: NDArray[Any]) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None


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


@torch.no_grad()
def measure(
    student: Student, corpus: Corpus, rows: Sequence[int], run: Run, progress: Progress
) -> Measurement:
    """Run the student on these rows. Padding counts towards no rate."""
    names = {module: name for name, module in student.named_modules()}
    counts: dict[str, Counter[str]] = {}

    def count(batch: Batch, layer: nn.Module, activity: Activity) -> None:
        name, spikes = names[layer], activity.spikes
        levels = _real_tokens(spikes.levels, batch, name)
        counts.setdefault(name, Counter()).update(
            inputs=levels.numel(),
            spikes=int((levels != spikes.silent).count_nonzero()),
            nonzero=int(levels.count_nonzero()),
            magnitude=int(levels.abs().sum()),
        )

    groups, outputs = corpus.groups(rows, EVALUATION_TOKENS), []
    for done, batch in enumerate(map(corpus.batch, groups), 1):
        outputs.append(student(batch, Run(run.draw_table, partial(count, batch)))[0])
        progress("Evaluating", done, len(groups))
    order = [row for group in groups for row in group]
    logits, targets = torch.cat(outputs).cpu().numpy(), corpus.targets[order]
    record = {
        "version": REPORT_VERSION,
        **metrics(logits, targets),
        "rows": len(rows),
        "rows_cut": corpus.cut,
        "mean_length": float(corpus.lengths[order].mean()),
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


def _real_tokens(levels: Tensor, batch: Batch, name: str) -> Tensor:
    if name.endswith("scores"):
        return batch.join_heads(levels)
    if name.endswith("context"):
        return batch.pairs(levels)
    return levels
