"""Otters++ training: the spiking network forward, the quantised network backward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from blockspike.golden.ttfs.device import Device
from blockspike.models.ttfs.arithmetic import best_processor, gradient_type
from blockspike.models.ttfs.batches import Batch, Corpus
from blockspike.models.ttfs.checkpoint import Checkpoint
from blockspike.models.ttfs.conversion import convert
from blockspike.models.ttfs.dataset import Dataset
from blockspike.models.ttfs.evaluation import EVALUATION_TOKENS, device_run, measure, metrics
from blockspike.models.ttfs.layers import BITS, IDEAL
from blockspike.models.ttfs.settings import REPORT_FILE, Progress, Settings
from blockspike.models.ttfs.student import Student, save_student
from blockspike.models.ttfs.teacher import Teacher, load_teacher
from blockspike.support.files import digest, write_json

STUDENT_CHECKPOINT = "checkpoint.safetensors"
TEACHER_CHECKPOINT = "teacher-checkpoint.safetensors"
FALLBACK_ROWS = 100
#: Adam's peak rate, relative to the size of what it moves.
BASE_RATE = 2.5e-4
#: Weights of 1 or 2 bits start far from the teacher, and must move faster.
LOW_BIT_FACTOR = 4
#: A step that doubles upsets its layer, so steps stop learning while there is time to recover.
STEP_LEARNING_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Job:
    teacher: str
    dataset: Dataset
    labels: Sequence[str] | None = None
    device: Device
    clock: str | None = None
    settings: Settings
    #: A factor on every learning rate.
    learning_rate: float = 1.0
    checkpoint_seconds: float = 60.0
    out: Path

    def identity(self) -> dict[str, Any]:
        """What a resumed run must share with the run that it continues."""
        return {
            "teacher": self.teacher,
            "data": digest(repr(self.dataset.texts), repr(self.dataset.labels)),
            "labels": self.labels,
            "device": self.device.record(),
            "clock": self.clock,
            "learning_rate": self.learning_rate,
            **self.settings.parameters(),
        }


def train(job: Job, progress: Progress) -> dict[str, Any]:
    """Train a student into `job.out`, or finish the run that was interrupted there."""
    trainer = _Trainer(job, progress)
    job.out.mkdir(parents=True, exist_ok=True)
    if not trainer.teacher.trained:
        trainer.tune_teacher()
    resumed_at = trainer.distil()
    report = {
        "steps": trainer.steps,
        "resumed_at": resumed_at,
        "teacher_tuned": not trainer.teacher.trained,
        "settings": job.identity(),
        **trainer.judge(),
    }
    write_json(job.out / REPORT_FILE, report)
    save_student(trainer.student, trainer.teacher.tokenizer, job.device, job.out)
    for name in (STUDENT_CHECKPOINT, TEACHER_CHECKPOINT):
        (job.out / name).unlink(missing_ok=True)
    return report


def distillation_loss(
    student: tuple[Tensor, list[Tensor]], teacher: tuple[Tensor, list[Tensor]]
) -> Tensor:
    """The logits' squared error plus each block's, all relative to the teacher's own power."""
    pairs = zip([student[0], *student[1]], [teacher[0], *teacher[1]], strict=True)
    errors = [mse_loss(ours, theirs) / (theirs.square().mean() + 1e-6) for ours, theirs in pairs]
    return torch.stack(errors).sum()


class _Trainer:
    def __init__(self, job: Job, progress: Progress) -> None:
        self.job, self.progress, settings = job, progress, job.settings
        job.device.sample(BITS, job.clock)  # refuses a clock before the slow part
        self.processor = best_processor()
        torch.manual_seed(settings.seed)
        self.teacher: Teacher = load_teacher(job.teacher, job.dataset, job.labels)
        self.teacher.model.to(self.processor)
        shape = self.teacher.architecture(
            settings.max_length, settings.weight_bits, settings.kv_bits
        )
        self.student = Student(shape).to(self.processor)
        targets = job.dataset.targets(shape.classes)
        self.corpus = Corpus(
            self.teacher.tokenizer, job.dataset.texts, targets, shape.max_length, self.processor
        )
        # The same rows are set aside whatever the seed, so that runs can be compared on them.
        order = np.random.default_rng(0).permutation(len(targets)).tolist()
        aside = min(settings.held_out, len(order) // 10)
        self.held_out, self.rows = order[:aside], order[aside:]
        self.steps = settings.epochs * len(self.corpus.groups(self.rows, settings.batch_tokens))
        if settings.max_steps is not None:
            self.steps = min(self.steps, settings.max_steps)

    def tune_teacher(self) -> None:
        """Fit a plain encoder to the labels, for as many steps as the student will get."""
        model = self.teacher.model.train()
        # Wider models want lower rates: 3e-4 at 128 channels, 5e-5 at 768.
        rate = 0.04 / self.student.shape.channels * self.job.learning_rate
        optimizer = torch.optim.Adam(model.parameters(), rate, fused=True)
        checkpoint = self._checkpoint(TEACHER_CHECKPOINT, model, optimizer)
        checkpoint.restore()

        def loss(step: int, batch: Batch) -> Tensor:
            torch.manual_seed(self.job.settings.seed + step)
            logits, _ = self.teacher(batch)
            if self.teacher.classes:
                return cross_entropy(logits, batch.targets.long())
            return mse_loss(logits[:, 0], batch.targets)

        self._optimise("Tuning the teacher", checkpoint, loss)
        checkpoint.save()
        model.eval()

    def distil(self) -> int | None:
        """Convert and train the student. Gives the step at which a saved run was taken up."""
        optimizer = torch.optim.Adam(self._parameter_groups(), eps=1e-12, fused=True)
        checkpoint = self._checkpoint(STUDENT_CHECKPOINT, self.student, optimizer)
        resumed_at = checkpoint.step if checkpoint.restore() else None
        if resumed_at is None:
            self._convert()
            checkpoint.save()
        self.teacher.model.to(gradient_type(self.processor))
        log_steps = [p for name, p in self.student.named_parameters() if name.endswith("log_step")]

        def loss(step: int, batch: Batch) -> Tensor:
            for log_step in log_steps:
                log_step.requires_grad_(step < STEP_LEARNING_SHARE * self.steps)
            run = device_run(self.job.device, self.job.clock, [self.job.settings.seed, step])
            with torch.no_grad():
                wanted = self.teacher(batch)
            return distillation_loss(self.student(batch, run), wanted)

        self._optimise("Distilling", checkpoint, loss)
        return resumed_at

    @torch.no_grad()
    def judge(self) -> dict[str, Any]:
        """Both networks on the rows set aside, or failing those on a few training rows."""
        rows = self.held_out or self.rows[:FALLBACK_ROWS]
        ours = measure(self.student, self.corpus, rows, IDEAL, self.progress)
        batches = map(self.corpus.batch, self.corpus.groups(rows, EVALUATION_TOKENS))
        theirs = torch.cat([self.teacher(batch)[0] for batch in batches]).cpu().numpy()
        return {
            "held_out": bool(self.held_out),
            "teacher": metrics(theirs, ours.targets),
            "logit_error": float(np.sqrt(np.mean((ours.logits - theirs) ** 2))),
            **ours.record,
        }

    def _convert(self) -> None:
        settings, lengths = self.job.settings, self.corpus.lengths
        torch.manual_seed(settings.seed)
        # Rows are drawn in proportion to their length, as the tokens of a batch are.
        keys = np.random.default_rng(settings.seed).exponential(size=len(self.rows))
        rows = np.array(self.rows)[np.argsort(keys / lengths[self.rows])]
        wanted = np.searchsorted(lengths[rows].cumsum(), settings.calibration_tokens) + 1
        batch = self.corpus.batch(rows[:wanted].tolist())
        convert(self.teacher, self.student, batch, self.progress)

    def _parameter_groups(self) -> list[dict[str, Any]]:
        shape = self.student.shape
        sizes = {
            "latent": 16.0 if shape.weight_bits == 1 else max(8.0, 2.0 ** (shape.weight_bits - 1)),
            "log_step": 20.0,
            "pooler": 0.05,
            "classifier": 0.05,
        }
        groups: dict[float, list[Tensor]] = {}
        for name, parameter in self.student.named_parameters():
            if parameter.requires_grad:
                size = next((sizes[part] for part in name.split(".") if part in sizes), 0.5)
                groups.setdefault(size, []).append(parameter)
        rate = (
            BASE_RATE * self.job.learning_rate * (LOW_BIT_FACTOR if shape.weight_bits <= 2 else 1)
        )
        return [{"params": members, "lr": rate * size} for size, members in groups.items()]

    def _checkpoint(self, name: str, model: torch.nn.Module, optimizer: Any) -> Checkpoint:
        return Checkpoint(self.job.out / name, model, optimizer, self.job.identity())

    def _optimise(
        self, title: str, checkpoint: Checkpoint, loss: Callable[[int, Batch], Tensor]
    ) -> None:
        settings = self.job.settings
        batches = self.corpus.shuffled(
            self.rows, settings.batch_tokens, settings.seed, checkpoint.step
        )
        for done in checkpoint.optimise(
            self.steps, lambda step: loss(step, next(batches)), self.job.checkpoint_seconds
        ):
            self.progress(title, done, self.steps)
