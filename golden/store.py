"""Named block tensors in one safetensors file.

Tensor NAME is stored as `NAME.codes` and `NAME.exponents`. The metadata holds the layout's version
and each tensor's format.
"""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from blockspike.golden.formats import Format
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
                name: _checked(
                    name,
                    BlockTensor(
                        Format.parse(**fields),
                        file.get_tensor(f"{name}.codes"),
                        file.get_tensor(f"{name}.exponents"),
                    ),
                )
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


def _checked(name: str, tensor: BlockTensor) -> BlockTensor:
    fmt, codes, exponents = tensor.format, tensor.codes, tensor.exponents
    *leading, length = codes.shape or (1,)
    if exponents.shape != (*leading, -(-length // fmt.block_size)):
        raise InputError(f"{name} does not have one exponent for each block")
    if codes.dtype != fmt.code_dtype or int(codes.max(initial=0)) >> fmt.element_bits:
        raise InputError(f"{name} has codes that are not {fmt}'s")
    if exponents.dtype != np.uint8 or exponents.max(initial=0) > fmt.nan_exponent:
        raise InputError(f"{name} has exponents that do not fit {fmt.exponent_bits} bits")
    return tensor
