"""Finding a module's linear layers, and the calls that multiply by their weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import Conv1D, PreTrainedModel

from blockspike.models.tensors import is_same_view
from blockspike.support.errors import InputError

MATMULS = (torch.matmul, Tensor.matmul, Tensor.__matmul__, torch.mm, Tensor.mm)
SKIP_ADVICE = "to leave it in float, use `blockspike perplexity --skip`, or skip= in Python"


@dataclass(frozen=True)
class Projection:
    name: str
    module: nn.Linear | Conv1D

    @property
    def weight(self) -> Tensor:
        """A view of the weights shaped out x in, which GPT-2's Conv1D stores transposed."""
        weight = self.module.weight.detach()
        return weight.T if isinstance(self.module, Conv1D) else weight

    def operands(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[Tensor, Tensor | None] | None:
        """The input and the bias, if this call is the layer's product, however it is spelled."""
        if func is functional.linear:
            given = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
            x, matrix, bias = given["input"], given["weight"], given.get("bias")
        elif func in (torch.addmm, Tensor.addmm) and not kwargs:
            x, matrix, bias = args[1], args[2].T, args[0]
        elif func in MATMULS and not kwargs and args[1].ndim == 2:
            x, matrix, bias = args[0], args[1].T, None
        else:
            return None
        return (x, bias) if is_same_view(matrix, self.weight) else None


def is_norm(module: nn.Module) -> bool:
    return type(module).__name__.rstrip("123d").endswith(("Norm", "NormGated", "Norm1P"))


def linear_layers(model: nn.Module, head: bool = False) -> list[Projection]:
    """Every linear layer; a Hugging Face model's output head only with `head`."""
    output = model.get_output_embeddings() if isinstance(model, PreTrainedModel) else None
    return [
        Projection(name, module)
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D)
        and "weight" in dict(module.named_parameters(recurse=False))
        and (head or module is not output)
    ]


def find_projections(
    model: nn.Module, skip: Sequence[str] = (), head: bool = False
) -> list[Projection]:
    """The linear layers outside the modules that `skip` matches.

    A model with other weight matrices is refused, since they would silently stay in float.
    """
    modules = dict(model.named_modules())
    skipped: set[nn.Module] = set()
    for pattern in skip:
        matches = [module for name, module in modules.items() if fnmatchcase(name, pattern)]
        if not matches:
            raise InputError(f"no layer is called {pattern!r}; use names from named_modules()")
        skipped.update(inner for module in matches for inner in module.modules())
    known = skipped | {layer.module for layer in linear_layers(model, head=True)}
    for name, module in modules.items():
        if module in known or is_norm(module) or isinstance(module, nn.Embedding | nn.EmbeddingBag):
            continue
        if any(sum(size > 1 for size in weight.shape) > 1 for weight in module.parameters(False)):
            raise InputError(
                f"cannot quantise {name or 'the model'}: a {type(module).__name__} keeps its "
                f"projections outside nn.Linear and Conv1D layers; {SKIP_ADVICE}"
            )
    found = [layer for layer in linear_layers(model, head) if layer.module not in skipped]
    if not found:
        raise InputError(
            f"found no projections to quantise in this {type(model).__name__}: "
            "they must be nn.Linear or Conv1D layers other than the output head"
        )
    return found
