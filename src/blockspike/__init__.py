"""A generator of verified RTL for low-bit transformer inference."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from blockspike.golden.formats import Format
    from blockspike.golden.tensor import BlockTensor, quantize
    from blockspike.support.errors import InputError

__all__ = ["BlockTensor", "Format", "InputError", "quantize"]

_HOMES = {
    "BlockTensor": "golden.tensor",
    "Format": "golden.formats",
    "InputError": "support.errors",
    "quantize": "golden.tensor",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `blockspike --help` does not wait for NumPy.
    if name not in _HOMES:
        raise AttributeError(f"module 'blockspike' has no attribute {name!r}")
    return getattr(import_module(f"blockspike.{_HOMES[name]}"), name)
