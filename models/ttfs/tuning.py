"""Fits a float encoder to a task's labels, so that it can teach."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from blockspike.models.loading import load_tokenizer
from blockspike.models.ttfs.arithmetic import gradient_type
from blockspike.models.ttfs.batches import Batch
from blockspike.models.ttfs.job import BaseJob, Course
from blockspike.models.ttfs.metrics import metrics
from blockspike.models.ttfs.settings import Progress
from blockspike.models.ttfs.student import DESCRIPTION_FILE, TOKENIZER_FILE
from blockspike.models.ttfs.teacher import CONFIG_FILE, load_teacher
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_folder

TEACHER_CHECKPOINT = "teacher-checkpoint.safetensors"
#: Adam's peak rate times the model's width: wider models want lower rates.
WIDTH_RATE = 0.04
LARGEST_GRADIENT = 1.0


def tune(job: BaseJob, progress: Progress) -> dict[str, Any]:
    """Tune `job.teacher`, under a new head, into `job.out`, or finish an interrupted run there."""
    job.check_out(CONFIG_FILE, TOKENIZER_FILE, "model.safetensors")
    if (job.out / DESCRIPTION_FILE).exists():
        raise InputError(f"{job.out} holds a student; choose another --out")
    if (job.out / CONFIG_FILE).exists() and not job.overwrite:
        raise InputError(f"{job.out} already holds a model; choose another --out, or --overwrite")
    torch.manual_seed(job.settings.seed)
    teacher = load_teacher(job.teacher, job.dataset, job.labels, keep_head=False)
    course = Course(job, teacher, progress)
    resumed_at = fit_labels(course)
    if teacher.classes:
        teacher.model.config.id2label = dict(enumerate(teacher.classes))
        teacher.model.config.label2id = {name: k for k, name in enumerate(teacher.classes)}
    with atomic_folder(job.out) as folder:
        teacher.model.save_pretrained(folder)
        load_tokenizer(job.teacher).save_pretrained(folder)
    (job.out / TEACHER_CHECKPOINT).unlink()
    scores = metrics(*course.corpus.predict(course.judged, lambda batch: teacher(batch)[0]))
    return {**course.facts(), "resumed_at": resumed_at, **scores}


def fit_labels(course: Course) -> int | None:
    """Train the course's teacher, but for its word embeddings, and with no dropout.

    Gives the step at which a saved run was taken up.
    """
    teacher, kind = course.teacher, gradient_type(course.processor)
    teacher.model.get_input_embeddings().requires_grad_(False)
    rate = WIDTH_RATE / teacher.model.config.hidden_size * course.job.learning_rate
    optimizer = torch.optim.Adam(teacher.model.parameters(), rate, fused=True)
    checkpoint = course.checkpoint(TEACHER_CHECKPOINT, teacher.model, optimizer)
    resumed_at = checkpoint.step if checkpoint.restore() else None

    def loss(_step: int, batch: Batch) -> Tensor:
        with torch.autocast(course.processor.type, torch.bfloat16, kind == torch.bfloat16):
            logits, _ = teacher(batch)
        if teacher.classes:
            return cross_entropy(logits, batch.targets.long())
        return mse_loss(logits[:, 0], batch.targets)

    course.optimise("Tuning the teacher", checkpoint, loss, LARGEST_GRADIENT)
    checkpoint.save()
    return resumed_at
