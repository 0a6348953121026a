"""A trained layer as the integers that `ttfs_layer` loads, with the spikes that PyTorch gave."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from blockspike.golden.ttfs.device import Integers
from blockspike.golden.ttfs.neuron import Layer, fold_signed_inputs
from blockspike.models.ttfs.arithmetic import weight_codes
from blockspike.models.ttfs.batches import Corpus
from blockspike.models.ttfs.evaluation import EVALUATION_TOKENS
from blockspike.models.ttfs.layers import BITS, FRACTION_BITS, Activity, Run, SpikingLinear
from blockspike.models.ttfs.student import Student
from blockspike.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Exported:
    layer: Layer
    #: Levels from 0 to T, one row for each token.
    inputs: Integers
    outputs: Integers


@torch.no_grad()
def export_layer(
    student: Student, name: str, corpus: Corpus, rows: Sequence[int], table: Integers
) -> Exported:
    """The layer `name`, and its spikes on these rows with `table` in every layer."""
    firing = {n: m for n, m in student.named_modules() if isinstance(m, SpikingLinear)}
    if name not in firing:
        raise InputError(
            f"{name!r} is not a layer that fires; use blocks.N.query, .key, .value or .expand, "
            f"with N from 0 to {len(student.blocks) - 1}"
        )
    chosen = firing[name]
    seen: list[Activity] = []

    def observe(layer: nn.Module, activity: Activity) -> None:
        if layer is chosen:
            seen.append(activity)

    for group in corpus.groups(rows, EVALUATION_TOKENS):
        student(corpus.batch(group), Run(lambda: table, observe))
    weights = _integers(weight_codes(chosen.latent, chosen.weight_bits))
    bias, threshold = map(_integers, chosen.integers(seen[0].spikes))
    bias = fold_signed_inputs(bias, weights, BITS, FRACTION_BITS)
    inputs = torch.cat([activity.spikes.levels - activity.spikes.silent for activity in seen])
    fired = torch.cat([activity.fired for activity in seen if activity.fired is not None])
    return Exported(
        Layer(weights, bias, threshold.item(), table, signed=chosen.coding.low < 0),
        _integers(inputs),
        _integers(fired - chosen.coding.low),
    )


def _integers(values: Tensor) -> Integers:
    return values.cpu().numpy().astype(np.int64)
