"""Rounding a layer's weights so that its outputs, not its weights, stay close to float's.

First a ridge regression moves the weights so that they undo what it can of the error already in
the layer's inputs and in the residual stream that it adds to. Then they are rounded a block at a
time, and each column's error is fed to the columns still to come, as GPTQ does.
"""

from functools import cached_property, partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blockspike.golden.formats import Format
from blockspike.golden.ranges import check_not_too_large, tensor_scales
from blockspike.golden.rounding import choose_scales, encode_units, round_units
from blockspike.golden.rows import Floats, padded
from blockspike.golden.smoothing import Shifts, shifted, with_shifts
from blockspike.golden.tensor import BlockTensor, from_block_rows, scales_shape
from blockspike.models.gptq import spread_errors, upper_factor
from blockspike.models.settings import Emulation
from blockspike.models.tensors import linear
from blockspike.support.errors import InputError

# Shares of an input's power, added so that neither step fits the calibration text's accidents.
_DAMPING = 0.02
_RIDGE = 0.2
_FIRST_TOKEN_SHARE = 1 / 16
# Every layer sees the residual's error again, so each takes back a little; more fits noise.
_DRIFT_SHARE = 0.2
_DRIFT_LIMIT = 2
# A channel that is quiet on the calibration text must not lose its weights.
_SHIFTS = (-1, 6)
_ROWS_AT_ONCE = 2048


class LayerInputs:
    """A layer's inputs in the float model and in the emulated one: samples x tokens x channels."""

    def __init__(self, exact: Tensor, emulated: Tensor, shifts: Shifts | None, fmt: Format) -> None:
        self.exact, self.emulated, self.shifts = exact, emulated, shifts
        self.emphasis = _emphasis(emulated)
        self._seen = self._by_channel(emulated)
        gram = sum((linear(part, part) for part in self._seen), torch.zeros(()))
        if not gram.isfinite().all():
            raise InputError("calibration met a NaN or an infinity; check the model and its inputs")
        gram.diagonal().add_(_DAMPING * (gram.diagonal() + (gram.diagonal().mean() or 1) / 2))
        self._ridged = torch.linalg.cholesky(gram + torch.diag(_RIDGE * gram.diagonal()))
        stored = _as_stored(gram.numpy(), shifts, fmt)
        power = stored.diagonal().reshape(-1, fmt.block_size)
        #: The stored columns, a block a row. Those of least power come last, and take up the error.
        self.order = np.argsort(-power, axis=1, stable=True)
        self.order += np.arange(0, power.size, fmt.block_size)[:, None]
        self.order = self.order[np.argsort(-power.sum(1), stable=True)]
        order = torch.from_numpy(self.order.reshape(-1))
        self.factor = upper_factor(torch.from_numpy(stored), order).numpy()

    @cached_property
    def correction(self) -> Tensor:
        """The matrix that best predicts the inputs' error from the emulated inputs."""
        return self.predictor(self.exact - self.emulated)

    def predictor(self, error: Tensor) -> Tensor:
        """The weights that best give `error`, one row of it a token, from the emulated inputs."""
        products = map(linear, self._seen, self._by_channel(error))
        return torch.cholesky_solve(sum(products, torch.zeros(())), self._ridged).T

    def _by_channel(self, x: Tensor) -> list[Tensor]:
        """Weighted by emphasis, one channel a row, in parts that fit the processor's cache."""
        rows, emphasis = x.flatten(end_dim=1), self.emphasis.flatten(end_dim=1)
        parts = zip(rows.split(_ROWS_AT_ONCE), emphasis.split(_ROWS_AT_ONCE), strict=True)
        return [(part * factors).T.contiguous() for part, factors in parts]


def _as_stored(gram: Floats, shifts: Shifts | None, fmt: Format) -> Floats:
    """The Gram matrix of the inputs that the stored weights meet: shifted, padded and rotated."""
    gram = shifted(shifted(gram, shifts, -1).T, shifts, -1)
    stored = padded(padded(gram, _run_length(fmt)).T, _run_length(fmt)).copy()
    padding = np.arange(len(gram), len(stored))
    stored[padding, padding] = _DAMPING * gram.diagonal().mean()  # it holds rounding error
    # The inputs' rotation is the inverse of the weights', and both are symmetric.
    return fmt.rotation.undo(fmt.rotation.undo(stored).T) if fmt.rotation else stored


def _run_length(fmt: Format) -> int:
    return max(fmt.block_size, fmt.rotation.size if fmt.rotation else 1)


def smoothing_shifts(inputs: Tensor) -> Shifts | None:
    """Powers of two that move half of each channel's excess level into its weights, if any."""
    levels = (inputs * _emphasis(inputs)).flatten(end_dim=-2).norm(dim=0)
    shifts = (levels / levels.median()).nan_to_num(1, 1).log2().div(2).round().clamp(*_SHIFTS)
    return shifts.numpy().astype(np.int8) if shifts.any() else None


def _emphasis(inputs: Tensor) -> Tensor:
    """A factor for each token, so that relative errors count and no giant token rules the rest."""
    sizes = inputs.norm(dim=-1, keepdim=True)
    emphasis: Tensor = 1 / sizes.clamp(min=float(sizes.median()) / 10 or 1)
    # A sequence's first token is unlike the others, and all of them attend to it.
    emphasis[:, 0] *= max(_FIRST_TOKEN_SHARE * inputs.shape[1], 1) ** 0.5
    return emphasis


def _corrected(weight: Tensor, inputs: LayerInputs, drift: Tensor | None) -> Tensor:
    if drift is None:
        return weight + linear(weight, inputs.correction.T)
    # A few tokens carry a huge residual, whose error would rule the regression.
    sizes = drift.norm(dim=-1, keepdim=True) * inputs.emphasis
    drift = _DRIFT_SHARE * drift * (_DRIFT_LIMIT * sizes.median() / sizes).nan_to_num().clamp(max=1)
    return weight + inputs.predictor(linear(inputs.exact - inputs.emulated, weight) + drift)


def round_with_feedback(
    weight: Tensor, inputs: LayerInputs, emulation: Emulation, drift: Tensor | None
) -> BlockTensor:
    """Ordinary blocks for `weight`, shaped out x in.

    `drift` is the error of the residual stream that the layer's output is added to, if any.
    """
    fmt = emulation.weights
    assert fmt is not None
    target = padded(
        shifted(_corrected(weight, inputs, drift).numpy(), inputs.shifts, 1), _run_length(fmt)
    )
    if fmt.rotation:
        target = fmt.rotation.apply(target).astype(np.float32)
    outer, size = tensor_scales(target, fmt), fmt.block_size
    exact = target.T[inputs.order.reshape(-1)]
    feedback, errors = inputs.factor / inputs.factor.diagonal(), np.empty_like(exact)
    codes = np.empty(exact.shape, fmt.code_dtype)
    scales = np.empty((len(inputs.order), len(target)), np.int32)
    for index, columns in enumerate(inputs.order):
        done, here = slice(index * size), slice(index * size, (index + 1) * size)
        # The block's best values, given the errors of the blocks before it.
        pull = np.linalg.inv(feedback[here, here].T) @ feedback[done, here].T
        wanted = exact[here] + pull @ errors[done]
        elements, fields = _round_block(wanted, inputs.factor[here, here], emulation, outer)
        errors[here] = exact[here] - elements * fmt.units(fields, outer)
        codes[columns] = encode_units(np.abs(elements), elements < 0, fmt, emulation.rounding)
        scales[columns[0] // size] = fields
    blocks = scales_shape(weight.shape, fmt)[-1]
    rows = codes[: blocks * size].T.reshape(-1, size)
    tensor = from_block_rows(fmt, rows, scales[:blocks].T.copy(), tuple(weight.shape), outer)
    return with_shifts(tensor, inputs.shifts)


def _round_block(
    wanted: Floats, factor: Floats, emulation: Emulation, tensor_scale: float
) -> tuple[Floats, NDArray[np.int32]]:
    """The elements and the scale field of each column of `wanted`, which is one output's block.

    A search rounds it under each neighbouring scale, feedback and all, and keeps the best.
    """
    fmt, rule = emulation.weights, emulation.weights_rule(calibrated=True)
    assert fmt is not None and rule is not None
    blocks, search = np.ascontiguousarray(wanted.T), rule == "search"
    first = choose_scales(
        np.abs(blocks),
        blocks,
        fmt,
        emulation.rounding,
        "nearest" if search else rule,
        emulation.exponent_offset,
        tensor_scale,
    )
    check_not_too_large(blocks, first, fmt)
    steps = np.array([0, *(fmt.scale.neighbours() if search else ())], np.int32)[:, None]
    fields = np.where(first > 0, (first + steps).clip(1, fmt.scale.nan - 1), first)
    units = fmt.units(fields, tensor_scale)
    scaled: Floats = np.divide(wanted[:, None], units.clip(np.finfo("f4").tiny).astype(np.float32))
    scaled *= units > 0
    rounded = partial(_rounded, fmt, emulation.rounding)
    moved = spread_errors(scaled.reshape(len(wanted), -1), factor, rounded)
    elements = rounded(moved)
    losses = (factor.diagonal() ** 2 @ np.square(moved - elements)).reshape(fields.shape)
    best = (losses * units**2).argmin(0) * len(blocks) + np.arange(len(blocks))
    return elements[:, best], fields.reshape(-1)[best]


def _rounded(fmt: Format, rounding: str, units: Floats) -> Floats:
    return round_units(np.abs(units), units, fmt, rounding)
