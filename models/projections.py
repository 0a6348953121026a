"""Finding a module's linear layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import Conv1D, PreTrainedModel

from blockspike.support.errors import InputError

#: Layers whose weights have several axes and yet are no matrix products.
_NOT_PROJECTIONS = (nn.Embedding, nn.EmbeddingBag, nn.LayerNorm, nn.RMSNorm)


@dataclass(frozen=True)
class Projection:
    name: str
    module: nn.Linear | Conv1D

    @property
    def weight(self) -> torch.Tensor:
        """A view of the weights shaped out x in, which GPT-2's Conv1D stores transposed."""
        weight = self.module.weight.detach()
        return weight.T if isinstance(self.module, Conv1D) else weight

    def on_input(self, change: Callable[[torch.Tensor], torch.Tensor]) -> None:
        """Pass the layer's input through `change` on every call."""
        hook = partial(_change_input, change)
        self.module.register_forward_pre_hook(hook, with_kwargs=True)


def _change_input(
    change: Callable[[torch.Tensor], torch.Tensor],
    _: nn.Module,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if args:
        return (change(args[0]), *args[1:]), kwargs
    return args, {name: change(value) for name, value in kwargs.items()}


def find_projections(model: nn.Module, skip: Sequence[str] = ()) -> list[Projection]:
    """Every linear layer but a Hugging Face output head and the modules that `skip` matches.

    A model with other weight matrices is refused, since they would silently stay in float.
    """
    modules = dict(model.named_modules())
    skipped: set[nn.Module] = set()
    for pattern in skip:
        matches = [module for name, module in modules.items() if fnmatchcase(name, pattern)]
        if not matches:
            raise InputError(f"no layer is called {pattern!r}; use names from named_modules()")
        skipped.update(inner for module in matches for inner in module.modules())
    head = model.get_output_embeddings() if isinstance(model, PreTrainedModel) else None
    found = []
    for name, module in modules.items():
        if module in skipped or module is head or isinstance(module, _NOT_PROJECTIONS):
            continue
        own = dict(module.named_parameters(recurse=False))
        if isinstance(module, nn.Linear | Conv1D) and "weight" in own:
            found.append(Projection(name, module))
        elif any(sum(size > 1 for size in weight.shape) > 1 for weight in own.values()):
            raise InputError(
                f"cannot quantise {name or 'the model'}: a {type(module).__name__} keeps its "
                "projections outside nn.Linear and Conv1D layers; to leave it in float, "
                "name it in --skip (skip= in Python)"
            )
    if not found:
        raise InputError(
            f"found no projections to quantise in this {type(model).__name__}: "
            "they must be nn.Linear or Conv1D layers other than the output head"
        )
    return found
