"""Plans a chain of layers: where its operands lie in memory, and the program that runs it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from blockspike.golden.accelerator.instructions import (
    Floats,
    Instruction,
    Output,
    Record,
    RowOperation,
    Sums,
    function_code,
)
from blockspike.golden.accelerator.layout import layout_of, whole
from blockspike.golden.accelerator.program import Window, link
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.vector.spec import Operation
from blockspike.runtime.tiling import Rows, Tiling, tiling
from blockspike.support.errors import InputError


@dataclass(frozen=True)
class LayerShape:
    inputs: int
    outputs: int
    bias: bool = False
    function: str | None = None
    #: Softmax only: row r sees its first visible + r results. 0 masks nothing.
    visible: int = 0
    #: The weights' own factor, in a format that has one.
    tensor_scale: float = 1.0


@dataclass(frozen=True)
class _Values:
    """Rows of floats, and the layer whose function they still have to pass."""

    rows: Rows
    width: int
    kind: Floats = Floats.FP32
    layer: LayerShape | None = None


class ChainPlan:
    """`matrix_rows` is the height of each matrix in a batch, at which a causal mask restarts."""

    def __init__(
        self, spec: AcceleratorSpec, rows: int, layers: Sequence[LayerShape], matrix_rows: int = 0
    ) -> None:
        for layer in layers:
            _check(spec, layer)
        self._spec, self._rows, self._matrix_rows = spec, rows, matrix_rows or rows
        self.window = window = Window(spec)
        layout = layout_of(spec)
        values = _Values(self._floats(layers[0].inputs, 4), layers[0].inputs)
        self.input = values.rows
        self.weights, self.biases = [], []
        for layer in layers:
            group_bytes = layout.packed_bytes(whole(layer.inputs, spec.item_values))
            self.weights.append(window.reserve(whole(layer.outputs, spec.breadth) * group_bytes))
            self.biases.append(window.reserve(4 * layer.outputs * layer.bias))
        window.begin_writable()
        self._instructions: list[Instruction] = []
        for index, layer in enumerate(layers):
            way = tiling(spec, rows, layer.inputs)
            values = self._layer(way, values, layer, self.weights[index], self.biases[index])
        self.result = values.rows
        if values.layer:
            self.result = self._floats(values.width, 4)
            for part in self._parts(values, *way.batches):
                target = {"result": self.result.at(part.start), "result_stride": self.result.stride}
                self._operate(values, part, **target)
        self.program: list[Record] = link(spec, self._instructions)

    def _floats(self, width: int, size: int) -> Rows:
        """Rows begin on a beat of the bus, unless that would waste more than it saves."""
        stride = width * size
        stride += -stride % min(self._spec.bus_bytes, 1 << (stride - 1).bit_length())
        return Rows(self.window.reserve(self._rows * stride), stride)

    def _layer(
        self, way: Tiling, values: _Values, layer: LayerShape, weights: int, bias: int
    ) -> _Values:
        encoded = self.window.reserve(way.input_bytes)
        for batch in way.batches:
            for part in self._parts(values, batch):
                place = way.encoded(encoded, batch, part.start)
                self._operate(values, part, result_kind=Output.ACTIVATIONS, **place)
        scaled, width = self._spec.b.scale.two_level, layer.outputs
        kind = Sums.FP32
        if layer.function and not scaled:
            kind = Sums.SCORES if layer.function == SOFTMAX.name else Sums.FP16
        sums = self._floats(width, 4 if kind == Sums.FP32 else 2)
        partial = self._floats(width, 4) if way.has_parts and kind != Sums.FP32 else None
        start = Rows(bias, 0) if layer.bias and not scaled else None
        for batch in way.batches:
            self._instructions += way.products(
                batch, encoded, weights, width, sums, kind, start, partial
            )
        if scaled:
            self._scale(way, _Values(sums, width), layer, bias)
        floats = Floats.FP32 if kind == Sums.FP32 else Floats.FP16
        return _Values(sums, width, floats, layer if layer.function else None)

    def _scale(self, way: Tiling, sums: _Values, layer: LayerShape, bias: int) -> None:
        """In place: times the tensor scale, and only then plus the bias."""
        scalar = int(np.float32(layer.tensor_scale).view(np.uint32))
        for batch in way.batches:
            place = {"result": sums.rows.at(batch.start), "result_stride": sums.rows.stride}
            self._operate(sums, batch, operation=Operation.MULTIPLY, scalar=scalar, **place)
            if layer.bias:
                self._operate(sums, batch, y_kind=Floats.FP32, y=bias, **place)

    def _parts(self, values: _Values, *batches: range) -> Iterator[range]:
        """The batches, cut where a causal mask restarts."""
        for batch in batches:
            height = self._matrix_rows if values.layer and values.layer.visible else self._rows
            for top in range(batch.start - batch.start % height, batch.stop, height):
                yield range(max(top, batch.start), min(top + height, batch.stop))

    def _operate(self, values: _Values, part: range, **fields: Any) -> None:
        if layer := values.layer:
            visible = min(layer.visible + part.start % self._matrix_rows, values.width)
            fields["function"] = function_code(self._spec, layer.function)
            fields["visible"] = layer.visible and visible
        source = {"x": values.rows.at(part.start), "x_stride": values.rows.stride}
        self._instructions.append(
            RowOperation(rows=len(part), width=values.width, x_kind=values.kind, **source, **fields)
        )


def _check(spec: AcceleratorSpec, layer: LayerShape) -> None:
    is_softmax = layer.function == SOFTMAX.name
    function_code(spec, layer.function)
    if layer.visible < 0 or (layer.visible and not is_softmax):
        raise InputError("`visible` is a count of unmasked results, and only for softmax")
    if is_softmax and layer.outputs > spec.max_row:
        raise InputError(
            f"a softmax row of {layer.outputs} values is longer than the accelerator's "
            f"{spec.max_row}; raise --max-row"
        )
