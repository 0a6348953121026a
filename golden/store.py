"""Named block tensors in one safetensors file.

Tensor NAME is stored as `NAME.blocks`, the bytes of `pack`, and smoothed weights also have
`NAME.input_shifts`. The metadata holds the layout's version and each tensor's description.
Version 1 had `NAME.codes`, one code a byte or two, and `NAME.exponents`.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from blockspike.golden.checkpoints import published_tensors, stored_arrays
from blockspike.golden.formats import Format
from blockspike.golden.packing import described_format, description, pack, unpack
from blockspike.golden.smoothing import input_shifts, with_shifts
from blockspike.golden.tensor import BlockTensor, scales_shape
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_path

VERSION = 2
_METADATA_KEY = "blockspike"

Readers = dict[str, Callable[[], BlockTensor]]


def save_tensors(path: str | Path, tensors: Mapping[str, BlockTensor]) -> None:
    arrays: dict[str, Any] = {}
    for name, tensor in tensors.items():
        arrays[f"{name}.blocks"] = pack(tensor)
        if (shifts := input_shifts(tensor)) is not None:
            arrays[f"{name}.input_shifts"] = np.ascontiguousarray(shifts)
    formats = {name: description(tensor) for name, tensor in tensors.items()}
    header = json.dumps({"version": VERSION, "formats": formats})
    with atomic_path(Path(path)) as scratch:
        try:
            save_file(arrays, scratch, {_METADATA_KEY: header})
        except SafetensorError as error:
            raise InputError(f"cannot write {path}: {error}") from None


def load_tensors(path: str | Path) -> dict[str, BlockTensor]:
    """The tensors that `save_tensors` wrote, in their order; or see `open_tensors`."""
    return dict(open_tensors(path))


def open_tensors(path: str | Path) -> Mapping[str, BlockTensor]:
    """A file's block tensors, each read only when it is asked for.

    The file is one of ours, or holds MXFP4 or NVFP4 tensors of a published checkpoint. A folder
    stands for all the shards of such a checkpoint.
    """
    path = Path(path)
    shards = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
    if not (shards and shards[0].is_file()):
        raise InputError(f"there is no file {path / '*.safetensors' if path.is_dir() else path}")
    with _reading(path):
        if not path.is_dir() and (readers := _our_tensors(path)) is not None:
            return _Tensors(path, readers)
        arrays = {name: array for shard in shards for name, array in stored_arrays(shard).items()}
        if not (readers := dict(published_tensors(arrays))):
            raise InputError(
                "it has neither our metadata nor MXFP4 or NVFP4 tensors; write the file with "
                "`blockspike perplexity --save-weights` or save_tensors"
            )
        return _Tensors(path, readers)


def load_layer(path: Path, layer: str | None) -> BlockTensor:
    """The tensor of this name, or the only one. `NAME[3]` is one matrix of a stack of experts."""
    tensors, index = open_tensors(path), None
    if layer is None and len(tensors) == 1:
        (layer,) = tensors
    elif layer not in tensors and (match := re.fullmatch(r"(.*)\[(\d{1,9})]", layer or "")):
        layer, index = match[1], int(match[2])
    if layer is None or layer not in tensors:
        some = ", ".join(get_close_matches(layer or "", tensors) or list(tensors)[:3])
        raise InputError(
            f"give --layer with one of the {len(tensors)} names in {path}: {some}, ..."
        )
    found = tensors[layer]
    if index is None and len(found.shape) != 3:
        return found
    if index is None or len(found.shape) != 3 or index >= found.shape[0]:
        raise InputError(
            f"{layer} is shaped {found.shape}; --layer '{layer}[0]' takes the first of a stack"
        )
    return replace(
        found, codes=found.codes[index], scales=found.scales[index], unpadded_shape=found.shape[1:]
    )


class _Tensors(Mapping[str, BlockTensor]):
    def __init__(self, path: Path, readers: Readers) -> None:
        self._path, self._readers = path, readers

    def __getitem__(self, name: str) -> BlockTensor:
        read = self._readers[name]
        with _reading(self._path):
            return read()

    def __contains__(self, name: object) -> bool:
        return name in self._readers

    def __iter__(self) -> Iterator[str]:
        return iter(self._readers)

    def __len__(self) -> int:
        return len(self._readers)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, SafetensorError, ValueError, TypeError, AttributeError) as error:
        cause = f"its metadata has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"cannot read block tensors from {path}: {cause}") from None


def _our_tensors(path: Path) -> Readers | None:
    with safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get(_METADATA_KEY)
    if text is None:
        return None
    header = json.loads(text)
    if (version := header["version"]) not in _LAYOUTS:
        raise InputError(f"its layout has version {version}, and this release reads 1 and 2")
    return {
        name: partial(_read, path, version, name, said) for name, said in header["formats"].items()
    }


def _read(path: Path, version: int, name: str, said: dict[str, Any]) -> BlockTensor:
    with safe_open(path, "numpy") as file:
        tensor, shifts, stored = _LAYOUTS[version](file, name, said), None, file.keys()
        if f"{name}.input_shifts" in stored:
            shifts = file.get_tensor(f"{name}.input_shifts")
    if shifts is not None and (
        shifts.shape != (tensor.shape[-1:] or (1,))
        or shifts.dtype != np.int8
        or np.abs(shifts / 32).max(initial=0) > 1
    ):
        raise InputError(f"{name} does not have one input shift, up to 32, for each column")
    return with_shifts(tensor, shifts)


def _packed(file: Any, name: str, said: dict[str, Any]) -> BlockTensor:
    blocks = file.get_tensor(f"{name}.blocks")
    return unpack(blocks, described_format(said), said["shape"], said.get("tensor_scale"))


def _one_code_a_word(file: Any, name: str, said: dict[str, Any]) -> BlockTensor:
    fmt = Format.parse(**said)
    codes, exponents = (file.get_tensor(f"{name}.{part}") for part in ("codes", "exponents"))
    if exponents.shape != scales_shape(codes.shape, fmt):
        raise InputError(f"{name} does not have one exponent for each block")
    if codes.dtype != fmt.code_dtype or int(codes.max(initial=0)) >> fmt.element_bits:
        raise InputError(f"{name} has codes that are not {fmt}'s")
    if exponents.dtype != np.uint8 or exponents.max(initial=0) > fmt.nan_exponent:
        raise InputError(f"{name} has exponents that do not fit {fmt.exponent_bits} bits")
    return BlockTensor(fmt, codes, exponents)


_LAYOUTS = {1: _one_code_a_word, 2: _packed}
