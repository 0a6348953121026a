"""A step is one program: it takes some new tokens through every layer of the model."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from blockspike.golden.accelerator.instructions import (
    Floats,
    Instruction,
    Record,
    Sums,
    function_code,
)
from blockspike.golden.accelerator.layout import whole
from blockspike.golden.accelerator.program import link
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.vector.spec import Operation
from blockspike.runtime.cycles import DEFAULT_LATENCY
from blockspike.runtime.decoder.attention import PROBABILITY_GAIN, Attention, Run
from blockspike.runtime.decoder.emitter import Blocks, Emitter, Task, Values
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.decoder.schedule import schedule
from blockspike.runtime.tiling import Tiling, equal_parts, tiling

#: Enough batches for one's attention to overlap another's products. More only take memory.
_STEP_ROWS, _STEP_BATCHES = 512, 4


def split_into_steps(spec: AcceleratorSpec, runs: Iterable[Run]) -> Iterator[list[Run]]:
    most = max(_STEP_ROWS, _STEP_BATCHES * spec.output_words)
    step: list[Run] = []
    row = 0
    for run in runs:
        for part in equal_parts(run.tokens, most):
            if row + len(part) > most:
                yield step
                step, row = [], 0
            predicts = run.predicts and part.stop == run.tokens
            step.append(Run(run.sequence, run.past + part.start, len(part), predicts, row))
            row += len(part)
    if step:
        yield step


class _Inputs(NamedTuple):
    """A matrix's encoded inputs."""

    way: Tiling
    address: int

    def blocks(self, batch: range, row: int | None = None, column: int = 0) -> Blocks:
        address, stride, piece_stride = self.way.encoded(self.address, batch, row).values()
        return Blocks(
            address + column // self.way.spec.item_values * piece_stride, stride, piece_stride
        )


class Step:
    """The host writes the tokens' embeddings to `residual`, and reads a row of `logits` for each
    run that predicts. The step works in memory up to `end`.
    """

    def __init__(self, memory: MemoryMap, runs: Sequence[Run], sampled: bool = False) -> None:
        self._memory, self._spec, self._shape = memory, memory.spec, memory.shape
        self._emit, self._runs = Emitter(memory, sampled), runs
        self._rows = sum(run.tokens for run in runs)
        self._predicting = [run for run in runs if run.predicts and self._shape.vocabulary]
        self.residual = self._emit.floats(self._rows, self._shape.hidden)
        self.logits = self._emit.floats(len(self._predicting), self._shape.vocabulary)
        self.opening, self.closing = self._opening(), self._closing()
        self._layers_begin = self._emit.end
        self.first_layer = self._layer(0)
        self._emit.reserve(4 * self._spec.breadth)  # a product reads its start in whole groups
        self.end = self._emit.end

    @property
    def has_batches(self) -> bool:
        """Whether the rows go through the array in several batches."""
        return tiling(self._spec, self._rows, self._shape.hidden).batch_rows < self._rows

    def order(self) -> list[int]:
        """The order in which a layer's tasks keep both engines busy."""
        return schedule(self._memory, self.first_layer, DEFAULT_LATENCY)

    def program(self, order: list[int] | None = None, layers: int | None = None) -> list[Record]:
        """Every layer has the same order. `layers` cuts the model short, for costing."""
        order = order or self.order()
        instructions: list[Instruction] = [task.instruction for task in self.opening]
        for layer in range(layers or self._shape.layers):
            tasks = self._layer(layer) if layer else self.first_layer
            instructions += [tasks[index].instruction for index in order]
        return link(self._spec, instructions + [task.instruction for task in self.closing])

    def _taken(self) -> list[Task]:
        tasks, self._emit.tasks = self._emit.tasks, []
        return tasks

    def _opening(self) -> list[Task]:
        if not self._shape.rotary:
            hidden = self._shape.hidden
            table = Values(self._memory.address("positions"), 4 * hidden)
            for run in self._emit.each(self._runs):
                rows = self.residual.at(run.row)
                self._emit.operate(
                    Operation.ADD, (run.tokens, hidden), rows, table.at(run.past), rows
                )
        return self._taken()

    def _closing(self) -> list[Task]:
        if self._predicting:
            inputs = self._inputs(len(self._predicting), self._shape.hidden)
            for batch in self._emit.each(inputs.way.batches):
                for index in self._emit.each(batch):
                    run = self._predicting[index]
                    last = self.residual.at(run.row + run.tokens - 1)
                    self._normalise("final", None, 1, last, inputs.blocks(batch, index))
            self._multiply(inputs, "head", None, range(self._shape.vocabulary), self.logits)
        return self._taken()

    def _layer(self, layer: int) -> list[Task]:
        """All layers work in the same memory."""
        self._emit.end, self._emit.rank = self._layers_begin, 0
        self._attention(layer)
        self._feed_forward(layer)
        return self._taken()

    def _attention(self, layer: int) -> None:
        emit, shape = self._emit, self._shape
        normalised = self._normalised("attention", layer)
        width = shape.sharing * shape.head_size
        k, v = (
            self._halves(normalised, name, layer, range(shape.matrices[name][0])) for name in "kv"
        )
        firsts = range(0, shape.kv_heads * width, width)
        if self.has_batches or width % self._spec.breadth:
            whole_q = self._halves(normalised, "q", layer, range(firsts.stop))
            q = [whole_q.at(0, first) for first in firsts]
        else:  # one head's softmax then overlaps the product that gives the next one's queries
            q = [self._halves(normalised, "q", layer, range(at, at + width)) for at in firsts]
        results = Attention(emit, layer, self._runs).attend(q, k, v)
        self._add_to_residual(self._joined(results, width), "o", layer)

    def _joined(self, results: list[Values], width: int) -> _Inputs:
        """Attention's results side by side, less the probabilities' gain."""
        emit, total = self._emit, len(results) * width
        inputs = self._inputs(self._rows, total, halved=total > width)
        # An instruction encodes whole items, so results that share one are brought together first.
        is_ragged = width % self._spec.item_values and total > width
        gathered = emit.floats(self._rows, total) if is_ragged else None
        for batch in self._ranked(inputs):
            rows, joined = len(batch), gathered and gathered.at(batch.start)
            for head in emit.each(range(len(results))):
                x, column = results[head].at(batch.start), head * width
                part = joined.at(0, column) if joined else inputs.blocks(batch, None, column)
                emit.operate(Operation.MULTIPLY, (rows, width), x, None, part, 1 / PROBABILITY_GAIN)
            if joined:
                emit.operate(Operation.ADD, (rows, total), joined, None, inputs.blocks(batch))
        return inputs

    def _feed_forward(self, layer: int) -> None:
        """A lone batch goes in two sections, so that one's function overlaps a product."""
        spec, shape = self._spec, self._shape
        normalised = self._normalised("feed_forward", layer)
        inputs = self._inputs(self._rows, shape.intermediate, halved=True)
        unit = math.lcm(spec.item_values, spec.breadth)
        size = whole(shape.intermediate, unit * (1 if self.has_batches else 2)) * unit
        function = function_code(spec, shape.function)
        for first in range(0, shape.intermediate, size):
            columns = range(first, min(first + size, shape.intermediate))
            x = self._halves(normalised, "gate" if shape.is_gated else "up", layer, columns)
            up = self._halves(normalised, "up", layer, columns) if shape.is_gated else None
            for batch in self._ranked(inputs):
                self._emit.operate(
                    Operation.MULTIPLY,
                    (len(batch), len(columns)),
                    x.at(batch.start),
                    up and up.at(batch.start),
                    inputs.blocks(batch, None, first),
                    function=function,
                )
        self._add_to_residual(inputs, "down", layer)

    def _inputs(self, rows: int, width: int, halved: bool = False) -> _Inputs:
        """With `halved`, a lone batch's product begins when half of its inputs are ready."""
        way, period = tiling(self._spec, rows, width), self._memory.layout.period
        if halved and not self.has_batches:
            way = replace(
                way, part_depth=min(way.part_depth, whole(way.depth, 2 * period) * period)
            )
        return _Inputs(way, self._emit.reserve(way.input_bytes))

    def _ranked(self, inputs: _Inputs) -> Iterator[range]:
        """The batches. The vector engine takes early rows first, which feeds the array soonest."""
        for batch in self._emit.each(inputs.way.batches):
            self._emit.rank = batch.stop
            yield batch

    def _normalised(self, norm: str, layer: int) -> _Inputs:
        inputs = self._inputs(self._rows, self._shape.hidden)
        for batch in self._ranked(inputs):
            if norm == "attention":
                self._emit.rank = 0  # all else in the layer waits for it
            self._normalise(
                norm, layer, len(batch), self.residual.at(batch.start), inputs.blocks(batch)
            )
        return inputs

    def _normalise(
        self, norm: str, layer: int | None, rows: int, x: Values, result: Blocks
    ) -> None:
        emit, hidden = self._emit, self._shape.hidden
        size, epsilon = (rows, hidden), hidden * self._shape.epsilon
        gains = Values(self._memory.address(f"{norm}_gain", layer), 0, Floats.FP16)
        if not self._shape.has_layer_norm:
            emit.operate(Operation.NORMALISE, size, x, gains, result, epsilon)
            return
        centred, scaled = emit.floats(*size), emit.floats(*size)
        emit.operate(Operation.CENTRE, size, x, None, centred, 1 / hidden)
        emit.operate(Operation.NORMALISE, size, centred, gains, scaled, epsilon)
        emit.operate(Operation.ADD, size, scaled, self._bias(norm, layer), result)

    def _bias(self, name: str, layer: int | None) -> Values:
        return Values(self._memory.address(f"{name}_bias", layer), 0)

    def _halves(self, inputs: _Inputs, name: str, layer: int, columns: range) -> Values:
        """Some columns of a product with its bias, in FP16."""
        result = self._emit.floats(self._rows, len(columns), Floats.FP16)
        options: dict[str, Any] = {"result_kind": Sums.FP16}
        if inputs.way.has_parts:
            options["partial"] = self._emit.floats(self._rows, len(columns)).rows
        if name in self._shape.biased:
            options["start"] = self._bias(name, layer).at(0, columns.start).rows
        self._multiply(inputs, name, layer, columns, result, **options)
        return result

    def _add_to_residual(self, inputs: _Inputs, name: str, layer: int) -> None:
        hidden = self._shape.hidden
        if name in self._shape.biased:
            for batch in self._ranked(inputs):
                rows, bias = self.residual.at(batch.start), self._bias(name, layer)
                self._emit.operate(Operation.ADD, (len(batch), hidden), rows, bias, rows)
        self._multiply(inputs, name, layer, range(hidden), self.residual, start=self.residual.rows)

    def _multiply(
        self,
        inputs: _Inputs,
        name: str,
        layer: int | None,
        columns: range,
        result: Values,
        **options: Any,
    ) -> None:
        way, weights = inputs.way, self._memory.address(name, layer)
        weights += columns.start // self._spec.breadth * self._memory.layout.packed_bytes(way.depth)
        for batch in self._emit.each(way.batches):
            # Attention needs all three for a batch; but later heads' queries give way to it.
            rank = batch.start - self._rows if name in ("q", "k", "v") else 0
            rank = 1 if name == "q" and columns.start else rank
            for product in way.products(
                batch, inputs.address, weights, len(columns), result.rows, **options
            ):
                self._emit.add(product, rank)
