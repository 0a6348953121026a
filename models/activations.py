"""GELU where a model spells it out in arithmetic, so that no function call shows it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from blockspike.support.errors import InputError

#: "Quick GELU" is x * sigmoid(1.702 x), which the unit computes as a SiLU.
_QUICK = 1.702
#: The coefficient of x^3 in GELU's tanh form.
_CUBIC = 0.044715
_ERFS = (torch.erf, Tensor.erf, Tensor.erf_, torch.special.erf, torch.erfc, torch.special.ndtr)


def _gelu(input: Tensor) -> Tensor:
    return functional.gelu(input)


def quick_gelu(input: Tensor) -> Tensor:
    """Announces itself to a function mode, as PyTorch's own functions do."""
    if torch.overrides.has_torch_function((input,)):
        return torch.overrides.handle_torch_function(quick_gelu, (input,), input)
    return quick_gelu_from(functional.silu, input)


def quick_gelu_from(silu: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return silu(_QUICK * x) / _QUICK


def expose_gelus(model: nn.Module) -> None:
    """Make each module that is called a GELU, and computes one, do so in a single call."""
    ramp = torch.linspace(-12, 12, 97)[None]
    for module in model.modules():
        if "gelu" not in type(module).__name__.lower() or module.state_dict():
            continue
        try:
            given = module(ramp.clone())
        except Exception:  # then it is no function of one value
            continue
        for function in (_gelu, quick_gelu):
            # The tanh form is within 0.0005 of the exact one.
            if given.shape == ramp.shape and torch.allclose(given, function(ramp), 0, 1e-3):
                vars(module)["forward"] = function


def refuse_spelled_out_gelu(func: Any, args: tuple[Any, ...]) -> None:
    """Refuse a step that belongs to a GELU which `expose_gelus` could not find."""
    constants = (abs(arg) for arg in args if isinstance(arg, float))
    if func in _ERFS or any(constant in (_QUICK, _CUBIC) for constant in constants):
        raise InputError(
            "this model spells GELU out in arithmetic, which would stay in float; call "
            "torch.nn.functional.gelu there, or give the nonlinear unit only softmax"
        )
