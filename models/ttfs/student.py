"""The spiking classifier and its folder. Embeddings and the head stay in floating point."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from blockspike.golden.ttfs.device import Device
from blockspike.models.ttfs.arithmetic import weight_codes
from blockspike.models.ttfs.batches import Batch
from blockspike.models.ttfs.layers import Block, Run
from blockspike.models.ttfs.settings import REPORT_FILE, Architecture
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_path, write_json, write_text

#: Version 1 has no `dead_zone`.
FILE_VERSION = 2
DESCRIPTION_FILE = "student.json"
TOKENIZER_FILE = "tokenizer.json"
WEIGHTS_FILE = "student.safetensors"
STUDENT_FILES = (DESCRIPTION_FILE, TOKENIZER_FILE, WEIGHTS_FILE)


class Student(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape = shape
        channels = shape.channels

        def embedding(rows: int) -> nn.Embedding:
            return nn.Embedding.from_pretrained(torch.zeros(rows, channels))

        self.words = embedding(shape.vocabulary)
        self.positions = embedding(shape.positions)
        self.segments = embedding(shape.segments)
        self.embedding_norm = nn.LayerNorm(channels, shape.epsilon)
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.blocks))
        self.pooler = nn.Linear(channels, channels)
        self.classifier = nn.Linear(channels, len(shape.classes) if shape.classes else 1)

    def embed(self, batch: Batch) -> Tensor:
        state = self.words(batch.tokens) + self.positions.weight[: batch.tokens.shape[1]]
        if self.shape.segments:
            state = state + self.segments(batch.segments)
        return self.embedding_norm(state[batch.mask])

    def forward(self, batch: Batch, run: Run) -> tuple[Tensor, list[Tensor]]:
        """The logits, and every block's output."""
        states = [self.embed(batch)]
        for block in self.blocks:
            states.append(block(states[-1], batch, run))
        return self.classify(states[-1], batch), states[1:]

    def classify(self, state: Tensor, batch: Batch) -> Tensor:
        pooled = self.pooler(batch.first_tokens(state))
        pooled = pooled.tanh() if self.shape.pooling == "tanh" else pooled.relu()
        return self.classifier(pooled)


def save_student(
    student: Student, tokenizer: Tokenizer, device: Device, report: dict[str, Any], folder: Path
) -> None:
    """Write the weights as integers, and last the description, which marks the folder as whole."""
    tensors = {
        name: weight_codes(tensor, student.shape.weight_bits) if name.endswith("latent") else tensor
        for name, tensor in student.state_dict().items()
    }
    (folder / DESCRIPTION_FILE).unlink(missing_ok=True)
    with atomic_path(folder / WEIGHTS_FILE) as scratch:
        save_file(tensors, scratch)
    write_text(folder / TOKENIZER_FILE, tokenizer.to_str())
    write_json(folder / REPORT_FILE, report)
    description = {
        "version": FILE_VERSION,
        "architecture": asdict(student.shape),
        "device": device.record(),
    }
    write_json(folder / DESCRIPTION_FILE, description)


def load_student(folder: Path) -> tuple[Student, Tokenizer, Device]:
    """The student, its tokenizer, and the device that it was trained for."""
    if not (folder / DESCRIPTION_FILE).is_file():
        raise InputError(
            f"{folder} holds no finished student; give the --out folder of `blockspike ttfs "
            "train`, and if that run was interrupted, repeat its command to finish it"
        )
    try:
        description = json.loads((folder / DESCRIPTION_FILE).read_bytes())
        if description["version"] not in (1, FILE_VERSION):
            raise InputError(f"it has version {description['version']}, not 1 or {FILE_VERSION}")
        student = Student(Architecture(**description["architecture"]))
        student.load_state_dict(load_file(folder / WEIGHTS_FILE))
        tokenizer = Tokenizer.from_buffer((folder / TOKENIZER_FILE).read_bytes())
        return student, tokenizer, Device.from_record(description["device"])
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise InputError(f"cannot load the student in {folder} ({error}); train it again") from None
