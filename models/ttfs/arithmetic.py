"""The student's arithmetic: exact integers forward, straight-through gradients backward."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import hardshrink


def best_processor() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def gradient_type(processor: torch.device) -> torch.dtype:
    """bfloat16 where the processor multiplies it natively; elsewhere it is far slower."""
    if processor.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def integer_product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T` for int8 matrices, as float32: exact while a sum stays below 2^24."""
    if left.device.type == "cpu" and torch.cpu._is_vnni_supported():
        return torch._int_mm(left, right.T).float()
    return left.float() @ right.float().T


def weight_codes(latent: Tensor, bits: int) -> Tensor:
    """Two's complement integers; one bit stands for -1 or +1."""
    if bits == 1:
        return (latent >= 0).to(torch.int8).mul_(2).sub_(1)
    return latent.round().clamp_(-(1 << bits - 1), (1 << bits - 1) - 1).to(torch.int8)


def through(value: Tensor, source: Tensor) -> Tensor:
    """Exactly `value`, with the gradient of `source`."""
    return value.detach() + (source - source.detach())


def rounded(value: Tensor) -> Tensor:
    return through(value.round(), value)


class _Clipped(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, source: Tensor, value: Tensor, low: float, high: float) -> Tensor:
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward((source >= low) & (source < high))
        return value

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient * ctx.saved_tensors[0], None, None, None


def fire(drive: Tensor, low: int, high: int, dead_zone: int | None = None) -> Tensor:
    """The level at which a falling threshold meets `drive`, the membrane in threshold steps."""
    levels = drive.detach().floor().clamp_(low, high)
    if dead_zone:
        levels = hardshrink(levels, dead_zone)
    return _Clipped.apply(drive, levels, low, high + 1)


def sign(drive: Tensor) -> Tensor:
    """+1 for a signed neuron that fires in the first half of its window, else -1."""
    return _Clipped.apply(drive, weight_codes(drive.detach(), 1).float(), -2, 2)


class _Integrate(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, levels: Tensor, latent: Tensor, responses: Tensor, bits: int, unit: int
    ) -> Tensor:
        codes = weight_codes(latent, bits)
        ctx.save_for_backward(levels, codes)
        ctx.unit = unit
        # Responses span 256 values, so a shift fits them to int8; a row of ones undoes it.
        shift = int(responses.min()) + 128
        shifted = torch.cat([responses - shift, torch.ones_like(responses[:1])]).to(torch.int8)
        sums = integer_product(shifted, codes)
        return sums[:-1].add(sums[-1], alpha=shift)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        kind = gradient_type(gradient.device)
        levels, codes = (saved.to(kind) for saved in ctx.saved_tensors)
        gradient = gradient.to(kind).mul(ctx.unit)
        return (gradient @ codes).float(), (gradient.T @ levels).float(), None, None, None


def integrate(levels: Tensor, latent: Tensor, responses: Tensor, bits: int, unit: int) -> Tensor:
    """Weights times the device's `responses`; the gradient is that of `unit * levels`."""
    return _Integrate.apply(levels, latent, responses, bits, unit)
