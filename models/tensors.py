"""Small operations on PyTorch tensors that the rest of this folder shares."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from blockspike.golden.rounding import Floats

ArrayFunction = Callable[[Floats], Floats]

_FEWEST_BLOCKED_ROWS = 16


def through(function: ArrayFunction, x: Tensor) -> Tensor:
    """Apply a NumPy function to a tensor."""
    return torch.from_numpy(function(x.detach().float().contiguous().numpy())).to(x.dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """PyTorch's `linear`, in the layout that on AMD's AVX-512 processors is twice as quick."""
    many = x.ndim > 1 and x.numel() >= _FEWEST_BLOCKED_ROWS * x.shape[-1] > 0
    if not (many and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()):
        return functional.linear(x, weight, bias)
    result = functional.linear(x.to_mkldnn(), weight).to_dense()
    return result if bias is None else result.add_(bias)


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in a call's arguments or result."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def storage(x: Tensor) -> int:
    """The address that a float tensor shares with its views; 0 for any other tensor."""
    return x.untyped_storage().data_ptr() if x.is_floating_point() and not x.is_sparse else 0


def is_same_view(a: Tensor, b: Tensor) -> bool:
    return (a.data_ptr(), a.shape, a.stride()) == (b.data_ptr(), b.shape, b.stride())
