"""A student's products as the integers that `ttfs_layer` loads, and its spikes as levels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from blockspike.golden.ttfs.device import Integers
from blockspike.golden.ttfs.neuron import Layer, fold_signed_inputs
from blockspike.models.ttfs.arithmetic import weight_codes
from blockspike.models.ttfs.batches import Corpus
from blockspike.models.ttfs.layers import (
    BITS,
    FRACTION_BITS,
    UNIT,
    Activity,
    Coding,
    Projection,
    Run,
    Spikes,
    SpikingLinear,
)
from blockspike.models.ttfs.student import Student
from blockspike.support.errors import InputError


def integers(values: Tensor) -> Integers:
    return values.detach().cpu().numpy().astype(np.int64)


def sent_levels(spikes: Spikes) -> Integers:
    """The spikes' own levels, from 1 to T, with 0 for none."""
    return integers((spikes.levels + spikes.zero) * (spikes.levels != spikes.silent))


def received_spikes(levels: Integers, coding: Coding) -> Spikes:
    spikes = coding.spikes(torch.from_numpy(levels).to(coding.log_step))
    signed = torch.where(spikes.levels > 0, spikes.levels - spikes.zero, spikes.silent)
    return spikes._replace(levels=signed)


def product_layer(
    weights: Integers,
    inputs: Spikes,
    table: Integers,
    firing: tuple[Integers, int, Coding] | None = None,
) -> Layer:
    """`weights` on spikes coded as `inputs` are. `firing` is the bias, threshold and coding."""
    bias = firing[0] if firing else np.zeros(len(weights), np.int64)
    if inputs.silent:
        bias = fold_signed_inputs(bias, weights, BITS, FRACTION_BITS)
    input_zero = 0 if inputs.silent else inputs.zero * UNIT
    if not firing:
        return Layer(weights, bias, None, table, input_zero=input_zero)
    _, threshold, coding = firing
    return Layer(weights, bias, threshold, table, coding.zero > 0, coding.dead_zone, input_zero)


def projection_layer(projection: Projection, inputs: Spikes, table: Integers) -> Layer:
    weights = integers(weight_codes(projection.latent.detach(), projection.weight_bits))
    if not isinstance(projection, SpikingLinear):
        return product_layer(weights, inputs, table)
    bias, threshold = map(integers, projection.integers(inputs))
    return product_layer(weights, inputs, table, (bias, threshold.item(), projection.coding))


@dataclass(frozen=True, eq=False)
class Exported:
    layer: Layer
    #: Levels from 0 to T, one row for each token.
    inputs: Integers
    #: PyTorch's levels, or the membranes of a layer that does not fire.
    outputs: Integers


@torch.no_grad()
def export_layer(
    student: Student, name: str, corpus: Corpus, rows: Sequence[int], table: Integers
) -> Exported:
    """The layer `name`, and its spikes on these rows with `table` in every layer."""
    chosen = dict(student.named_modules()).get(name)
    if not isinstance(chosen, Projection):
        raise InputError(
            f"{name!r} is not a layer with trained weights; use blocks.N.query, .key, .value, "
            f".output, .expand or .contract, with N from 0 to {len(student.blocks) - 1}"
        )
    seen: list[Activity] = []

    def observe(layer: nn.Module, activity: Activity) -> None:
        if layer is chosen:
            seen.append(activity)

    corpus.predict(rows, lambda batch: student(batch, Run(lambda: table, observe))[0])
    outputs = [
        sent_levels(each.fired) if each.fired else integers(chosen.integrate(each.spikes, table))
        for each in seen
    ]
    inputs = [sent_levels(each.spikes) for each in seen]
    layer = projection_layer(chosen, seen[0].spikes, table)
    return Exported(layer, np.vstack(inputs), np.vstack(outputs))
