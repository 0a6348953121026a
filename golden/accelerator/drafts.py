"""Random instructions with their operands, at odd addresses and strides, for verification."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.accesses import accesses, pieces, sum_bytes
from blockspike.golden.accelerator.instructions import (
    Floats,
    Instruction,
    Output,
    Product,
    RowOperation,
    Start,
    Sums,
    Weights,
    function_code,
    outputs,
)
from blockspike.golden.accelerator.layout import Arrangement, Octets, layout_of, unit_scale, whole
from blockspike.golden.accelerator.program import Window
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.tensor import quantize
from blockspike.golden.vector.spec import Operation


class Drafts:
    """Fields that are not given are drawn. Sizes grow with `scale`.

    All that lies between operands is noise, so that a stray read or write shows.
    """

    def __init__(self, spec: AcceleratorSpec, rng: np.random.Generator, scale: int = 1) -> None:
        self.spec, self.layout, self._rng, self._scale = spec, layout_of(spec), rng, scale
        self.window = Window(spec)
        self.window.add(self._noise(1))
        self.window.begin_writable()

    def _noise(self, size: int) -> Octets:
        return self._rng.integers(0, 256, size, np.uint8)

    def _up_to(self, most: int) -> int:
        return int(self._rng.integers(1, max(most, 1) + 1))

    def _gap(self) -> int:
        return int(self._rng.choice([0, self._up_to(130)]))

    def _store(self, runs: NDArray[Any]) -> tuple[int, int]:
        """The address and the stride of these rows. Each begins in a beat that no other shares."""
        runs = np.ascontiguousarray(runs).view(np.uint8).reshape(len(runs), -1)
        skip, stride = self._gap(), runs.shape[1] + self._gap()
        octets = self._noise(
            skip + len(runs) * stride + 4 * max(self.spec.breadth, self.spec.lanes)
        )
        np.ndarray(runs.shape, np.uint8, octets, skip, (stride, 1))[:] = runs
        return self.window.add(octets) + skip, stride

    def _room(self, instruction: Any, straddles: int = 0) -> Any:
        """The instruction with an address for its result, perhaps just short of a boundary."""
        skip = (-self.window.size - 1) % straddles if straddles else self._gap()
        size = accesses(self.layout, instruction)["result"].end
        return replace(instruction, result=self.window.add(self._noise(skip + size)) + skip)

    def _floats(self, kind: int, rows: int, width: int, size: float = 1) -> tuple[int, int]:
        values = (self._rng.standard_normal((rows, width)) * size).astype(np.float32)
        if kind == Floats.BF16:
            return self._store((values.view(np.uint32) >> 16).astype(np.uint16))
        return self._store(values.astype(np.float16) if kind == Floats.FP16 else values)

    def _blocks(self, arrangement: Arrangement, count: int) -> Octets:
        """Runs of ordinary values. Where there are no scales, they are about 1 all the same."""
        fmt = replace(arrangement.format, rotation=None)
        blocks = quantize(self._rng.standard_normal((count, *arrangement.codes.shape)), fmt)
        if arrangement.scales is not None and fmt.scale.two_level:
            blocks.scales[:] = unit_scale(fmt) - blocks.scales % 8
        codes = (
            blocks.codes
            if fmt.headroom < 4 or arrangement.scales is not None
            else blocks.codes // 4
        )
        return arrangement.write(codes, blocks.scales)

    def product(self, start_with: float = 0, straddles: int = 0, **given: Any) -> Product:
        spec, layout, draw = self.spec, self.layout, self._rng.integers
        depth = given.get("depth") or self._up_to(min(3 * self._scale, spec.input_items))
        most = min(4 * self._scale**2, spec.output_words, spec.input_items // depth)
        drawn = {
            "depth": depth,
            "rows": self._up_to(most),
            "width": self._up_to(2 * spec.breadth * self._scale),
            **{f"{name}_kind": int(draw(3)) for name in ("weights", "start", "result")},
        }
        if spec.b.scale.two_level:
            drawn["weights_kind"] = int(draw(2))
        p = Product(**drawn | given)
        groups = accesses(layout, p)["weights"].outer
        items = self._blocks(layout.inputs, p.depth * p.rows).reshape(p.depth, -1)
        fields = dict(zip(("inputs", "inputs_stride"), self._store(items), strict=True))
        if p.weights_kind == Weights.PACKED:
            runs = self._packed(groups, p.depth)
            fields["weights"], fields["group_stride"] = self._store(runs)
        else:
            tile = layout.keys if p.weights_kind == Weights.KEYS else layout.values
            fields["weights"], stride = self._store(self._blocks(tile, groups * p.depth))
            fields |= {"tile_stride": stride, "group_stride": stride * p.depth}
        if p.start_kind != Start.ZERO:
            starts = self._rng.standard_normal((p.rows, p.width), np.float32)
            starts[:, -1] += start_with
            fields["start"], fields["start_stride"] = self._store(starts)
        fields["result_stride"] = p.width * sum_bytes(p) + self._gap()
        return self._room(replace(p, **(fields | given)), straddles)

    def _packed(self, groups: int, depth: int) -> Octets:
        spec = self.spec
        values = self._rng.standard_normal((groups * spec.breadth, depth * spec.item_values))
        weights = quantize(values, spec.weights)
        if spec.b.scale.two_level:
            weights.scales[:] = unit_scale(spec.b) - weights.scales % 8
        return self.layout.pack_weights(weights)

    def row_operation(self, size: float = 1, **given: Any) -> RowOperation:
        spec, draw = self.spec, self._rng.integers
        drawn = {
            "operation": int(draw(Operation.CENTRE + 1)),
            "function": int(draw(2) * draw(len(spec.nonlinear.functions) + 1)),
            "x_kind": int(draw(1, 4)),
            "y_kind": int(draw(4)),
            "result_kind": int(self._rng.choice(outputs(spec))),
            "rows": self._up_to(2 * self._scale),
            "width": self._up_to(min((spec.item_values + spec.lanes) * self._scale, spec.max_row)),
            "scalar": int(np.float32(self._rng.uniform(0.01, 0.1)).view(np.uint32)),
        }
        r = RowOperation(**drawn | given)
        fields = {"visible": int(draw(3)) if r.nonlinear(spec) is SOFTMAX else 0}
        fields["x"], fields["x_stride"] = self._floats(r.x_kind, r.rows, r.width, size)
        if r.y_kind:
            fields["y"], stride = self._floats(r.y_kind, r.rows, r.width, size)
            fields["y_stride"] = stride * int(draw(2))
        if r.result_kind == Output.FP32:
            fields["result_stride"] = 4 * r.width + self._gap()
        else:
            fields["result_stride"] = pieces(self.layout, r.result_kind)[1] + self._gap()
            fields["piece_stride"] = r.rows * fields["result_stride"] + self._gap()
        return self._room(replace(r, **(fields | given)))

    def attention(self) -> list[Instruction]:
        """Queries are encoded, multiplied, passed through a function, encoded and multiplied."""
        spec, item = self.spec, self.layout.inputs.size
        width = self._up_to(min(spec.item_values * min(2, spec.input_items // 2), spec.max_row))
        shape = {"rows": 2, "result_stride": item, "piece_stride": 2 * item}
        function: dict[str, Any] = {"function": 1}
        if spec.nonlinear.has_softmax:
            function = {"function": function_code(spec, SOFTMAX.name), "visible": whole(width, 2)}
        queries = self.row_operation(
            **shape, width=spec.item_values, result_kind=Output.ACTIVATIONS
        )
        scores = self.product(
            rows=2, depth=1, width=width, result_kind=Sums.SCORES, inputs=queries.result
        )
        probabilities = self.row_operation(
            **shape | function,
            operation=Operation.MULTIPLY,
            width=width,
            x_kind=Floats.FP16,
            x=scores.result,
            x_stride=scores.result_stride,
            result_kind=Output.PROBABILITIES,
        )
        context = self.product(
            rows=2,
            depth=whole(width, spec.item_values),
            inputs=probabilities.result,
            inputs_stride=2 * item,
        )
        return [queries, scores, probabilities, context]
