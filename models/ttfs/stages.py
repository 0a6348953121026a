"""A finished student as the teacher of one with fewer bits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor, nn

from blockspike.models.ttfs.batches import Batch
from blockspike.models.ttfs.layers import IDEAL, Block, Encoder, Projection
from blockspike.models.ttfs.settings import Architecture, Settings
from blockspike.models.ttfs.student import STUDENT_FILES, load_student
from blockspike.models.ttfs.teacher import Teacher, TeacherBlock
from blockspike.support.cache import digest
from blockspike.support.errors import InputError


@dataclass(frozen=True)
class Stage(Teacher):
    """Conversion starts from its weights, as floats; distillation follows its spiking outputs."""

    def blocks(self) -> list[TeacherBlock]:
        return [_float_block(block) for block in self.model.blocks]

    def float_parts(self) -> dict[str, nn.Module]:
        return {name: part for name, part in self.model.named_children() if name != "blocks"}

    def architecture(self, settings: Settings) -> Architecture:
        return replace(
            self.model.shape,
            max_length=self.longest_row(settings.max_length),
            weight_bits=settings.weight_bits,
            kv_bits=settings.kv_bits,
            dead_zone=settings.dead_zone,
        )

    def longest_row(self, wanted: int) -> int:
        return min(wanted, self.model.shape.positions)

    def make_quick(self) -> None:
        """Its products are integers already."""

    def __call__(self, batch: Batch) -> tuple[Tensor, list[Tensor]]:
        return self.model(batch, IDEAL)


def load_stage(folder: Path, labels: Sequence[str] | None) -> Stage:
    student, tokenizer, _ = load_student(folder)
    if labels and list(labels) != student.shape.classes:
        raise InputError(f"{folder} has its own names for the classes; leave out --labels")
    if student.shape.kv_bits == 1:
        raise InputError(
            f"{folder} has 1-bit keys and values, so it cannot teach; give a student that was "
            "trained with --kv-bits 4, or its own teacher"
        )
    files = ((folder / name).read_bytes() for name in STUDENT_FILES)
    return Stage(student, tokenizer, student.shape.classes, True, digest(*files))


@torch.no_grad()
def _float_block(block: Block) -> TeacherBlock:
    """The block with its rounding taken away."""
    size = len(block.query.bias) // block.heads
    # A float block divides its scores by the root of the head size, whatever the head.
    sharpness = block.log_sharpness.exp().flatten().repeat_interleave(size) * size**0.5
    query = _linear(block.query, block.attention_encoder)
    query.weight.mul_(sharpness[:, None])
    query.bias.mul_(sharpness)
    return TeacherBlock(
        query,
        _linear(block.key, block.attention_encoder),
        _linear(block.value, block.attention_encoder),
        _linear(block.output),
        block.attention_norm,
        _linear(block.expand, block.feed_forward_encoder),
        torch.relu,
        _linear(block.contract),
        block.output_norm,
    )


def _linear(layer: Projection, encoder: Encoder | None = None) -> nn.Linear:
    weight, bias = layer.latent * layer.log_scale.exp()[:, None], layer.bias.clone()
    if encoder:
        channels = len(encoder.shift)
        weight = weight[:, :channels].index_add(1, encoder.sources, weight[:, channels:])
        weight = weight * encoder.log_gain.exp()
        bias -= weight @ encoder.shift
    linear = nn.Linear(weight.shape[1], len(weight), device="meta")
    linear.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return linear
