"""The accelerator's workload: a slice of prefill, with both of its engines at work."""

import numpy as np

from blockspike.golden.accelerator.instructions import Floats, Output, Product, RowOperation, Sums
from blockspike.golden.accelerator.layout import layout_of, whole
from blockspike.golden.accelerator.program import Job, Window, link
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.tensor import quantize
from blockspike.golden.vector.spec import Operation
from blockspike.golden.workload import TOKENS, Operands, ProgramWorkload

#: Long enough that waiting for the first operands is a small part of the run.
_DEPTH, _GROUPS = 512, 20
#: How long the vector engine works, as a share of the product's cycles.
_VECTOR_SHARE = 2 / 3


def _job(spec: AcceleratorSpec, operands: Operands) -> tuple[Job, int]:
    """Encoded rows times weights. Meanwhile, other rows pass a function, a gate and an encoder."""
    layout, window, item = layout_of(spec), Window(spec), layout_of(spec).inputs
    rows = min(TOKENS, spec.output_words, spec.input_items // layout.period)
    most = min(whole(_DEPTH, spec.item_values), spec.input_items // rows)
    depth = max(most - most % layout.period, layout.period)
    length, width = depth * spec.item_values, _GROUPS * spec.breadth
    x, w = (
        np.hstack(list(tiles))[np.ix_(np.arange(count) % tiles.shape[1], np.arange(length))]
        for tiles, count in ((operands.inputs, rows), (operands.weights, width))
    )
    inputs = quantize(x, spec.activations)
    items = item.write(inputs.codes.reshape(rows, depth, *item.codes.shape), inputs.scales)
    product = {
        "inputs": window.add(items.swapaxes(0, 1)),
        "weights": window.add(layout.pack_weights(quantize(w, spec.weights))),
    }
    span = min(max(TOKENS, spec.item_values), spec.max_row)
    gated = whole(int(_VECTOR_SHARE * rows * depth * _GROUPS * spec.lanes), span)
    gate = {
        name: window.add(np.resize(values, (gated, span)).astype(np.float16))
        for name, values in (("x", operands.activations), ("y", operands.activations[::-1]))
    }
    window.begin_writable()
    multiply = Product(
        result_kind=Sums.SCORES,  # FP16, in which a large sum of unrelated tiles is no fault
        rows=rows,
        depth=depth,
        width=width,
        inputs_stride=rows * item.size,
        group_stride=layout.packed_bytes(depth),
        result=window.reserve(2 * rows * width),
        result_stride=2 * width,
        **product,
    )
    activate = RowOperation(
        operation=Operation.MULTIPLY,
        function=len(spec.nonlinear.functions),
        x_kind=Floats.FP16,
        y_kind=Floats.FP16,
        result_kind=Output.ACTIVATIONS,
        rows=gated,
        width=span,
        x_stride=2 * span,
        y_stride=2 * span,
        result=window.reserve(whole(span, spec.item_values) * gated * item.size),
        result_stride=item.size,
        piece_stride=gated * item.size,
        **gate,
    )
    return window.job(link(spec, [multiply, activate])), rows * length * width


WORKLOAD = ProgramWorkload("MAC", lambda spec: spec.rows * spec.columns, _job)
