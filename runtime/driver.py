"""The host's side: NumPy operands to commands, for the model or the Verilog."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockspike.golden.accelerator.commands import (
    LARGEST_SIZE,
    Command,
    Header,
    Opcode,
    Reply,
    Start,
    Status,
)
from blockspike.golden.accelerator.machine import Machine
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.smoothing import input_shifts, shifted
from blockspike.golden.tensor import BlockTensor, as_blocks, from_blocks, quantize, real_array
from blockspike.runtime.tiling import LayerShape, Step, passes, steps
from blockspike.support.errors import InputError

_REMEDIES = {
    Status.BLOCK_OVERFLOW: "a value is too large for the shared exponent; "
    "use exponent_bits=8 (--exponent-bits 8)",
    Status.FP16_OVERFLOW: "a result ahead of a nonlinear function is beyond FP16's 65504; "
    "scale the operands",
    Status.FP32_OVERFLOW: "a sum is beyond FP32's range; scale the operands",
}


class Backend(Protocol):
    spec: AcceleratorSpec

    def execute(self, commands: Iterable[Command]) -> Iterable[Reply]:
        """One reply for each command, in order."""


class GoldenBackend:
    """The NumPy model. Tiling never changes a result, so it plans for buffers that suit BLAS."""

    def __init__(self, spec: AcceleratorSpec | None = None) -> None:
        spec = spec or AcceleratorSpec()
        room = {"input_blocks": (1 << 22) // spec.rows, "output_words": (1 << 21) // spec.columns}
        self.spec = replace(spec, **room)  # type: ignore[arg-type]

    def execute(self, commands: Iterable[Command]) -> Iterator[Reply]:
        return map(Machine(self.spec).run, commands)


@dataclass(frozen=True, eq=False)
class Layer:
    """function(x @ weights.T + bias). Weights are floats, or blocks in the weights' format."""

    weights: ArrayLike | BlockTensor
    bias: ArrayLike | None = None
    function: str | None = None
    #: Softmax only: row r sees its first visible + r results, so 1 is the usual causal mask.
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
        """One layer after another. Results stay on the chip wherever a row of them fits."""
        values = real_array(x)
        if not layers or values.ndim == 0:
            raise InputError("a product needs at least one layer, and an input with an axis")
        ready = [self._prepared(layer) for layer in layers]
        shapes = [shape for shape, _, _ in ready]
        widths = [values.shape[-1], *(shape.outputs for shape in shapes)]
        for (given, _), shape in zip(pairwise(widths), shapes, strict=True):
            if given != shape.inputs:
                raise InputError(
                    f"rows of {given} values cannot meet weights shaped "
                    f"{shape.outputs} x {shape.inputs}; weights are out x in"
                )
        if 0 in widths:
            raise InputError("cannot multiply rows that hold no values")
        if any(input_shifts(layer.weights) is not None for layer in layers[1:]):
            raise InputError(
                "the host must shift the inputs of smoothed weights; start a new chain with them"
            )
        rows = shifted(values.reshape(-1, widths[0]), input_shifts(layers[0].weights), -1)
        for span in passes(self.spec, shapes):
            rows = self._run_pass(rows, ready[span])
        return rows.reshape(*values.shape[:-1], widths[-1])

    def quantize(self, x: ArrayLike) -> BlockTensor:
        """`x` as the input encoder gives it."""
        spec, values = self.spec, real_array(x)
        blocks, step = as_blocks(values, spec.rows), min(spec.input_blocks, LARGEST_SIZE)
        spans = [slice(start, start + step) for start in range(0, len(blocks), step)]

        def commands() -> Iterator[Command]:
            for span in spans:
                header = Header(Opcode.LOAD, rows=len(blocks[span]), depth=1)
                yield Command(header, values=_as_float32(blocks[span]))
                yield Command(replace(header, opcode=Opcode.READ))

        codes, exponents = np.empty(blocks.shape, spec.a.code_dtype), np.empty(len(blocks), "u1")
        read = (reply.blocks for reply in self._execute(commands()) if reply.blocks is not None)
        for span, encoded in zip(spans, read, strict=True):
            codes[span], exponents[span] = encoded.codes, encoded.exponents[:, 0]
        *leading, length = values.shape or (1,)
        grid = exponents.reshape(*leading, -(-length // spec.rows))
        return BlockTensor(spec.activations, from_blocks(codes, values.shape), grid)

    def _execute(self, commands: Iterable[Command]) -> Iterator[Reply]:
        for reply in self.backend.execute(commands):
            for flag in reply.status:
                raise InputError(_REMEDIES.get(flag, f"the accelerator reported {flag.name}"))
            yield reply

    def _prepared(self, layer: Layer) -> tuple[LayerShape, BlockTensor, NDArray[np.float32] | None]:
        weights, wanted = layer.weights, self.spec.weights
        if not isinstance(weights, BlockTensor):
            weights = quantize(weights, wanted, rounding=self.spec.rounding)
        if (found := weights.format) != wanted:
            raise InputError(
                f"the weights are {found} in blocks of {found.block_size} with "
                f"{found.exponent_bits} exponent bits, but the accelerator takes {wanted} in "
                f"blocks of {wanted.block_size} with {wanted.exponent_bits}"
            )
        if len(weights.shape) != 2:
            raise InputError(f"weights must be a matrix shaped out x in, not {weights.shape}")
        outputs, inputs = weights.shape
        bias = None
        if layer.bias is not None:
            given = real_array(layer.bias)
            if given.shape != (outputs,):
                raise InputError(f"the bias must have {outputs} values, not shape {given.shape}")
            with np.errstate(over="ignore"):  # the accelerator reports an infinite sum
                bias = given.astype(np.float32)
        shape = LayerShape(inputs, outputs, bias is not None, layer.function, layer.visible)
        return shape, weights, bias

    def _run_pass(self, x: NDArray[Any], layers: Sequence[Any]) -> NDArray[np.float32]:
        shapes = [shape for shape, _, _ in layers]
        results = np.empty((len(x), shapes[-1].outputs), np.float32)
        plan = list(steps(self.spec, len(x), shapes)) if len(x) else []
        commands = (self._command(step, x, *layers[step.layer][1:]) for step in plan)
        for step, reply in zip(plan, self._execute(commands), strict=True):
            if reply.results is not None:
                tile = results[step.row :, step.column :][: step.header.rows, : step.header.width]
                tile[:] = reply.results[:, : step.header.width]
        return results

    def _command(self, step: Step, x: NDArray[Any], weights: BlockTensor, bias: Any) -> Command:
        header, size = step.header, self.spec.rows
        blocks = slice(step.block, step.block + header.depth)
        values = slice(blocks.start * size, blocks.stop * size)
        if header.opcode == Opcode.LOAD:
            tile = x[step.row : step.row + header.rows, values]
            return Command(header, values=_as_float32(as_blocks(tile, size)))
        columns = slice(step.column, step.column + header.width)
        height = header.groups(self.spec) * self.spec.columns
        codes = _padded(weights.codes[columns, values], height, header.depth * size)
        exponents = _padded(weights.exponents[columns, blocks], height, header.depth)
        return Command(
            header,
            weights=BlockTensor(weights.format, codes, exponents),
            bias=_padded(bias[columns], height) if header.start == Start.BIAS else None,
        )


def _padded(values: NDArray[Any], *shape: int) -> NDArray[Any]:
    return np.pad(
        values, [(0, want - have) for want, have in zip(shape, values.shape, strict=True)]
    )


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
