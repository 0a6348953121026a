"""Rotary embedding: its settings in a config.json, and the table that the chip reads."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.support.errors import InputError

#: "dynamic" scales only past max_position_embeddings, which is refused.
KINDS = ("default", "dynamic", "linear", "llama3", "yarn")


@dataclass(frozen=True)
class Rotary:
    """The fields have the names that transformers gives them."""

    rope_type: str = "default"
    rope_theta: float = 10000.0
    factor: float = 1.0
    original_max_position_embeddings: float = 1.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    beta_fast: float = 32.0
    beta_slow: float = 1.0
    attention_factor: float = 1.0

    def table(self, positions: int, size: int) -> NDArray[np.float64]:
        """For each position, a cosine and a sine for each pair of a head's values."""
        plain = self.rope_theta ** (-np.arange(0, size, 2) / size)
        slowed = self._slowed_share(plain)
        angles = np.outer(np.arange(positions), plain * (1 - slowed + slowed / self.factor))
        pairs = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
        return self.attention_factor * pairs.reshape(positions, size)

    def _slowed_share(self, plain: NDArray[np.float64]) -> Any:
        """How far each frequency goes from its plain value to that divided by `factor`."""
        turns = self.original_max_position_embeddings / (2 * math.pi)
        if self.rope_type == "llama3":
            return np.interp(turns * plain, [self.low_freq_factor, self.high_freq_factor], [1, 0])
        if self.rope_type == "yarn":
            low, high = (
                len(plain) * math.log(turns / beta, self.rope_theta)
                for beta in (self.beta_fast, self.beta_slow)
            )
            low, high = max(math.floor(low), 0), min(math.ceil(high), 2 * len(plain) - 1)
            return np.clip((np.arange(len(plain)) - low) / (high - low or 0.001), 0, 1)
        return float(self.rope_type == "linear")


def read_rotary(config: Mapping[str, Any], positions: int) -> Rotary:
    nested = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if not isinstance(nested, dict):
        raise InputError(f"the model's rotary settings must be a JSON object, not {nested!r}")
    merged = {key: config.get(key) for key in ("rope_theta", "partial_rotary_factor")} | nested
    given: dict[str, Any] = {key: value for key, value in merged.items() if value is not None}
    kind = given.pop("rope_type", given.pop("type", "default"))
    if kind not in KINDS:
        raise InputError(f"the chip takes rope_type {', '.join(KINDS)}, not {kind!r}")
    for key, usual in (("partial_rotary_factor", 1), ("truncate", True)):
        if given.pop(key, usual) != usual:
            raise InputError(f"the chip cannot run a rotary embedding whose {key} is not {usual}")
    given.pop("finetuned", None)  # a remark in some files
    for key, value in given.items():
        if key not in {field.name for field in fields(Rotary)}:
            raise InputError(f"the chip cannot run a rotary embedding that has {key}")
        if not isinstance(value, int | float) or not int(key == "rope_theta") < value < 1e30:
            raise InputError(f"the rotary embedding's {key} cannot be {value!r}")
    original = given.setdefault("original_max_position_embeddings", positions)
    if kind == "yarn":
        factor = given.setdefault("factor", positions / original)
        given.setdefault("attention_factor", 1 + 0.1 * math.log(max(factor, 1)))
    else:
        given.pop("attention_factor", None)
    return Rotary(kind, **given)
