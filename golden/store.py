"""Named block tensors in one safetensors file.

Tensor NAME is stored as `NAME.codes` and `NAME.exponents`, and smoothed weights also have
`NAME.input_shifts`. The metadata holds the layout's version and each tensor's format.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from blockspike.golden.formats import Format
from blockspike.golden.smoothing import input_shifts, with_shifts
from blockspike.golden.tensor import BlockTensor
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_path

VERSION = 1
_METADATA_KEY = "blockspike"


def save_tensors(path: str | Path, tensors: Mapping[str, BlockTensor]) -> None:
    arrays, formats = {}, {}
    for name, tensor in tensors.items():
        fmt = tensor.format
        arrays[f"{name}.codes"] = np.asarray(tensor.codes, order="C")
        arrays[f"{name}.exponents"] = np.asarray(tensor.exponents, order="C")
        if (shifts := input_shifts(tensor)) is not None:
            arrays[f"{name}.input_shifts"] = shifts
        formats[name] = {
            "name": fmt.name,
            "block_size": fmt.block_size,
            "exponent_bits": fmt.exponent_bits,
        }
    header = json.dumps({"version": VERSION, "formats": formats})
    with atomic_path(Path(path)) as scratch:
        try:
            save_file(arrays, scratch, {_METADATA_KEY: header})
        except SafetensorError as error:
            raise InputError(f"cannot write {path}: {error}") from None


def load_tensors(path: str | Path) -> dict[str, BlockTensor]:
    """The tensors that `save_tensors` wrote, in their order."""
    if not Path(path).is_file():
        raise InputError(f"there is no file {path}")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_METADATA_KEY])
            if header["version"] != VERSION:
                raise InputError(
                    f"its layout has version {header['version']}, and this release reads {VERSION}"
                )
            return {
                name: _read(file, name, Format.parse(**fields))
                for name, fields in header["formats"].items()
            }
    except KeyError as error:
        cause = f"its metadata has no {error}"
    except (SafetensorError, ValueError, TypeError, AttributeError) as error:
        cause = str(error)
    raise InputError(
        f"cannot read block tensors from {path}: {cause}; "
        "write the file with `blockspike perplexity --save-weights` or save_tensors"
    )


def _read(file: Any, name: str, fmt: Format) -> BlockTensor:
    codes, exponents = (file.get_tensor(f"{name}.{part}") for part in ("codes", "exponents"))
    *leading, length = codes.shape or (1,)
    if exponents.shape != (*leading, -(-length // fmt.block_size)):
        raise InputError(f"{name} does not have one exponent for each block")
    if codes.dtype != fmt.code_dtype or int(codes.max(initial=0)) >> fmt.element_bits:
        raise InputError(f"{name} has codes that are not {fmt}'s")
    if exponents.dtype != np.uint8 or exponents.max(initial=0) > fmt.nan_exponent:
        raise InputError(f"{name} has exponents that do not fit {fmt.exponent_bits} bits")
    shifts, stored = None, file.keys()
    if f"{name}.input_shifts" in stored:
        shifts = file.get_tensor(f"{name}.input_shifts")
        if shifts.shape != (length,) or shifts.dtype != np.int8 or np.abs(shifts / 32).max() > 1:
            raise InputError(f"{name} does not have one input shift, up to 32, for each column")
    return with_shifts(BlockTensor(fmt, codes, exponents), shifts)
