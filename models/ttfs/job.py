"""What the tuning of a teacher and the training of a student share: rows, steps, checkpoints."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from blockspike.models.ttfs.arithmetic import best_processor
from blockspike.models.ttfs.batches import Batch, Corpus
from blockspike.models.ttfs.checkpoint import Checkpoint
from blockspike.models.ttfs.dataset import Dataset
from blockspike.models.ttfs.settings import Progress, Schedule
from blockspike.models.ttfs.teacher import Teacher
from blockspike.support.cache import digest
from blockspike.support.errors import InputError
from blockspike.support.files import check_outputs

FALLBACK_ROWS = 100


@dataclass(frozen=True, kw_only=True)
class BaseJob:
    teacher: str
    dataset: Dataset
    labels: Sequence[str] | None = None
    settings: Schedule
    #: A factor on every learning rate.
    learning_rate: float = 1.0
    checkpoint_seconds: float = 60.0
    out: Path
    #: Whether a finished result in `out`, or another run's checkpoint, may be replaced.
    overwrite: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.learning_rate <= 1000:
            raise InputError(f"--learning-rate is a factor up to 1000, not {self.learning_rate}")

    def check_out(self, *names: str) -> None:
        """Refuse to write these files of `out` over the teacher's or the rows."""
        if self.out.resolve() == Path(self.teacher).resolve():
            raise InputError(f"--out {self.out} is the teacher's folder; choose another")
        inputs = {"--teacher": Path(self.teacher), "--train": self.dataset.path}
        check_outputs({"--out": [self.out / name for name in names]}, inputs)

    def identity(self) -> dict[str, Any]:
        """What a resumed run must share with the run that it continues."""
        return {
            "teacher": self.teacher,
            "data": digest(repr(self.dataset.texts), repr(self.dataset.labels)),
            "labels": self.labels,
            "learning_rate": self.learning_rate,
            **self.settings.parameters(),
        }


class Course:
    """A job's rows, split and tokenised, and the steps that are taken over them."""

    def __init__(self, job: BaseJob, teacher: Teacher, progress: Progress) -> None:
        self.job, self.teacher, self.progress, settings = job, teacher, progress, job.settings
        self.processor = best_processor()
        teacher.model.to(self.processor)
        targets = job.dataset.targets(teacher.classes)
        length = teacher.longest_row(settings.max_length)
        self.corpus = Corpus(teacher.tokenizer, job.dataset.texts, targets, length, self.processor)
        # The same rows are set aside whatever the seed, so that runs can be compared on them.
        order = np.random.default_rng(0).permutation(len(targets)).tolist()
        aside = min(settings.held_out, len(order) // 10)
        self.held_out, self.rows = order[:aside], order[aside:]
        #: The rows set aside, or failing those a few training rows.
        self.judged = self.held_out or self.rows[:FALLBACK_ROWS]
        self.steps = settings.epochs * len(self.corpus.groups(self.rows, settings.batch_tokens))
        if settings.max_steps is not None:
            self.steps = min(self.steps, settings.max_steps)

    def identity(self) -> dict[str, Any]:
        return self.job.identity() | {"teacher_files": self.teacher.digest}

    def checkpoint(self, name: str, model: nn.Module, optimizer: torch.optim.Adam) -> Checkpoint:
        job = self.job
        return Checkpoint(job.out / name, model, optimizer, self.identity(), job.overwrite)

    def optimise(
        self,
        title: str,
        checkpoint: Checkpoint,
        loss: Callable[[int, Batch], Tensor],
        largest_gradient: float | None = None,
    ) -> None:
        settings, seconds = self.job.settings, self.job.checkpoint_seconds
        batches = self.corpus.shuffled(
            self.rows, settings.batch_tokens, settings.seed, checkpoint.step
        )
        for done in checkpoint.optimise(
            self.steps, lambda step: loss(step, next(batches)), seconds, largest_gradient
        ):
            self.progress(title, done, self.steps)

    def facts(self) -> dict[str, Any]:
        return {
            "steps": self.steps,
            "settings": self.identity(),
            "held_out": bool(self.held_out),
            "rows": len(self.judged),
            "rows_cut": self.corpus.cut,
            "rows_left_out": self.job.dataset.left_out,
        }
