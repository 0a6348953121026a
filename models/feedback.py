"""Rounding a layer's weights so that its outputs, not its weights, stay close to float's.

Two steps, both from second moments of the layer's inputs. A ridge regression moves the weights so
that they undo what they can of the error already in those inputs. Then columns are rounded one at a
time, and each one's error is fed to the columns still to come, as GPTQ does (arXiv 2210.17323).
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from blockspike.golden.emulation import round_units
from blockspike.golden.rounding import encode_units
from blockspike.golden.tensor import BlockTensor
from blockspike.models.operators import linear
from blockspike.models.settings import Emulation

DAMPING = 0.01
CORRECTION = 0.5
_COLUMNS_AT_ONCE = 32


@dataclass(frozen=True)
class InputMoments:
    """What rounding needs to know of the inputs; layers that share inputs share it."""

    #: Weights become `weights + weights @ correction`.
    correction: Tensor
    #: Columns by falling input power, so that those that matter least take up the others' error.
    order: Tensor
    #: Row i: how much of the error in column order[i] each later column takes up.
    feedback: Tensor

    @staticmethod
    def of(exact: Tensor, emulated: Tensor) -> "InputMoments":
        """From the inputs in the float model and in the emulated one, a token a row."""
        seen = emulated.T.contiguous()
        gram = linear(seen, seen).double()
        drift = linear((exact - emulated).T.contiguous(), seen).double()
        power = gram.diagonal()
        order = power.argsort(descending=True, stable=True)
        power += DAMPING * (power.mean() or 1)
        # The inverse's upper Cholesky factor, without forming the inverse.
        backward = order.flip(0)
        lower = torch.linalg.cholesky(gram[backward][:, backward])
        identity = torch.eye(len(gram), dtype=gram.dtype)
        upper = torch.linalg.solve_triangular(lower, identity, upper=False).flip(0, 1)
        whitening = upper[:, order.argsort()].float()
        correction = CORRECTION * linear(linear(drift.float(), whitening), whitening.T)
        return InputMoments(correction, order, (upper / upper.diagonal()[:, None]).float())


def round_with_feedback(weight: Tensor, moments: InputMoments, emulation: Emulation) -> BlockTensor:
    """Ordinary blocks for `weight`, shaped out x in."""
    fmt, rounding = emulation.weights, emulation.rounding
    assert fmt is not None
    target = weight + linear(weight, moments.correction.T)
    # Exponents are settled first, which frees the order of the columns.
    exponents = emulation.quantize(fmt, target.numpy()).exponents
    order = moments.order.numpy()
    units = np.exp2(exponents.T[order // fmt.block_size].astype(float) - fmt.unit_bias, order="C")
    columns, feedback = target.numpy().T[order], moments.feedback.numpy()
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
    return BlockTensor(fmt, encode_units(np.abs(elements), elements < 0, fmt, rounding), exponents)
