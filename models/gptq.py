"""Rounding weights one input at a time, each making up for the errors before it.

This is GPTQ (Frantar et al., 2023), in the form that needs one Cholesky factor and no inverse.
"""

from collections.abc import Callable
from typing import TypeVar

import torch
from torch import Tensor

from blockspike.golden.rounding import Floats

Array = TypeVar("Array", Tensor, Floats)

_INPUTS_AT_ONCE = 64


def upper_factor(covariance: Tensor, order: Tensor) -> Tensor:
    """The upper triangular U for which U @ U.T is the inputs' covariance, taken in `order`."""
    backwards = order.flip(0)
    lower: Tensor = torch.linalg.cholesky(covariance[backwards][:, backwards])
    return lower.flip(0, 1)


def spread_errors(exact: Array, factor: Array, rounded: Callable[[Array], Array]) -> Array:
    """Move each input's weights, a row of `exact`, to offset the rounding of the rows before it.

    `factor` is from `upper_factor`, and `rounded` rounds one row. The caller rounds the result.
    The outputs' squared error is then the sum over rows of (factor[i, i] x rounding error)^2.
    """
    feedback = factor / factor.diagonal()
    moved, errors = exact * 1, exact * 0
    for first in range(0, len(exact), _INPUTS_AT_ONCE):
        last = min(first + _INPUTS_AT_ONCE, len(exact))
        if first:
            moved[first:last] += feedback[:first, first:last].T @ errors[:first]
        for index in range(first, last):
            moved[index] += feedback[first:index, index] @ errors[first:index]
            errors[index] = exact[index] - rounded(moved[index])
    return moved
