"""Fitting Olive or an Oltron-style scheme to a model's linear layers."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from blockspike.golden.baselines.schemes import Rounder, Scheme
from blockspike.models.projections import Projection
from blockspike.support.errors import InputError


def fit_layers(
    scheme: Scheme, model: nn.Module, projections: Sequence[Projection], calibration: Tensor
) -> dict[str, Rounder]:
    """Round each layer's weights in place, and say how to round its inputs.

    Input scales and channels are fitted to what the float model gives the layer on `calibration`.
    """
    rounders: dict[str, Rounder] = {}
    last: list[Any] = []

    def fit(name: str, _: nn.Module, args: Sequence[Tensor], kwargs: dict[str, Tensor]) -> None:
        x = (*args, *kwargs.values())[0]
        if not x.isfinite().all():
            raise InputError(f"calibration met a NaN or an infinity in the input of {name}")
        # Queries, keys and values are projections of one input.
        if not (last and torch.equal(last[0], x)):
            last[:] = x.clone(), scheme.fit_inputs(x.reshape(-1, x.shape[-1]).numpy())
        rounders.setdefault(name, last[1])

    with ExitStack() as restore, torch.no_grad():
        for module in model.modules():
            restore.callback(setattr, module, "training", module.training)
        model.eval()
        for layer in projections:
            hook = partial(fit, layer.name)
            restore.enter_context(layer.module.register_forward_pre_hook(hook, with_kwargs=True))
        if isinstance(model, PreTrainedModel):  # the head's logits would take the most memory
            model.base_model(calibration, use_cache=False)
        if len(rounders) < len(projections):
            model(calibration)
    if missed := [layer.name for layer in projections if layer.name not in rounders]:
        raise InputError(f"calibration never called {missed[0]}; leave it in float with --skip")
    for layer in projections:
        layer.weight.copy_(torch.from_numpy(scheme.round_weights(layer.weight.numpy())))
    return rounders
