"""The nonlinear unit's workload: rows of attention scores, or of an activation's inputs."""

import numpy as np

from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.nonlinear.model import padded_bits
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.nonlinear.traffic import row_beats
from blockspike.golden.traffic import Traffic
from blockspike.golden.workload import BEATS, TOKENS, Operands, Workload


def _rows(spec: NonlinearSpec, operands: Operands) -> Traffic:
    """Of several functions, the first is measured."""
    function = spec.functions[0]
    values = operands.scores if function is SOFTMAX else operands.activations
    length = min(spec.max_row, max(TOKENS, spec.lanes))
    rows = np.resize(values, (BEATS // -(-length // spec.lanes), length))
    return {"i": row_beats(function, padded_bits(rows, spec.lanes), spec)}


WORKLOAD = Workload("value", lambda spec: spec.lanes, _rows)
