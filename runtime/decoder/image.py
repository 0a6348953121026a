"""Turns a model's tensors into the parts that the chip reads, and those into its memory image."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.layout import Octets
from blockspike.golden.accelerator.program import place
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.smoothing import input_shifts, shifted
from blockspike.golden.tensor import BlockTensor
from blockspike.runtime.decoder.attention import query_scale
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.decoder.shape import ModelShape
from blockspike.runtime.driver import encoded_weights
from blockspike.support.errors import InputError

#: Hears what is being counted, how many are done, and of how many.
Progress = Callable[[str, int, int], object]
#: By the names that `MemoryMap` gives them: matrices, and floats in the type that the chip reads.
Parts = dict[str, Any]


class Tensors(Protocol):
    """A model's tensors, by the names of `MemoryMap`. Those outside the layers have no layer."""

    shape: ModelShape

    def floats(self, name: str, layer: int | None = None) -> NDArray[np.float32]: ...

    def blocks(self, name: str, layer: int | None = None) -> BlockTensor: ...

    def embeddings(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]: ...


def build_image(memory: MemoryMap, tensors: Tensors, progress: Progress) -> Octets:
    """The window up to `memory.end`, with an empty cache. It holds one layer's parts at a time."""
    spec, layers = memory.spec, memory.shape.layers
    image = memory.window.build()
    for done, layer in enumerate((None, *range(layers))):
        progress("layers packed", done, layers + 1)
        if layer is None:
            parts = outer_parts(spec, tensors, memory.context)
        else:
            parts = layer_parts(spec, tensors, layer)
        while parts:
            name, part = parts.popitem()
            packed = memory.layout.pack_weights(part) if isinstance(part, BlockTensor) else part
            place(image, memory.address(name, layer), packed)
    progress("layers packed", layers + 1, layers + 1)
    return image


def outer_parts(spec: AcceleratorSpec, tensors: Tensors, context: int) -> Parts:
    shape, head = tensors.shape, encoded_weights(spec, tensors.blocks("head"))
    parts = {"head": head} | _norm(tensors, "final", None, [head])
    if not shape.rotary:
        return parts | {"positions": tensors.floats("positions")[:context]}
    table = shape.rotary.table(context, shape.head_size)
    return parts | {
        "q_rotary": _halves(table * query_scale(spec, shape), "rotary table"),
        "k_rotary": _halves(table, "rotary table"),
    }


def layer_parts(spec: AcceleratorSpec, tensors: Tensors, layer: int) -> Parts:
    shape = tensors.shape
    parts: Parts = {
        name: encoded_weights(spec, tensors.blocks(name, layer)) for name in shape.matrices
    }
    if smoothed := [name for name in ("o", "down") if input_shifts(parts[name]) is not None]:
        raise InputError(f"no norm comes before {smoothed[0]}, so its inputs cannot be shifted")
    widening = [parts[name] for name in ("gate", "up") if name in parts]
    parts |= _norm(tensors, "attention", layer, [parts[name] for name in "qkv"])
    parts |= _norm(tensors, "feed_forward", layer, widening)
    parts |= {f"{name}_bias": tensors.floats(f"{name}_bias", layer) for name in shape.biased}
    for name in "qk":
        if shape.has_head_norms:
            gains = tensors.floats(f"{name}_gain", layer) * shape.head_size**0.5
            parts[f"{name}_gain"] = _halves(gains, f"{name} norm's gains")
        if shape.rotary:
            for key in parts.keys() & {name, f"{name}_bias", f"{name}_gain"}:
                parts[key] = _paired(parts[key], shape.head_size)
    return parts


def _norm(tensors: Tensors, norm: str, layer: int | None, users: list[BlockTensor]) -> Parts:
    """The chip divides by the root of a sum, not a mean. Smoothed weights' shifts fold in too."""
    shifts = input_shifts(users[0])
    if not all(np.array_equal(shifts, input_shifts(user)) for user in users):  # type: ignore[arg-type]
        raise InputError(f"the matrices after the {norm} norm must all have the same input shifts")
    gains = tensors.floats(f"{norm}_gain", layer) * tensors.shape.hidden**0.5
    parts: Parts = {f"{norm}_gain": _halves(shifted(gains, shifts, -1), f"{norm} norm's gains")}
    if tensors.shape.has_layer_norm:
        parts[f"{norm}_bias"] = shifted(tensors.floats(f"{norm}_bias", layer), shifts, -1)
    return parts


def _paired(part: Any, head_size: int) -> Any:
    """A model rotates a head's value i with value i + size / 2; the chip, with its neighbour."""
    order = np.arange(part.shape[0]).reshape(-1, 2, head_size // 2).swapaxes(1, 2).ravel()
    return rows_of(part, order) if isinstance(part, BlockTensor) else part[order]


def rows_of(matrix: BlockTensor, rows: slice | NDArray[np.int64]) -> BlockTensor:
    codes = matrix.codes[rows]
    shape = matrix.unpadded_shape and (len(codes), matrix.shape[1])
    return replace(matrix, codes=codes, scales=matrix.scales[rows], unpadded_shape=shape)


def _halves(values: NDArray[Any], what: str) -> NDArray[np.float16]:
    if not np.abs(values).max() <= np.finfo(np.float16).max:
        raise InputError(f"the chip reads the model's {what} as FP16, which cannot hold them")
    return values.astype(np.float16)
