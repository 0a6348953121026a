"""Reads a Hugging Face model's tensors for the chip, a few rows at a time."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.tensor import BlockTensor, real_array
from blockspike.models.chip_shapes import model_shape
from blockspike.models.loading import model_folder, require_extra
from blockspike.models.settings import Emulation
from blockspike.runtime.decoder.image import rows_of
from blockspike.runtime.decoder.shape import read_config
from blockspike.support.errors import InputError

_VALUES_AT_ONCE = 1 << 20
#: Each family's modules, less the prefix that a model with a head gives them.
_LLAMA = {
    "embeddings": "embed_tokens",
    "final": "norm",
    "attention": "layers.{}.input_layernorm",
    "feed_forward": "layers.{}.post_attention_layernorm",
    **{name: f"layers.{{}}.self_attn.{name}_proj" for name in ("q", "k", "v", "o")},
    **{f"{name}_gain": f"layers.{{}}.self_attn.{name}_norm" for name in ("q", "k")},
    **{name: f"layers.{{}}.mlp.{name}_proj" for name in ("gate", "up", "down")},
}
_GPT2 = {
    "embeddings": "wte",
    "positions": "wpe",
    "final": "ln_f",
    "attention": "h.{}.ln_1",
    "feed_forward": "h.{}.ln_2",
    **dict.fromkeys(("q", "k", "v"), "h.{}.attn.c_attn"),
    "o": "h.{}.attn.c_proj",
    "up": "h.{}.mlp.c_fc",
    "down": "h.{}.mlp.c_proj",
}
_HEAD = "lm_head"


def emulation_of(spec: AcceleratorSpec) -> Emulation:
    """The settings that round and calibrate weights for this chip."""
    return Emulation(
        weights_format=spec.weights,
        activations_format=spec.activations,
        rounding=spec.rounding,
        scale_rule=spec.scale_rule,
        head=True,
    )


class Checkpoint:
    """`weights` has blocks by the layers' names. Any matrix that it lacks is rounded plainly."""

    def __init__(
        self,
        model: str | Path,
        spec: AcceleratorSpec,
        weights: Mapping[str, BlockTensor] | None = None,
    ) -> None:
        folder = model_folder(model)
        self.shape, self._emulation = model_shape(folder), emulation_of(spec)
        self._is_gpt2 = self.shape.family == "gpt2"
        require_extra()  # NumPy has no bfloat16
        self._places: dict[str, tuple[Path, str]] = {}
        for path in _weight_files(folder):
            with _opened(path) as file:
                self._places |= {_unprefixed(key): (path, key) for key in file.keys()}  # noqa: SIM118
        self._given = {_unprefixed(name): blocks for name, blocks in (weights or {}).items()}
        layers = range(self.shape.layers)
        known = {self._module(name, layer) for name in self.shape.matrices for layer in layers}
        if strangers := self._given.keys() - known - {_HEAD}:
            raise InputError(f"the weights are another model's: {model} has no {min(strangers)}")

    def floats(self, name: str, layer: int | None = None) -> NDArray[np.float32]:
        shape = self.shape
        if name == "positions":
            return self._read("wpe.weight", (shape.positions, shape.hidden), slice(None))
        owner, _, kind = name.rpartition("_")
        if kind == "bias" and owner in shape.matrices:
            rows, outputs = self._rows(owner)
            return self._read(f"{self._module(owner, layer)}.bias", (outputs,), slice(None))[rows]
        module, size = (name, shape.head_size) if name in _LLAMA else (owner, shape.hidden)
        key = f"{self._module(module, layer)}.{'bias' if kind == 'bias' else 'weight'}"
        return self._read(key, (size,), slice(None))

    def blocks(self, name: str, layer: int | None = None) -> BlockTensor:
        """Shaped out x in."""
        module, (rows, outputs) = self._module(name, layer), self._rows(name)
        inputs = self.shape.hidden if name == "head" else self.shape.matrices[name][1]
        if given := self._given.get(module):
            if given.shape != (outputs, inputs):
                raise InputError(f"the weights are another model's: {module} is {given.shape}")
            return rows_of(given, rows)
        if name == "head" and self.shape.tied and f"{_HEAD}.weight" not in self._places:
            module = self._module("embeddings", None)
        parts, step = [], max(_VALUES_AT_ONCE // inputs, 1)
        for first in range(rows.start, rows.stop, step):
            some = slice(first, min(first + step, rows.stop))
            if self._is_gpt2 and name != "head":
                values = self._read(f"{module}.weight", (inputs, outputs), (slice(None), some)).T
            else:
                values = self._read(f"{module}.weight", (outputs, inputs), some)
            blocks = self._emulation.quantize_weights(values)
            parts.append((blocks.codes, blocks.scales))
        codes, scales = map(np.concatenate, zip(*parts, strict=True))
        shape = blocks.unpadded_shape and (len(codes), inputs)
        return BlockTensor(blocks.format, codes, scales, unpadded_shape=shape)

    def embeddings(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        size = (self.shape.vocabulary, self.shape.hidden)
        if tokens.min() < 0 or tokens.max() >= size[0]:
            raise InputError(f"the model has tokens from 0 to {size[0] - 1}, and no others")
        return self._read(f"{self._module('embeddings', None)}.weight", size, tokens)

    def _module(self, name: str, layer: int | None) -> str:
        return _HEAD if name == "head" else (_GPT2 if self._is_gpt2 else _LLAMA)[name].format(layer)

    def _rows(self, name: str) -> tuple[slice, int]:
        """A matrix's outputs among all of its module's, and how many those are."""
        count = self.shape.vocabulary if name == "head" else self.shape.matrices[name][0]
        if self._is_gpt2 and name in ("q", "k", "v"):
            first = "qkv".index(name) * count
            return slice(first, first + count), 3 * count
        return slice(0, count), count

    def _read(self, key: str, shape: tuple[Any, ...], index: Any) -> NDArray[np.float32]:
        """The file is mapped afresh each time, so that what has been read leaves memory."""
        if key not in self._places:
            raise InputError(f"the model's files lack {key}, which its config.json calls for")
        path, stored = self._places[key]
        with _opened(path) as file:
            tensor = file.get_tensor(stored)
            if tensor.shape != shape or not tensor.is_floating_point():
                raise InputError(
                    f"{stored} in {path} is {tuple(tensor.shape)} of {tensor.dtype}, but "
                    f"config.json calls for {shape} of floats"
                )
            values = real_array(tensor[index]).astype(np.float32)
        if not np.isfinite(values).all():
            raise InputError(f"{stored} in {path} holds a NaN or an infinity")
        return values


def _weight_files(folder: Path) -> list[Path]:
    """Those that transformers would read, and no stale shard beside them."""
    single, index = folder / "model.safetensors", folder / "model.safetensors.index.json"
    if single.exists():
        return [single]
    listed = str(read_config(index).get("weight_map"))
    return [path for path in sorted(folder.glob("model*.safetensors")) if path.name in listed]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise InputError(f"cannot read {path}: {error}; fetch or save the model again") from None


def _unprefixed(name: str) -> str:
    return name.removeprefix("model.").removeprefix("transformer.")
