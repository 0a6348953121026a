"""Otters++ training: the spiking network forward, the quantised network backward."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import mse_loss

from blockspike.golden.ttfs.device import Device
from blockspike.models.ttfs.batches import Batch
from blockspike.models.ttfs.conversion import convert
from blockspike.models.ttfs.evaluation import device_run, measure, own_spikes
from blockspike.models.ttfs.job import BaseJob, Course
from blockspike.models.ttfs.layers import BITS, IDEAL, Activity, Spikes
from blockspike.models.ttfs.metrics import metrics
from blockspike.models.ttfs.settings import REPORT_FILE, Progress, Settings
from blockspike.models.ttfs.stages import load_stage
from blockspike.models.ttfs.student import DESCRIPTION_FILE, STUDENT_FILES, Student, save_student
from blockspike.models.ttfs.teacher import CONFIG_FILE, load_teacher
from blockspike.models.ttfs.tuning import TEACHER_CHECKPOINT, fit_labels
from blockspike.support.errors import InputError

STUDENT_CHECKPOINT = "checkpoint.safetensors"
#: Adam's peak rate, relative to the size of what it moves.
BASE_RATE = 2.5e-4
#: Weights of 1 or 2 bits start far from the teacher, and must move faster.
LOW_BIT_FACTOR = 4
#: A step that doubles upsets its layer, so steps stop learning while there is time to recover.
STEP_LEARNING_SHARE = 0.5


@dataclass(frozen=True, kw_only=True)
class Job(BaseJob):
    settings: Settings
    device: Device
    clock: str | None = None
    #: The weight of `spike_cost` in the loss.
    spike_penalty: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.device.sample(BITS, self.clock)  # refuses a clock before the slow part
        if not 0 <= self.spike_penalty < math.inf:
            raise InputError(f"--spike-penalty must be 0 or more, not {self.spike_penalty}")

    def identity(self) -> dict[str, Any]:
        own = {"device": self.device.record(), "clock": self.clock}
        return super().identity() | own | {"spike_penalty": self.spike_penalty}


def train(job: Job, progress: Progress) -> dict[str, Any]:
    """Train a student into `job.out`, or finish the run that was interrupted there."""
    source = Path(job.teacher)
    job.check_out(*STUDENT_FILES, REPORT_FILE)
    if (job.out / CONFIG_FILE).exists():
        raise InputError(
            f"{job.out} holds a model, which a student would spoil; choose another --out"
        )
    if (job.out / DESCRIPTION_FILE).exists() and not job.overwrite:
        raise InputError(
            f"{job.out} already holds a finished student; choose another --out, or replace it "
            "with --overwrite"
        )
    torch.manual_seed(job.settings.seed)
    if (source / DESCRIPTION_FILE).exists():
        course = Course(job, load_stage(source, job.labels), progress)
    else:
        course = Course(job, load_teacher(job.teacher, job.dataset, job.labels), progress)
    teacher = course.teacher
    if not teacher.trained:
        fit_labels(course)
    student = Student(teacher.architecture(job.settings)).to(course.processor)
    resumed_at = _distil(job, course, student)
    ours = measure(student, course.corpus, course.judged, IDEAL, progress)
    theirs, targets = course.corpus.predict(course.judged, lambda batch: teacher(batch)[0])
    report = {
        **course.facts(),
        "resumed_at": resumed_at,
        "teacher_tuned": not teacher.trained,
        "teacher": metrics(theirs, targets),
        "logit_error": float(np.sqrt(np.mean((ours.logits - theirs) ** 2))),
        **ours.record,
    }
    save_student(student, teacher.tokenizer, job.device, report, job.out)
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


def spike_cost(tensors: list[Spikes]) -> Tensor:
    """A smooth stand-in for the share of neurons that fire, where zero is the silent level.

    Its slope is steepest for the smallest levels, which are the cheapest to silence.
    """
    costs = [spikes.levels.abs().log1p().sum() for spikes in tensors if spikes.silent == 0]
    return torch.stack(costs).sum() / sum(spikes.levels.numel() for spikes in tensors)


def _distil(job: Job, course: Course, student: Student) -> int | None:
    """Convert and train the student. Gives the step at which a saved run was taken up."""
    optimizer = torch.optim.Adam(_parameter_groups(job, student), eps=1e-12, fused=True)
    checkpoint = course.checkpoint(STUDENT_CHECKPOINT, student, optimizer)
    resumed_at = checkpoint.step if checkpoint.restore() else None
    if resumed_at is None:
        convert(course.teacher, student, _calibration_batch(job, course), course.progress)
        checkpoint.save()
    course.teacher.make_quick()
    log_steps = [p for name, p in student.named_parameters() if name.endswith("log_step")]
    names = {module: name for name, module in student.named_modules()}

    def loss(step: int, batch: Batch) -> Tensor:
        for log_step in log_steps:
            log_step.requires_grad_(step < STEP_LEARNING_SHARE * course.steps)
        run = device_run(job.device, job.clock, [job.settings.seed, step])
        with torch.no_grad():
            wanted = course.teacher(batch)
        if not job.spike_penalty:
            return distillation_loss(student(batch, run), wanted)
        sent: list[Spikes] = []

        def collect(layer: nn.Module, activity: Activity) -> None:
            sent.append(own_spikes(names[layer], activity, batch))

        actual = student(batch, replace(run, observe=collect))
        return distillation_loss(actual, wanted) + job.spike_penalty * spike_cost(sent)

    course.optimise("Distilling", checkpoint, loss)
    return resumed_at


def _calibration_batch(job: Job, course: Course) -> Batch:
    settings, lengths = job.settings, course.corpus.lengths
    torch.manual_seed(settings.seed)
    # Rows are drawn in proportion to their length, as the tokens of a batch are.
    keys = np.random.default_rng(settings.seed).exponential(size=len(course.rows))
    rows = np.array(course.rows)[np.argsort(keys / lengths[course.rows])]
    wanted = np.searchsorted(lengths[rows].cumsum(), settings.calibration_tokens) + 1
    return course.corpus.batch(rows[:wanted].tolist())


def _parameter_groups(job: Job, student: Student) -> list[dict[str, Any]]:
    bits = student.shape.weight_bits
    sizes = {
        "latent": 16.0 if bits == 1 else max(8.0, 2.0 ** (bits - 1)),
        "log_step": 20.0,
        "pooler": 0.05,
        "classifier": 0.05,
    }
    groups: dict[float, list[Tensor]] = {}
    for name, parameter in student.named_parameters():
        if parameter.requires_grad:
            size = next((sizes[part] for part in name.split(".") if part in sizes), 0.5)
            groups.setdefault(size, []).append(parameter)
    rate = BASE_RATE * job.learning_rate * (LOW_BIT_FACTOR if bits <= 2 else 1)
    return [{"params": members, "lr": rate * size} for size, members in groups.items()]
