"""The host's side of matrix products: NumPy operands to jobs, for the model or the Verilog."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockspike.golden.accelerator.instructions import MOST_ROWS, Output, RowOperation
from blockspike.golden.accelerator.layout import Octets, layout_of, whole
from blockspike.golden.accelerator.program import Window, link, place
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.formats import Format
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.ranges import check_not_tiny
from blockspike.golden.smoothing import input_shifts, shifted
from blockspike.golden.tensor import BlockTensor, as_blocks, from_block_rows, quantize, real_array
from blockspike.runtime.backends import Backend, GoldenBackend, run_job
from blockspike.runtime.chains import ChainPlan, LayerShape
from blockspike.runtime.tiling import Rows
from blockspike.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Layer:
    """function(x @ weights.T + bias). Weights are floats, or blocks in the weights' format."""

    weights: ArrayLike | BlockTensor
    bias: ArrayLike | None = None
    function: str | None = None
    #: Softmax only: row r of each matrix sees its first visible + r results. 1 is causal.
    visible: int = 0


class Driver:
    def __init__(self, backend: Backend | None = None) -> None:
        self.backend = backend or GoldenBackend()
        self.spec = self.backend.spec

    def matmul(
        self,
        x: ArrayLike,
        weights: ArrayLike | BlockTensor,
        bias: ArrayLike | None = None,
        function: str | None = None,
        visible: int = 0,
    ) -> NDArray[np.float32]:
        """function(x @ weights.T + bias), with weights shaped out x in."""
        return self.chain(x, [Layer(weights, bias, function, visible)])

    def chain(self, x: ArrayLike, layers: Sequence[Layer]) -> NDArray[np.float32]:
        """One layer after another, as one program."""
        values = real_array(x)
        if not layers or values.ndim == 0:
            raise InputError("a product needs at least one layer, and an input with an axis")
        weights = [encoded_weights(self.spec, layer.weights) for layer in layers]
        shapes = [
            LayerShape(
                w.shape[1], w.shape[0], k.bias is not None, k.function, k.visible, w.tensor_scale
            )
            for k, w in zip(layers, weights, strict=True)
        ]
        _check_widths(values.shape[-1], shapes)
        biases = [_bias(layer, shape) for layer, shape in zip(layers, shapes, strict=True)]
        if any(input_shifts(layer.weights) is not None for layer in layers[1:]):
            raise InputError(
                "the host must shift the inputs of smoothed weights; start a new chain with them"
            )
        rows = shifted(values.reshape(-1, values.shape[-1]), input_shifts(layers[0].weights), -1)
        shape = (*values.shape[:-1], shapes[-1].outputs)
        if not len(rows):
            return np.empty(shape, np.float32)
        check_not_tiny(rows, self.spec.activations)
        plan = ChainPlan(self.spec, len(rows), shapes, np.atleast_2d(values).shape[-2])
        job = plan.window.job(plan.program)
        _float_rows(job.memory, plan.input, *rows.shape)[:] = _as_float32(rows)
        for index, blocks in enumerate(weights):
            place(job.memory, plan.weights[index], layout_of(self.spec).pack_weights(blocks))
            place(job.memory, plan.biases[index], biases[index])
        run_job(self.backend, job)
        return _float_rows(job.memory, plan.result, len(rows), shape[-1]).reshape(shape).copy()

    def quantize(self, x: ArrayLike) -> BlockTensor:
        """`x` as the chip's encoder gives it."""
        spec, values, item = self.spec, real_array(x), layout_of(self.spec).inputs
        check_not_tiny(values, spec.activations)
        blocks, window = _as_float32(as_blocks(values, spec.rows)), Window(spec)
        count, stride = whole(len(blocks), spec.chain), 4 * spec.item_values
        source = window.reserve(count * stride)
        window.begin_writable()
        result = window.reserve(count * item.size)
        instructions = [
            RowOperation(
                result_kind=Output.ACTIVATIONS,
                rows=min(count - first, MOST_ROWS),
                width=spec.item_values,
                x=source + first * stride,
                x_stride=stride,
                result=result + first * item.size,
                result_stride=item.size,
            )
            for first in range(0, count, MOST_ROWS)
        ]
        job = window.job(link(spec, instructions))
        place(job.memory, source, blocks)
        run_job(self.backend, job)
        codes, scales = item.read(job.memory[result:][: count * item.size].reshape(-1, item.size))
        codes, scales = codes.reshape(-1, spec.rows)[: len(blocks)], scales.ravel()[: len(blocks)]
        return from_block_rows(spec.activations, codes, scales, values.shape)


def encoded_weights(spec: AcceleratorSpec, weights: ArrayLike | BlockTensor) -> BlockTensor:
    """A matrix shaped out x in, in the chip's format: floats are encoded, and blocks checked."""
    if not isinstance(weights, BlockTensor):
        rules: dict[str, Any] = {"rounding": spec.rounding, "scale_rule": spec.scale_rule}
        weights = quantize(weights, spec.weights, **rules)
    if weights.format != spec.weights:
        raise InputError(
            f"the weights are {_described(weights.format)}, but the accelerator takes "
            f"{_described(spec.weights)}"
        )
    if len(weights.shape) != 2:
        raise InputError(f"weights must be a matrix shaped out x in, not {weights.shape}")
    return weights


def _described(fmt: Format) -> str:
    rotation = ""
    if fmt.rotation:
        rotation = ", rotated as " + ("weights" if fmt.rotation.of_weights else "activations")
    return f"{fmt} in blocks of {fmt.block_size} with {fmt.exponent_bits} exponent bits{rotation}"


def _check_widths(given: int, shapes: Sequence[LayerShape]) -> None:
    for shape in shapes:
        if given != shape.inputs:
            raise InputError(
                f"rows of {given} values cannot meet weights shaped "
                f"{shape.outputs} x {shape.inputs}; weights are out x in"
            )
        if not (shape.inputs and shape.outputs):
            raise InputError("cannot multiply rows that hold no values")
        given = shape.outputs


def _bias(layer: Layer, shape: LayerShape) -> NDArray[np.float32]:
    if layer.bias is None:
        return np.empty(0, np.float32)
    given = real_array(layer.bias)
    if given.shape != (shape.outputs,):
        raise InputError(f"the bias must have {shape.outputs} values, not shape {given.shape}")
    if layer.function == SOFTMAX.name:  # a mask, which the chip must not take for an overflow
        given = np.maximum(given, np.finfo(np.float32).min)
    with np.errstate(over="ignore"):  # the chip reports an infinite sum
        return given.astype(np.float32)


def _float_rows(memory: Octets, rows: Rows, count: int, width: int) -> NDArray[np.float32]:
    return np.ndarray((count, width), np.float32, memory, rows.address, (rows.stride, 4))


def _as_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    """FP32 values that quantise as the given ones do: an inexact one gets an odd last bit."""
    with np.errstate(over="ignore"):
        narrow = np.ascontiguousarray(values, np.float32)
    if np.can_cast(values.dtype, np.float32):
        return narrow
    if (np.isinf(narrow) & np.isfinite(values)).any():
        raise InputError("a value is beyond FP32, which the accelerator takes; scale the input")
    bits = narrow.view(np.uint32)
    inexact = (narrow != values) & np.isfinite(narrow)
    return ((bits - (np.abs(narrow) > np.abs(values))) | inexact).view(np.float32)
