"""Calibrating every layer in one forward pass.

The batch is run twice over: its first half stays in float and its second is emulated. Each layer is
rounded as the pass reaches it, so it sees the error of all the layers before it, and nothing need
be known of the model's structure.
"""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from blockspike.golden.tensor import BlockTensor
from blockspike.models.feedback import InputMoments, round_with_feedback
from blockspike.models.operators import Operators, through
from blockspike.models.projections import Projection
from blockspike.models.settings import Emulation
from blockspike.support.errors import InputError


class _Finished(Exception):
    """Every layer is rounded, and the rest of the pass would be wasted."""


def calibrate(
    model: nn.Module,
    layers: list[Projection],
    emulation: Emulation,
    batch: Tensor,
    store: Callable[[Projection, BlockTensor], object],
    done: Callable[[], object],
) -> None:
    """Call `store` with the blocks of each layer that the batch reaches; it sets the weights."""
    if not batch.ndim or not batch.numel():
        raise InputError("the calibration batch is empty; give inputs with the batch axis first")
    waiting = {layer.name for layer in layers}
    shared: tuple[Tensor, Tensor, InputMoments] | None = None

    def forward(layer: Projection, plain: Callable[[Tensor], Tensor], input: Tensor) -> Tensor:
        nonlocal shared
        exact, emulated = input.chunk(2) if len(input) % 2 == 0 else (input, input[:0])
        first = len(waiting) == len(layers)
        if len(exact) != len(emulated) or (first and not _alike(exact, emulated)):
            raise InputError(
                f"cannot calibrate {layer.name}: its input must be finite and have the batch "
                "as its first axis; convert without calibration"
            )
        if shared is None or shared[0] is not input:
            shared = None  # frees the last layer's inputs first
            if fmt := emulation.activations:
                emulated = through(partial(emulation.round, fmt), emulated)
            rows = (half.reshape(-1, input.shape[-1]) for half in (exact, emulated))
            shared = input, emulated, InputMoments.of(*rows)
        _, emulated, moments = shared
        exact = plain(exact)
        if layer.name in waiting:
            store(layer, round_with_feedback(layer.weight, moments, emulation))
            waiting.remove(layer.name)
            done()
        if not waiting:
            raise _Finished
        return torch.cat([exact, plain(emulated)])

    options = {"use_cache": False} if isinstance(model, PreTrainedModel) else {}
    with ExitStack() as stack, suppress(_Finished), Operators():
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        model.eval()
        for layer in layers:
            layer.module.forward = partial(forward, layer, layer.module.forward)  # type: ignore[method-assign]
            stack.callback(delattr, layer.module, "forward")
        model(torch.cat([batch, batch]), **options)


def _alike(a: Tensor, b: Tensor) -> bool:
    return torch.allclose(a, b, rtol=1e-3, atol=1e-4)
