"""A language model's sizes and structure, read from its config.json."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blockspike.runtime.decoder.rotary import Rotary, read_rotary
from blockspike.support.errors import InputError

FAMILIES = ("llama", "mistral", "qwen2", "qwen3", "gpt2")
#: The unit's GELU stands for the tanh form too: they differ by an eighth of its own error bound.
_FUNCTIONS = {"swish": "silu", "gelu_new": "gelu", "gelu_pytorch_tanh": "gelu"}
_GPT2_KEYS = {
    "hidden_size": "n_embd",
    "intermediate_size": "n_inner",
    "num_attention_heads": "n_head",
    "num_hidden_layers": "n_layer",
    "max_position_embeddings": "n_positions",
    "hidden_act": "activation_function",
    "rms_norm_eps": "layer_norm_epsilon",
}
#: What transformers assumes where a family's config.json is silent.
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {"num_key_value_heads": 8, "sliding_window": 4096},
    "qwen2": {"num_key_value_heads": 32, "sliding_window": 4096},
    "qwen3": {"num_key_value_heads": 32, "sliding_window": 4096, "head_dim": 128},
    "gpt2": {"hidden_act": "gelu", "rms_norm_eps": 1e-5, "tie_word_embeddings": True},
}


@dataclass(frozen=True, kw_only=True)
class ModelShape:
    """A decoder whose layers are attention and then a feed-forward part, each after a norm."""

    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    layers: int
    #: With 0, there is no output head.
    vocabulary: int
    family: str = "llama"
    #: The most tokens in a sequence, and the setting that says so.
    positions: int | None = None
    positions_key: str = ""
    function: str = "silu"
    epsilon: float = 1e-6
    #: The matrices that have a bias.
    biased: tuple[str, ...] = ()
    #: Without, a learned row for each position is added to the embeddings.
    rotary: Rotary | None = field(default_factory=Rotary)
    tied: bool = False

    def __post_init__(self) -> None:
        sizes = ("hidden", "intermediate", "heads", "kv_heads", "head_size", "layers")
        if small := [name for name in sizes if getattr(self, name) < 1]:
            raise InputError(f"a model's {small[0]} must be at least 1")
        if self.heads % self.kv_heads:
            raise InputError(f"{self.heads} heads cannot share {self.kv_heads} key heads equally")
        if self.rotary and self.head_size % 2:
            raise InputError(f"rotary embedding needs heads of even size, not {self.head_size}")

    @property
    def has_layer_norm(self) -> bool:
        """Whether norms subtract the mean and add a bias."""
        return self.family == "gpt2"

    @property
    def is_gated(self) -> bool:
        return self.family != "gpt2"

    @property
    def has_head_norms(self) -> bool:
        """Whether each head's queries and keys are normalised."""
        return self.family == "qwen3"

    @property
    def sharing(self) -> int:
        """Query heads for each head of keys and values."""
        return self.heads // self.kv_heads

    @property
    def matrices(self) -> dict[str, tuple[int, int]]:
        """Each of a layer's, as outputs and inputs."""
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        widening = ("gate", "up") if self.is_gated else ("up",)
        return {
            "q": (queries, self.hidden),
            "k": (keys, self.hidden),
            "v": (keys, self.hidden),
            "o": (self.hidden, queries),
            **dict.fromkeys(widening, (self.intermediate, self.hidden)),
            "down": (self.hidden, self.intermediate),
        }

    def macs(self, tokens: int, past: int = 0) -> int:
        """The useful ones: nothing masked, and the output head for the last token only."""
        seen = tokens * past + tokens * (tokens + 1) // 2
        layer = tokens * sum(map(math.prod, self.matrices.values()))
        layer += 2 * seen * self.heads * self.head_size
        return self.layers * layer + self.vocabulary * self.hidden

    def check_length(self, tokens: int) -> None:
        if self.positions and tokens > self.positions:
            raise InputError(
                f"{tokens} tokens are more than the model's {self.positions_key} of "
                f"{self.positions}; use fewer"
            )


def read_config(path: Path) -> dict[str, Any]:
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read {path} as JSON: {error}") from None
    if not isinstance(config, dict):
        raise InputError(f"{path} holds no JSON object; give a model's config.json")
    return config


def shape_of(config: Mapping[str, Any]) -> ModelShape:
    """Refuses, by the setting's name, what the chip would not compute as the model does."""
    family = config.get("model_type")
    if family not in FAMILIES:
        raise InputError(f"the chip runs {', '.join(FAMILIES)} models, not model_type {family!r}")
    given = _DEFAULTS[family] | dict(config)
    if family == "gpt2":
        given |= {ours: config[theirs] for ours, theirs in _GPT2_KEYS.items() if theirs in config}
        _require(given, scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False)
    _require(given, add_cross_attention=False, quantization_config=None, is_causal=True)

    def size(key: str, default: int | None = None) -> int:
        value = default if given.get(key) is None else given[key]
        if type(value) is not int or value < 1:
            name = _GPT2_KEYS.get(key, key) if family == "gpt2" else key
            raise InputError(f"the model's {name} must be a positive integer, not {value!r}")
        return value

    hidden, heads = size("hidden_size"), size("num_attention_heads")
    limits = {"max_position_embeddings": size("max_position_embeddings", 32768)}
    if given.get("sliding_window") and (family == "mistral" or given.get("use_sliding_window")):
        limits["sliding_window"] = size("sliding_window")  # up to there, it hides nothing
    epsilon, function = given.get("rms_norm_eps", 1e-6), str(given.get("hidden_act", "silu"))
    if not isinstance(epsilon, int | float) or not 0 <= epsilon < 1:
        raise InputError(f"the norms' epsilon must be a number from 0 to 1, not {epsilon!r}")
    return ModelShape(
        hidden=hidden,
        intermediate=size("intermediate_size", 4 * hidden if family == "gpt2" else None),
        heads=heads,
        kv_heads=size("num_key_value_heads", heads),
        head_size=size("head_dim", hidden // heads),
        layers=size("num_hidden_layers"),
        vocabulary=size("vocab_size"),
        family=family,
        positions=min(limits.values()),
        positions_key=min(limits, key=limits.__getitem__),
        function=_FUNCTIONS.get(function, function),
        epsilon=epsilon,
        biased=_biased(family, given),
        rotary=None if family == "gpt2" else read_rotary(given, limits["max_position_embeddings"]),
        tied=bool(given.get("tie_word_embeddings")),
    )


def _require(config: Mapping[str, Any], **settings: object) -> None:
    for key, value in settings.items():
        if config.get(key, value) != value:
            raise InputError(f"the chip cannot run a model whose {key} is {config[key]!r}")


def _biased(family: str, config: Mapping[str, Any]) -> tuple[str, ...]:
    if family == "gpt2":
        return ("q", "k", "v", "o", "up", "down")
    if family == "qwen2":
        return ("q", "k", "v")
    attention = bool(family != "mistral" and config.get("attention_bias"))
    feed_forward = bool(family == "llama" and config.get("mlp_bias"))
    return ("q", "k", "v", "o") * attention + ("gate", "up", "down") * feed_forward
