"""What Olive and an Oltron-style scheme do to a linear layer. Both are fitted to sample inputs."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.baselines.grids import Grid
from blockspike.golden.formats import Format
from blockspike.golden.rounding import round_units
from blockspike.golden.rows import Floats
from blockspike.support.errors import InputError

Rounder = Callable[[Floats], Floats]

# Olive's values, in halves of an integer step.
_OUTLIERS = (24, 32, 48, 64, 96, 128, 192)
OLIVE_INTEGERS = Grid((0, 2, 4, 6, 8, 10, 12, 14), _OUTLIERS)
OLIVE_FLINT = Grid((0, 1, 2, 3, 4, 6, 8, 16), _OUTLIERS)
OLIVE_RATIOS = np.arange(75, 250, 2) / 100

INT4 = Grid(tuple(range(8)))
E5M2 = Format.parse("mxfp8_e5m2")
_CLIPS = np.arange(20, 101, 2) / 100
DEFAULT_SHARE = 5


@dataclass(frozen=True)
class Olive:
    """Four bits and no blocks: a scale for each output channel, and one for all activations."""

    def __str__(self) -> str:
        return "olive"

    def round_weights(self, weights: Floats) -> Floats:
        return _olive_rounder(weights, axis=1)(weights)

    def fit_inputs(self, samples: Floats) -> Rounder:
        """How to round the inputs of a layer, given samples of them with one token a row."""
        return _olive_rounder(samples, axis=None)


def _olive_rounder(rows: Floats, axis: int | None) -> Rounder:
    """The better grid at its best scale: one for each row, or with no axis one for them all."""
    levels = _or_one(np.abs(rows.mean(axis)) + 3 * rows.std(axis))
    options = []
    for grid in (OLIVE_INTEGERS, OLIVE_FLINT):
        gains = grid.gains(rows, np.broadcast_to(levels, len(rows)), OLIVE_RATIOS)
        if axis is None:
            gains = gains.sum(axis=0)
        steps = levels * OLIVE_RATIOS[gains.argmax(axis=-1)] / grid.normals[-1]
        options.append((gains.max(axis=-1).sum(), grid, np.asarray(steps, np.float32)[..., None]))
    _, grid, steps = max(options, key=lambda option: option[0])
    return partial(_on_grid, grid, steps)


@dataclass(frozen=True)
class Oltron:
    """INT4 with a scale for each output channel and each token; the loudest channels are E5M2."""

    #: The share of each layer's input channels that are FP8, in percent.
    share: int = DEFAULT_SHARE

    def __str__(self) -> str:
        return "oltron" if self.share == DEFAULT_SHARE else f"oltron_{self.share}"

    def round_weights(self, weights: Floats) -> Floats:
        peaks = _or_one(np.abs(weights).max(axis=1))
        clips = _CLIPS[INT4.gains(weights, peaks, _CLIPS).argmax(axis=1)]
        return _on_grid(INT4, (peaks * clips / 7).astype(np.float32)[:, None], weights)

    def fit_inputs(self, samples: Floats) -> Rounder:
        """How to round the inputs of a layer, given samples of them with one token a row."""
        count = math.ceil(samples.shape[1] * self.share / 100)
        chosen = np.argsort(-np.abs(samples).max(axis=0), kind="stable")[:count]
        ordinary, peaks = _ordinary(samples, chosen)
        # Each token counts alike, so that a few huge ones do not set every token's clipping.
        gains = INT4.gains(ordinary / peaks, np.ones(len(samples), np.float32), _CLIPS)
        return partial(_round_tokens, chosen, float(_CLIPS[gains.sum(axis=0).argmax()]))


def _ordinary(x: Floats, chosen: NDArray[np.intp]) -> tuple[Floats, Floats]:
    """`x` without its chosen channels, and the largest magnitude left in each token."""
    ordinary = x.copy()
    ordinary[..., chosen] = 0
    peaks = np.abs(ordinary).max(axis=-1, keepdims=True)
    return ordinary, _or_one(np.where(peaks == 0, np.abs(x).max(axis=-1, keepdims=True), peaks))


def _round_tokens(chosen: NDArray[np.intp], clip: float, x: Floats) -> Floats:
    ordinary, peaks = _ordinary(x, chosen)
    steps = peaks * (clip / 7)
    result, fine = _on_grid(INT4, steps, ordinary), steps * 2.0**-E5M2.point
    loud = np.ascontiguousarray(x[..., chosen] / fine)
    rounded = round_units(np.abs(loud), loud, E5M2, "nearest-even") * fine
    result[..., chosen] = np.where(np.isfinite(x[..., chosen]), rounded, np.nan)
    return result


def _on_grid(grid: Grid, steps: Any, x: Floats) -> Floats:
    values: Floats = grid.round(x / steps) * steps
    return values


def _or_one(levels: Any) -> Floats:
    return np.where(levels == 0, np.float32(1), levels)


Scheme = Olive | Oltron


def find_scheme(name: object) -> Scheme | None:
    """The scheme called `olive`, `oltron`, or `oltron_P` for P percent of FP8 channels, if any."""
    text = str(name).strip().lower()
    if text == "olive":
        return Olive()
    if not (match := re.fullmatch(r"oltron(?:_(.*))?", text)):
        return None
    share = DEFAULT_SHARE if match[1] is None else match[1]
    if not re.fullmatch(r"[0-4]?\d|50", str(share)):
        raise InputError(f"{name}: give the share of FP8 channels as a whole percent from 0 to 50")
    return Oltron(int(share))
