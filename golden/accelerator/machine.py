"""The accelerator's bit-exact model: it runs a program on a memory window, in program order."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.accesses import Access, accesses, group_width
from blockspike.golden.accelerator.instructions import (
    ENGINES,
    RECORD_BYTES,
    Fault,
    Floats,
    Instruction,
    Output,
    Product,
    Record,
    RowOperation,
    Sums,
    Weights,
    encoding,
)
from blockspike.golden.accelerator.layout import Layout, Octets, layout_of
from blockspike.golden.accelerator.program import Job
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.floats import FLOAT_TYPES, FP16, FP32, float32_patterns
from blockspike.golden.formats import Format
from blockspike.golden.linear.matmul import accumulate_products
from blockspike.golden.nonlinear import model as nonlinear
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.rounding import encode_blocks
from blockspike.golden.tensor import BlockTensor, as_blocks, chunks
from blockspike.golden.vector import model as vector
from blockspike.golden.vector.spec import Operation

_WEIGHTS_AT_ONCE = 1 << 20
_BF16 = FLOAT_TYPES["bf16"]


class Outcome(NamedTuple):
    fault: Fault = Fault.NONE
    #: The index of the record that caused it.
    instruction: int = 0


class Stop(Exception):
    """Ends a program with the fault that is its argument."""


def run(spec: AcceleratorSpec, job: Job, broken: range = range(0)) -> Outcome:
    """The memory answers with an error at the `broken` addresses.

    After a fault, what the chip leaves in the writable part of its window is undefined.
    """
    machine = _Machine(layout_of(spec), job, broken)
    try:
        for instruction in machine.program():
            machine.execute(instruction)
    except Stop as stop:
        return Outcome(stop.args[0], machine.index)
    return Outcome()


class _Machine:
    def __init__(self, layout: Layout, job: Job, broken: range) -> None:
        self.broken = broken
        self.layout, self.spec, self.job, self.index = layout, layout.spec, job, 0

    def program(self) -> Iterator[Instruction]:
        header = self._record(Record)
        waiting = dict(
            zip(ENGINES.values(), (header.after_matrix, header.after_vector), strict=True)
        )
        while pending := [kind for kind, index in waiting.items() if index]:
            kind = min(pending, key=waiting.__getitem__)
            self.index = waiting[kind]
            instruction = self._record(kind)
            if not instruction.is_in_order(self.index):
                raise Stop(Fault.BAD_INSTRUCTION)
            if fault := instruction.refusal(self.spec):
                raise Stop(fault)
            waiting[kind] = instruction.next
            yield instruction

    def _record(self, kind: Any) -> Any:
        octets = self._view(Access(self.job.program + self.index * RECORD_BYTES, RECORD_BYTES))
        if (record := kind.decode(octets.tobytes())) is None:
            raise Stop(Fault.BAD_INSTRUCTION)
        return record

    def _view(self, access: Access, lowest: int = 0) -> Octets:
        """Shaped outer x inner x size."""
        if access.address < lowest or access.end > len(self.job.memory):
            raise Stop(Fault.OUT_OF_BOUNDS)
        if self.broken and access.address < self.broken.stop and self.broken.start < access.end:
            raise Stop(Fault.BUS_ERROR)
        shape = (access.outer, access.inner, access.size)
        strides = (access.outer_stride, access.inner_stride, 1)
        return np.ndarray(shape, np.uint8, self.job.memory, access.address, strides)

    def execute(self, instruction: Instruction) -> None:
        views = {
            name: self._view(access, self.job.writable * (name == "result"))
            for name, access in accesses(self.layout, instruction).items()
        }
        result = views.pop("result")
        if isinstance(instruction, Product):
            values = self._multiply(instruction, **views)
        else:
            values = self._operate(instruction, **views)
        result[:] = np.ascontiguousarray(values).view(np.uint8).reshape(result.shape)

    def _multiply(
        self, p: Product, inputs: Octets, weights: Octets, start: Octets | None = None
    ) -> NDArray[Any]:
        layout, step = self.layout, group_width(self.layout, p)
        items = layout.inputs.read(inputs.reshape(p.depth, p.rows, -1).swapaxes(0, 1))
        a = _matrix(layout.inputs.format, *items, p.rows)
        sums = np.zeros((p.rows, p.width), np.float32)
        if start is not None:
            sums[:] = _floats(start, Floats.FP32)[:, : p.width]
        tile = (layout.packed, layout.keys, layout.values)[p.weights_kind]
        groups = max(_WEIGHTS_AT_ONCE // (step * a.codes.shape[1]), 1)
        for first in range(0, len(weights), groups):
            runs, part = (
                weights[first : first + groups],
                sums[:, first * step :][:, : groups * step],
            )
            if p.weights_kind == Weights.PACKED:
                runs = np.pad(runs[:, 0], [(0, 0), (0, -runs.shape[-1] % tile.size)])
                runs = runs.reshape(len(runs), -1, tile.size)
            codes, scales = (
                found.swapaxes(1, 2).reshape(len(runs) * step, -1)[: part.shape[1], :size]
                for found, size in zip(
                    tile.read(runs), (a.codes.shape[1], a.scales.shape[1]), strict=True
                )
            )
            add_products(part, a, _matrix(tile.format, codes, scales, len(codes)))
        if p.result_kind == Sums.FP32:
            return float32_patterns(sums)
        halves = to_halves(sums, scores=p.result_kind == Sums.SCORES)
        return np.where(np.isnan(halves), np.uint16(FP16.nan), halves.view(np.uint16))

    def _operate(self, r: RowOperation, x: Octets, y: Octets | None = None) -> NDArray[Any]:
        function = r.nonlinear(self.spec)
        values = operate(
            self.spec,
            Operation(r.operation),
            _floats(x, r.x_kind)[:, : r.width],
            None if y is None else _floats(y, r.y_kind)[:, : r.width],
            scalar=FP32.values(np.array(r.scalar)).item(),
            function=function.name if function else None,
            visible=r.visible,
        )
        if r.result_kind == Output.FP32:
            return float32_patterns(values)
        blocks = encode_rows(self.spec, values, encoding(r.result_kind))
        if r.result_kind == Output.VALUE_SCALES:
            return scale_patterns(blocks)
        piece = {Output.VALUE_CODES: self.layout.strips, Output.KEYS: self.layout.key}.get(
            Output(r.result_kind), self.layout.inputs
        )
        return piece.write(blocks.codes.reshape(-1, *piece.codes.shape), blocks.scales)


def _floats(octets: Octets, kind: int) -> NDArray[np.float32]:
    source = FLOAT_TYPES[Floats(kind).name.lower()]
    rows = np.ascontiguousarray(octets).reshape(len(octets), -1)
    return source.values(rows.view(f"<u{source.bits // 8}"))


def _matrix(fmt: Format, codes: NDArray[Any], scales: NDArray[Any], rows: int) -> BlockTensor:
    """The array multiplies codes, whether or not they stand for rotated values."""
    plain = replace(fmt, rotation=None)
    return BlockTensor(plain, codes.reshape(rows, -1), scales.reshape(rows, -1))


def add_products(sums: NDArray[np.float32], a: BlockTensor, b: BlockTensor) -> None:
    """sums += a @ b.T. No sum may be infinite, at its start or on the way."""
    if np.isinf(sums).any() or accumulate_products(sums, a, b):
        raise Stop(Fault.FP32_OVERFLOW)


def to_halves(sums: NDArray[Any], *, scores: bool = False) -> NDArray[np.float16]:
    """Sums as they are stored in FP16."""
    with np.errstate(over="ignore"):
        halves = sums.astype(np.float16)
    bits = halves.view(np.uint16)
    bits *= bits != 0x8000  # the hardware has no -0
    if not scores and ((bits & 0x7FFF == FP16.infinity) & np.isfinite(sums)).any():
        raise Stop(Fault.FP16_OVERFLOW)
    return halves


def operate(
    spec: AcceleratorSpec,
    operation: Operation,
    x: NDArray[Any],
    y: NDArray[Any] | None = None,
    *,
    scalar: float = 1.0,
    function: str | None = None,
    visible: int = 0,
) -> NDArray[np.float32]:
    """A RowOperation's results, before they are stored. The last two axes are rows and values."""
    *_, rows, width = x.shape
    hidden = np.arange(width) >= visible + np.arange(rows)[:, None] if visible else np.False_
    if function:
        x = np.where(hidden, -np.inf, x) if visible else x
        is_softmax = function == SOFTMAX.name
        x = to_halves(x, scores=is_softmax)
        if is_softmax and (x == np.inf).any():
            raise Stop(Fault.FP16_OVERFLOW)
        x = nonlinear.evaluate(function, x, spec.nonlinear)
    y = np.full(width, operation != Operation.ADD, np.float32) if y is None else y
    operands = (x, np.where(hidden, np.float32(0), y) if visible else y)
    x, y = (_padded(v.astype(np.float32, copy=False), spec.lanes) for v in operands)
    results, overflow = vector.evaluate(spec.vector, operation, x, y, scalar)
    if overflow.any():
        raise Stop(Fault.FP32_OVERFLOW)
    return results[..., :width]


def _padded(values: NDArray[Any], size: int) -> NDArray[Any]:
    return as_blocks(values, size).reshape(*values.shape[:-1], -1)


def encode_rows(spec: AcceleratorSpec, values: NDArray[np.float32], operand: str) -> BlockTensor:
    """Rows, padded to whole items, as the chip stores one of `spec.encodings`."""
    encoded = spec.encodings[operand]
    fmt = (
        spec.activations if operand in ("activations", "probabilities") else layout_of(spec).blocks
    )
    blocks = as_blocks(_padded(values, spec.item_values), spec.rows)
    codes, scales = np.empty(blocks.shape, fmt.code_dtype), np.empty(len(blocks), fmt.scale.dtype)
    rule = encoded.activation_rule(spec.scale_rule)
    for part in chunks(blocks):
        codes[part], fields = encode_blocks(blocks[part], encoded, spec.rounding, scale_rule=rule)
        if (fields > encoded.scale.nan).any():
            raise Stop(Fault.BLOCK_OVERFLOW)
        scales[part] = fields
    scales <<= fmt.scale_bits - encoded.scale_bits
    return _matrix(fmt, codes, scales, values.size // values.shape[-1])


def scale_patterns(blocks: BlockTensor) -> NDArray[np.uint16]:
    """Each block's scale in bfloat16, which holds all the bits that an encoder gives it."""
    fmt, fields = blocks.format, blocks.scales.astype(np.int32)
    shifted = fields << _BF16.fraction_bits >> fmt.scale.mantissa_bits
    patterns = shifted + (_BF16.bias - fmt.bias << _BF16.fraction_bits)
    return np.where(blocks.exponents == fmt.nan_exponent, _BF16.nan, patterns).astype(np.uint16)
