"""The settings of a training run, and the shape of a student. This module needs no PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass

from blockspike.golden.spec import Spec, option

REPORT_FILE = "training.json"
REPORT_VERSION = 1
DEFAULT_VARIATION = 0.02

#: Told what is being done, how much of it is done, and the total.
Progress = Callable[[str, int, int], None]


@dataclass(frozen=True, kw_only=True)
class Schedule(Spec):
    """What the tuning of a teacher and the training of a student share."""

    epochs: int = option(1, "Passes over the training file.", limits=(1, 1000))
    max_steps: int | None = option(None, "Stop after this many steps.", kind=int, limits=(0, 10**9))
    batch_tokens: int = option(512, "Tokens in a step's batch.", limits=(16, 1 << 16))
    max_length: int = option(128, "Cut longer rows to this many tokens.", limits=(8, 4096))
    held_out: int = option(
        500, "Rows set aside to judge the run, at most a tenth of the file.", limits=(0, 10**6)
    )
    seed: int = option(0, "Seed of the row order and the device noise.", limits=(0, 2**32 - 1))


@dataclass(frozen=True, kw_only=True)
class Settings(Schedule):
    weight_bits: int = option(4, "Bits of a weight; 1 is sign only.", limits=(1, 8))
    kv_bits: int = option(
        None,
        "Bits of a key or value. Default: 1 with 1-bit weights, else 4.",
        kind=int,
        choices=(1, 4),
    )
    dead_zone: int | None = option(
        None,
        "Make zero the silent level, and send no signed level of at most this magnitude. "
        "Default: the papers' coding, in which only the lowest level is silent.",
        kind=int,
        limits=(0, 6),
    )
    calibration_tokens: int = option(
        12288, "Tokens on which the teacher is converted.", limits=(64, 1 << 17)
    )

    def validate(self) -> None:
        if self.kv_bits is None:
            self.settle("kv_bits", 1 if self.weight_bits == 1 else 4)


@dataclass(frozen=True, kw_only=True)
class Architecture:
    vocabulary: int
    positions: int
    #: Zero for a model without segment embeddings.
    segments: int
    channels: int
    #: Spike lines beyond one for each channel, which carry copies of the largest channels.
    spare_lines: int
    hidden: int
    heads: int
    blocks: int
    epsilon: float
    pooling: str
    #: Class names in the order of the logits, or None for regression.
    classes: list[str] | None
    max_length: int
    weight_bits: int
    kv_bits: int
    #: None for the papers' coding.
    dead_zone: int | None = None
