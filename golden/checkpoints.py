"""MXFP4 and NVFP4 tensors in safetensors files, as published checkpoints store them.

Every layout has two E2M1 codes a byte, the first in the low half, and a byte for each scale.
"""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from blockspike.golden.formats import Format
from blockspike.golden.packing import unpack_rows
from blockspike.golden.tensor import BlockTensor
from blockspike.support.errors import InputError


@dataclass(frozen=True)
class Stored:
    """One array of a safetensors file, still on the disk. NumPy has no type for FP8."""

    path: Path
    dtype: str
    shape: tuple[int, ...]
    offset: int

    def read(self, dtype: str = "u1") -> NDArray[Any]:
        count = math.prod(self.shape)
        return np.fromfile(self.path, dtype, count, offset=self.offset).reshape(self.shape)


def stored_arrays(path: Path) -> dict[str, Stored]:
    with safe_open(path, "numpy"), path.open("rb") as file:  # opening checks the header
        size = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(size))
    return {
        name: Stored(
            path, entry["dtype"], tuple(entry["shape"]), 8 + size + entry["data_offsets"][0]
        )
        for name, entry in header.items()
        if name != "__metadata__"
    }


@dataclass(frozen=True)
class _Layout:
    """The endings of the names of one tensor's arrays."""

    format: str
    codes: str
    scales: str
    scale_types: tuple[str, ...]
    tensor_scale: str | None = None
    #: The file holds the tensor scale's reciprocal.
    reciprocal: bool = False


_E8M0, _E4M3 = ("U8", "F8_E8M0"), ("F8_E4M3",)
_LAYOUTS = (
    # OpenAI's gpt-oss, in its own naming and in that of transformers.
    _Layout("mxfp4", ".blocks", ".scales", _E8M0),
    _Layout("mxfp4", "_blocks", "_scales", _E8M0),
    # NVIDIA's Model Optimizer.
    _Layout("nvfp4", ".weight", ".weight_scale", _E4M3, ".weight_scale_2"),
    # compressed-tensors, which vLLM's llm-compressor writes.
    _Layout("nvfp4", ".weight_packed", ".weight_scale", _E4M3, ".weight_global_scale", True),
    _Layout("mxfp4", ".weight_packed", ".weight_scale", _E8M0),
)


def published_tensors(
    arrays: Mapping[str, Stored],
) -> Iterator[tuple[str, Callable[[], BlockTensor]]]:
    """The name of each MXFP4 or NVFP4 tensor among `arrays`, and how to read it."""
    for key, codes in arrays.items():
        for layout in _LAYOUTS:
            name = key.removesuffix(layout.codes)
            scales = arrays.get(name + layout.scales)
            if (
                name != key
                and codes.dtype == "U8"
                and scales
                and scales.dtype in layout.scale_types
            ):
                yield name, partial(_read, arrays, name, layout)


def _read(arrays: Mapping[str, Stored], name: str, layout: _Layout) -> BlockTensor:
    fmt = Format.parse(layout.format)
    if f"{name}.pre_quant_scale" in arrays:
        raise InputError(
            f"{name} expects its inputs times pre_quant_scale, which blocks cannot say"
        )
    packed, scales = (arrays[name + ending].read() for ending in (layout.codes, layout.scales))
    width = fmt.block_size // 2
    *leading, per_row = scales.shape or (0,)
    if not scales.ndim or packed.shape not in ((*scales.shape, width), (*leading, per_row * width)):
        raise InputError(
            f"{name} has bytes shaped {packed.shape} and scales shaped {scales.shape}, but {fmt} "
            f"has one scale for each {width} bytes of a row"
        )
    if scales.max(initial=0) > fmt.scale.nan:
        raise InputError(f"{name} has negative scales")
    codes = unpack_rows(packed.reshape(-1, width), 0, fmt.block_size, 4, dtype=np.uint8)
    codes = codes.reshape(*leading, per_row * fmt.block_size)
    return BlockTensor(fmt, codes, scales, tensor_scale=_tensor_scale(arrays, name, layout))


def _tensor_scale(arrays: Mapping[str, Stored], name: str, layout: _Layout) -> float:
    if layout.tensor_scale is None:
        return 1.0
    stored = arrays.get(key := name + layout.tensor_scale)
    if stored is None:
        raise InputError(f"{key} is missing; if it is in another shard, give the whole folder")
    if stored.dtype == "F32" and math.prod(stored.shape) == 1:
        with np.errstate(divide="ignore", over="ignore"):
            value = stored.read("<f4")
            scale: float = (1 / value if layout.reciprocal else value).item()
        if 0 < scale < math.inf:
            return scale
    raise InputError(f"{key} is not one positive FP32 number")
