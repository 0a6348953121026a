"""The PyTorch code: language-model emulation and the spiking transformer."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from blockspike.models.conversion import convert
    from blockspike.models.settings import Emulation

__all__ = ["Emulation", "convert"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that importing this package does not need PyTorch.
    if name == "Emulation":
        return import_module("blockspike.models.settings").Emulation
    if name == "convert":
        import_module("blockspike.models.loading").require_extra()
        return import_module("blockspike.models.conversion").convert
    raise AttributeError(f"module 'blockspike.models' has no attribute {name!r}")
