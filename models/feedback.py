"""Rounding a layer's weights so that its outputs, not its weights, stay close to float's.

First a ridge regression moves the weights so that they undo what they can of the error already in
the layer's inputs and in the residual stream that it adds to. Then columns are rounded one at a
time, and each one's error is fed to the columns still to come, as GPTQ does.
"""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from blockspike.golden.emulation import round_units
from blockspike.golden.rounding import encode_units
from blockspike.golden.smoothing import Shifts, shifted, with_shifts
from blockspike.golden.tensor import BlockTensor
from blockspike.models.operators import linear
from blockspike.models.settings import Emulation
from blockspike.support.errors import InputError

# Shares of an input's power, added so that neither step fits the calibration text's accidents.
_DAMPING = 0.02
_RIDGE = 0.7
_FIRST_TOKEN_SHARE = 1 / 16
# Every layer sees the residual's error again, so each takes back a little; more fits noise.
_DRIFT_SHARE = 0.2
_DRIFT_LIMIT = 2
_COLUMNS_AT_ONCE = 32
# A channel that is quiet on the calibration text must not lose its weights.
_SHIFTS = (-1, 6)


class LayerInputs:
    """A layer's inputs in the float model and in the emulated one, the batch axis first."""

    def __init__(self, exact: Tensor, emulated: Tensor, shifts: Shifts | None = None) -> None:
        self.exact, self.emulated, self.shifts = exact, emulated, shifts
        self.emphasis = _emphasis(emulated)
        self._seen = self._by_channel(emulated)
        gram = linear(self._seen, self._seen)
        if not gram.isfinite().all():
            raise InputError("calibration met a NaN or an infinity; check the model and its inputs")
        power = torch.from_numpy(shifted(gram.diagonal().numpy(), shifts, -2))
        #: Columns by falling power, so that those that matter least take up the others' error.
        self.order = power.argsort(descending=True, stable=True)
        gram.diagonal().add_(_DAMPING * (gram.diagonal() + (gram.diagonal().mean() or 1) / 2))
        self._ridged = torch.linalg.cholesky(gram + torch.diag(_RIDGE * gram.diagonal()))
        # The upper Cholesky factor of the inverse, without forming the inverse.
        backward = self.order.flip(0)
        lower = torch.linalg.cholesky(gram[backward][:, backward])
        upper = torch.linalg.solve_triangular(lower, torch.eye(len(gram)), upper=False).flip(0, 1)
        #: Row i: how much of the error in column order[i] each later column takes up.
        self.feedback = upper / upper.diagonal()[:, None]

    @cached_property
    def correction(self) -> Tensor:
        """The matrix that best predicts the inputs' error from the emulated inputs."""
        return self.predictor(self.exact - self.emulated)

    def predictor(self, error: Tensor) -> Tensor:
        """The weights that best give `error`, one row of it a token, from the emulated inputs."""
        return torch.cholesky_solve(linear(self._seen, self._by_channel(error)), self._ridged).T

    def _by_channel(self, x: Tensor) -> Tensor:
        return (x * self.emphasis).reshape(-1, x.shape[-1]).T.contiguous()


def smoothing_shifts(inputs: Tensor) -> Shifts | None:
    """Powers of two that move half of each channel's excess level into its weights, if any."""
    levels = (inputs * _emphasis(inputs)).flatten(end_dim=-2).norm(dim=0)
    shifts = (levels / levels.median()).nan_to_num(1, 1).log2().div(2).round().clamp(*_SHIFTS)
    return shifts.numpy().astype(np.int8) if shifts.any() else None


def _emphasis(inputs: Tensor) -> Tensor:
    """A factor for each token, so that relative errors count and no giant token rules the rest."""
    sizes = inputs.norm(dim=-1, keepdim=True)
    emphasis = 1 / sizes.clamp(min=float(sizes.median()) / 10 or 1)
    if inputs.ndim == 3:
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
    fmt, rounding = emulation.weights, emulation.rounding
    assert fmt is not None
    target = _corrected(weight, inputs, drift)
    # Exponents are settled first, which frees the order of the columns.
    exponents = emulation.quantize(fmt, shifted(target.numpy(), inputs.shifts, 1)).exponents
    order = inputs.order.numpy()
    units = np.exp2(exponents.T[order // fmt.block_size].astype(float) - fmt.unit_bias, order="C")
    units *= shifted(np.ones(len(order)), inputs.shifts, -1)[order, None]
    columns, feedback = target.numpy().T[order], inputs.feedback.numpy()
    elements = np.empty_like(columns)
    for start in range(0, len(columns), _COLUMNS_AT_ONCE):
        for i in range(start, stop := min(start + _COLUMNS_AT_ONCE, len(columns))):
            # Finished rows of `columns` hold their errors.
            columns[i] -= feedback[start:i, i] @ columns[start:i]
            scaled = columns[i] / units[i]
            elements[i] = round_units(np.abs(scaled), scaled, fmt, rounding)
            columns[i] -= elements[i] * units[i]
        columns[stop:] -= feedback[start:stop, stop:].T @ columns[start:stop]
    elements = np.ascontiguousarray(elements[order.argsort()].T)
    codes = encode_units(np.abs(elements), elements < 0, fmt, rounding)
    return with_shifts(BlockTensor(fmt, codes, exponents), inputs.shifts)
