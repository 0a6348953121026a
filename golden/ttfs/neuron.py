"""Neurons that integrate spikes and then fire once, against a falling threshold.

Activations are held as levels: a spike at step k is the level T - k, and no spike is 0. A signed
activation is its level less (T + 1) / 2. With a dead zone, no spike is a signed zero instead: the
steps around the middle send nothing, and the last step sends every neuron that is left.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from blockspike.golden.ttfs.device import Integers, step_count


def zero_level(bits: int, signed: bool) -> int:
    """The level that stands for zero."""
    return 1 << bits - 1 if signed else 0


def threshold_schedule(threshold: int, bits: int, signed: bool) -> Integers:
    """The threshold at each step, where `threshold` is the membrane's worth of one output level."""
    return threshold * (np.arange(step_count(bits), 0, -1) - zero_level(bits, signed))


def fire(
    membranes: Integers, threshold: int, bits: int, signed: bool, dead_zone: int | None = None
) -> Integers:
    """Each neuron's level: that of the first step whose threshold its membrane reaches."""
    levels = np.zeros_like(membranes)
    for step, height in enumerate(threshold_schedule(threshold, bits, signed)):
        levels[(levels == 0) & (membranes >= height)] = step_count(bits) - step
    if dead_zone is not None:
        levels[levels == 0] = 1
        levels[abs(levels - zero_level(bits, True)) <= dead_zone] = 0
    return levels


def responses(table: Integers, levels: ArrayLike, input_zero: int = 0) -> Integers:
    return np.append(table - input_zero, 0)[::-1][np.asarray(levels)]


def fold_signed_inputs(
    bias: Integers, weights: Integers, bits: int, fraction_bits: int
) -> Integers:
    """The biases with which a layer reads its input levels as signed activations."""
    return bias - (weights.sum(1) * zero_level(bits, True) << fraction_bits)


@dataclass(frozen=True, eq=False)
class Layer:
    """What a `ttfs_layer` is loaded with. Biases and threshold count as table entries do."""

    #: Neurons by inputs. One-bit weights are -1 or +1.
    weights: Integers
    bias: Integers
    #: None for neurons that do not fire, but have their membranes read out.
    threshold: int | None
    table: Integers
    signed: bool = False
    #: Signed outputs of at most this magnitude send no spike. None for the papers' coding.
    dead_zone: int | None = None
    #: Taken from each spike's table entry: zero's own entry, for inputs that have a dead zone.
    input_zero: int = 0

    def respond(self, levels: ArrayLike) -> Integers:
        """The output levels, or the membranes, for input levels shaped (windows, inputs)."""
        membranes = responses(self.table, levels, self.input_zero) @ self.weights.T + self.bias
        if self.threshold is None:
            return membranes
        bits = len(self.table).bit_length()
        return fire(membranes, self.threshold, bits, self.signed, self.dead_zone)
