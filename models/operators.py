"""Replacements for the PyTorch functions that a model calls, whatever module calls them."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from blockspike.golden.rows import Floats
from blockspike.models.activations import quick_gelu, quick_gelu_from, refuse_spelled_out_gelu
from blockspike.models.attention import AttentionOperands, attend
from blockspike.models.projections import MATMULS, SKIP_ADVICE, Projection
from blockspike.models.tensors import is_same_view, linear, storage, tensors_in, through
from blockspike.support.errors import InputError

#: Gives a layer's output from its input and its bias.
Project = Callable[[Projection, Tensor, Tensor | None], Tensor]

_SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax, torch.special.softmax)
_SIGMOIDS = (torch.sigmoid, Tensor.sigmoid, functional.sigmoid, torch.special.expit)
_MULTIPLICATIONS = (torch.mul, Tensor.mul, Tensor.mul_)
_PRODUCTS = (*MATMULS, torch.bmm, Tensor.bmm)
_BIASED_PRODUCTS = (torch.baddbmm, Tensor.baddbmm)


class Operators(TorchFunctionMode):
    """While entered, routes one pass's calls to their emulations, or refuses those it cannot.

    `evaluate` computes those of softmax (on the last axis), silu and gelu that `nonlinear` names.
    `project` computes every product with the weights of `layers`. All else gives float's results.
    """

    def __init__(
        self,
        nonlinear: Collection[str] = (),
        evaluate: Callable[[str, Floats], Floats] = lambda name, x: x,
        attention: AttentionOperands | None = None,
        layers: Sequence[Projection] = (),
        project: Project = lambda layer, x, bias: linear(x, layer.weight, bias),
    ) -> None:
        super().__init__()
        self._nonlinear, self._evaluate = nonlinear, evaluate
        self._attention, self._project = attention, project
        self._layers = {storage(layer.module.weight): layer for layer in layers}
        #: How often each nonlinear function was used, and "attention".
        self.calls: Counter[str] = Counter()
        # The latest call of each kind, as its input and its result.
        self._softmax_call: tuple[Tensor, Tensor] | None = None
        self._sigmoid_call: tuple[Tensor, Tensor] | None = None
        self._awaits_values = False

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        for tensor in tensors_in((args, kwargs)) if self._layers else ():
            if layer := self._layers.get(storage(tensor)):
                return self._use_weights(layer, func, args, kwargs)
        if func is functional.linear and not kwargs and args[1].ndim == 2:
            return linear(*args)
        for route in (self._route_attention, self._route_softmax, self._route_activation):
            if (result := route(func, args, kwargs)) is not None:
                return result
        return func(*args, **kwargs)

    def check_finished(self) -> None:
        """Refuse a pass in which scores were quantised but their probabilities' use was not."""
        if self._awaits_values:
            raise _unknown_attention("a product of activations leads to no softmax and product")

    def _use_weights(self, layer: Projection, func: Any, args: Any, kwargs: Any) -> Any:
        if operands := layer.operands(func, args, kwargs):
            return self._project(layer, *operands)
        result, name = func(*args, **kwargs), getattr(func, "__name__", "")
        given = {0, *map(storage, tensors_in((args, kwargs)))}
        only_type = name.startswith("new_") or name.endswith(("_like", "type_as"))
        if only_type or all(storage(view) in given for view in tensors_in(result)):
            return result
        raise InputError(
            f"cannot quantise {layer.name or 'the model'}: its weights go into {name}, which is "
            f"not the layer's own product; {SKIP_ADVICE}"
        )

    def _route_attention(self, func: Any, args: Any, kwargs: Any) -> Tensor | None:
        operands = self._attention
        if operands is None and "softmax" not in self._nonlinear:
            return None
        if func is functional.multi_head_attention_forward:
            raise InputError(
                "nn.MultiheadAttention hides its softmax and products, which would stay in float; "
                "use torch.nn.functional.scaled_dot_product_attention"
            )
        if func is functional.scaled_dot_product_attention:
            self.calls.update(["attention"] if operands else [])
            softmax = partial(self._apply, "softmax") if "softmax" in self._nonlinear else None
            return attend(operands or AttentionOperands(), softmax, *args, **kwargs)
        if operands is None:
            return None
        if func is torch.einsum and sum(x.ndim > 2 for x in tensors_in(args)) > 1:
            raise _unknown_attention("it multiplies with einsum")
        if func in _PRODUCTS:
            return self._eager_product(operands, *tensors_in((args, kwargs)))
        if func in _BIASED_PRODUCTS:
            bias, left, right = tensors_in((args, kwargs))
            if (product := self._eager_product(operands, left, right)) is not None:
                beta, product = kwargs.get("beta", 1), kwargs.get("alpha", 1) * product
                return product + beta * bias if beta else product
        return None

    def _eager_product(
        self, operands: AttentionOperands, left: Tensor, right: Tensor
    ) -> Tensor | None:
        """Attention that is written out: a product for scores, a softmax, and one for values."""
        if self._softmax_call and storage(left) == storage(self._softmax_call[1]):
            if right.ndim < 2:
                raise _unknown_attention("its values are not one row a token")
            self._awaits_values = False
            self.calls["attention"] += 1
            return operands.mixer(right)(left)
        # Rotary embedding's angles are an outer product, and a skipped layer has parameters.
        if right.ndim < 2 or (right.shape[-2] == 1 and not self._awaits_values):
            return None
        if right.requires_grad and right.ndim == 2:
            return None
        self.check_finished()
        self._awaits_values = True
        return operands.rounded(left) @ operands.rounded(right.mT).mT

    def _route_softmax(self, func: Any, args: Any, kwargs: Any) -> Any:
        emulated = "softmax" in self._nonlinear
        if func in _SOFTMAXES and (emulated or self._attention):
            result = self._softmax(*args, **kwargs) if emulated else func(*args, **kwargs)
            self._softmax_call = next(tensors_in((args, kwargs))), result
            return result
        if func in (torch.topk, Tensor.topk) and emulated and self._softmax_call and args:
            scores, shares = self._softmax_call
            if is_same_view(args[0], shares):
                # A router's close probabilities round to a tie, which would pick another expert.
                chosen = func(scores, *args[1:], **kwargs).indices
                dim = args[2] if len(args) > 2 else kwargs.get("dim", -1)
                return torch.return_types.topk((shares.gather(dim, chosen), chosen))
        return None

    def _route_activation(self, func: Any, args: Any, kwargs: Any) -> Tensor | None:
        if "gelu" in self._nonlinear:
            if func is functional.gelu:
                return self._apply("gelu", next(tensors_in((args, kwargs))))
            if func is quick_gelu:
                self.calls["gelu"] += 1
                return quick_gelu_from(partial(through, partial(self._evaluate, "silu")), args[0])
            refuse_spelled_out_gelu(func, args)
        if "silu" not in self._nonlinear:
            return None
        if func is functional.silu:
            result = self._apply("silu", args[0])
            return args[0].copy_(result) if kwargs.get("inplace") else result
        if func in _SIGMOIDS and args:
            self._sigmoid_call = args[0], func(*args, **kwargs)
            return self._sigmoid_call[1]
        if func in _MULTIPLICATIONS and {*map(id, args)} == {*map(id, self._sigmoid_call or ())}:
            assert self._sigmoid_call
            result = self._apply("silu", self._sigmoid_call[0])
            return args[0].copy_(result) if func is Tensor.mul_ else result
        return None

    def _apply(self, name: str, x: Tensor) -> Tensor:
        self.calls[name] += 1
        return through(partial(self._evaluate, name), x)

    def _softmax(self, input: Tensor, dim: int | None = None, *_: Any, **__: Any) -> Tensor:
        if dim is None:
            raise InputError("the model calls softmax without an axis; give it dim=")
        return self._apply("softmax", input.movedim(dim, -1)).movedim(-1, dim)


def _unknown_attention(cause: str) -> InputError:
    return InputError(
        f"cannot quantise this model's attention: {cause}; make it call "
        "scaled_dot_product_attention, or leave attention in float"
    )
