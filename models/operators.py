"""Replacements for the PyTorch functions that a model calls, whatever module calls them."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from transformers import activations

from blockspike.golden.rounding import Floats
from blockspike.support.errors import InputError

ArrayFunction = Callable[[Floats], Floats]

#: Activations that transformers spells out in arithmetic, where no function call shows them.
SPELLED_OUT_GELUS = (
    activations.NewGELUActivation,
    activations.FastGELUActivation,
    activations.AccurateGELUActivation,
)

_SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax)
_QUERIES_AT_ONCE = 64


def through(function: ArrayFunction, x: Tensor) -> Tensor:
    """Apply a NumPy function to a tensor."""
    return torch.from_numpy(function(x.detach().numpy())).to(x.dtype)


@dataclass(eq=False)
class Operators(TorchFunctionMode):
    """While entered, routes calls to NumPy functions. With none given, the results are float's."""

    #: By name: softmax (along the last axis), silu or gelu.
    nonlinear: Mapping[str, ArrayFunction] = field(default_factory=dict)
    #: Applied to each operand of attention's two products, the reduction axis last.
    attention_operand: ArrayFunction | None = None
    #: How often each of those was used; the last counts as "attention".
    calls: Counter[str] = field(default_factory=Counter)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.linear and not kwargs:
            return linear(*args)
        if func is torch.addmm and not kwargs and args[0].shape == args[2].shape[1:]:
            return linear(args[1], args[2].T, args[0])
        if func is functional.scaled_dot_product_attention and (
            self.attention_operand or "softmax" in self.nonlinear
        ):
            return self._attention(*args, **kwargs)
        if func in _SOFTMAXES and "softmax" in self.nonlinear:
            return self._softmax(*args, **kwargs)
        if func is functional.silu and "silu" in self.nonlinear:
            result = self._apply("silu", args[0])
            return args[0].copy_(result) if kwargs.get("inplace") else result
        if func is functional.gelu and "gelu" in self.nonlinear:
            return self._apply("gelu", args[0])
        return func(*args, **kwargs)

    def expose_gelus(self, model: nn.Module) -> None:
        """Make the model's GELUs call PyTorch's function, if that is one to be replaced."""
        if "gelu" in self.nonlinear:
            for name, module in list(model.named_modules(remove_duplicate=False)):
                if isinstance(module, SPELLED_OUT_GELUS):
                    model.set_submodule(name, nn.GELU(approximate="tanh"))

    def _apply(self, name: str, x: Tensor) -> Tensor:
        self.calls[name] += 1
        return through(self.nonlinear[name], x)

    def _softmax(self, input: Tensor, dim: int | None = None, *_: Any, **__: Any) -> Tensor:
        if dim is None:
            raise InputError("the model calls softmax without an axis; give it dim=")
        return self._apply("softmax", input.movedim(dim, -1)).movedim(-1, dim)

    def _operand(self, x: Tensor) -> Tensor:
        if self.attention_operand is None:
            return x
        self.calls["attention"] += 1
        return through(self.attention_operand, x)

    def _attention(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        """PyTorch's scaled_dot_product_attention, step by step, a few queries at a time."""
        if dropout_p:
            raise InputError("emulated attention has no dropout; call model.eval() first")
        query, key, value = self._operand(query), self._operand(key), self._operand(value.mT).mT
        if enable_gqa:
            group = query.shape[-3] // key.shape[-3]
            key, value = key.repeat_interleave(group, -3), value.repeat_interleave(group, -3)
        queries, keys = query.shape[-2], key.shape[-2]
        if is_causal:
            attn_mask = torch.ones(queries, keys, dtype=torch.bool).tril()
        if attn_mask is not None:
            if attn_mask.dtype == torch.bool:
                attn_mask = torch.where(attn_mask, 0.0, -torch.inf)
            attn_mask = attn_mask.expand(*attn_mask.shape[:-2], queries, keys)
        parts = []
        for start in range(0, queries, _QUERIES_AT_ONCE):
            rows = slice(start, start + _QUERIES_AT_ONCE)
            seen = slice(rows.stop if is_causal else keys)  # masked keys give exactly 0
            scores = query[..., rows, :] @ key[..., seen, :].mT
            scores *= query.shape[-1] ** -0.5 if scale is None else scale
            if attn_mask is not None:
                scores += attn_mask[..., rows, seen]
            if "softmax" in self.nonlinear:
                shares = self._apply("softmax", scores)
            else:
                shares = scores.softmax(-1).masked_fill(scores.amax(-1, True).isneginf(), 0)
            parts.append(self._operand(shares) @ value[..., seen, :])
        return torch.cat(parts, -2)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """PyTorch's `linear`, by oneDNN: on AMD processors up to twice as quick as the default, MKL."""
    plain = x.dtype == weight.dtype == torch.float32 and x.ndim >= weight.ndim == 2
    if plain and x.numel() and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)
