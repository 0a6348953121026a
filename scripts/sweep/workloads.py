"""What each kind of unit counts as one operation, and its input traffic for real operands."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from blockspike.golden.linear.dot_core import DotCoreSpec
from blockspike.golden.linear.operands import OperandSpec
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.nonlinear.model import padded_bits
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.nonlinear.traffic import row_beats
from blockspike.golden.tensor import BlockTensor, quantize
from blockspike.golden.traffic import Traffic
from blockspike.scripts.sweep.operands import DEPTH, OUTPUTS, TOKENS, Operands

_BEATS = 256


@dataclass(frozen=True)
class Workload:
    operation: str
    #: Operations in each beat of `i`, which the unit takes every cycle.
    per_cycle: Callable[[Any], int]
    traffic: Callable[[Any, Operands], Traffic]


def _row_pairs(operands: Operands, rows_per_tile: int) -> tuple[Any, Any]:
    """Rows of inputs, and for each a row of weights from the same layer."""
    inputs = operands.inputs[:, :: TOKENS // rows_per_tile]
    weights = operands.weights[:, :: OUTPUTS // rows_per_tile]
    return inputs.reshape(-1, DEPTH), weights.reshape(-1, DEPTH)


def _block_pairs(
    spec: OperandSpec, operands: Operands, rows_per_tile: int
) -> tuple[BlockTensor, BlockTensor]:
    inputs, weights = _row_pairs(operands, rows_per_tile)
    return quantize(inputs, spec.a), quantize(weights, spec.b)


def _dot_core(spec: DotCoreSpec, operands: Operands) -> Traffic:
    a, b = _block_pairs(spec, operands, rows_per_tile=8)
    shape = (max(_BEATS, a.codes.size // 8 // spec.lanes), spec.lanes)
    return {"i": {"a": np.resize(a.codes, shape), "b": np.resize(b.codes, shape)}}


def _nonlinear(spec: NonlinearSpec, operands: Operands) -> Traffic:
    function = spec.functions[0]
    values = operands.scores if function is SOFTMAX else operands.activations
    length = min(spec.max_row, max(TOKENS, spec.lanes))
    rows = np.resize(values, (_BEATS // -(-length // spec.lanes), length))
    return {"i": row_beats(function, padded_bits(rows, spec.lanes), spec)}


WORKLOADS = {
    "dot_core": Workload("MAC", lambda spec: spec.lanes, _dot_core),
    "nonlinear": Workload("value", lambda spec: spec.lanes, _nonlinear),
}
