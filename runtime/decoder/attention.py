"""The instructions of attention: they append to the cache, and then read it.

Keys and values are encoded once, along the head. Each block of values hands its scale to the
token's probability, so that no result depends on a later token.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from blockspike.golden.accelerator.accesses import FLOAT_BYTES
from blockspike.golden.accelerator.instructions import (
    Floats,
    Output,
    Product,
    Start,
    Sums,
    Weights,
    function_code,
)
from blockspike.golden.accelerator.layout import whole
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.vector.spec import Operation
from blockspike.runtime.decoder.emitter import Blocks, Emitter, Values
from blockspike.runtime.decoder.shape import ModelShape
from blockspike.runtime.tiling import equal_parts

#: Small probabilities times small scales would sink below a 5-bit exponent's range without this.
PROBABILITY_GAIN = 32.0
#: Longer spans compute more that is masked; shorter ones read the cache more often.
_SPAN_TOKENS = 64


class Run(NamedTuple):
    """Successive new tokens of one sequence, which has `past` tokens in its cache."""

    sequence: int
    past: int
    tokens: int
    #: Whether to give the logits that follow the last of them.
    predicts: bool = True
    #: The first token's row, among all of a step's.
    row: int = 0


def query_scale(spec: AcceleratorSpec, shape: ModelShape) -> float:
    """Queries and keys are both rotated as activations, which may leave a factor to restore."""
    rotation = spec.activations.rotation
    return shape.head_size**-0.5 * (
        2.0 ** (2 * rotation.shift - rotation.stages) if rotation else 1
    )


class Attention:
    def __init__(self, emitter: Emitter, layer: int, runs: Sequence[Run]) -> None:
        self._emit, self._layer, self._runs = emitter, layer, runs
        self._memory = memory = emitter.memory
        self._spec, self._shape, self._item = memory.spec, memory.shape, memory.layout.inputs.size

    def attend(self, q: Sequence[Values], k: Values, v: Values) -> list[Values]:
        """Queries and results are by the head of the cache. Results are times the gain."""
        emit, shape = self._emit, self._shape
        for run in emit.each(self._runs):
            for span in emit.each(self._spans(run)):
                self._append(span, k, v)
        rows, width = sum(run.tokens for run in self._runs), shape.sharing * shape.head_size
        results = [
            Values(emit.reserve(2 * rows * width), 2 * width, Floats.FP16)
            for _ in range(shape.kv_heads)
        ]
        for run in emit.each(self._runs):
            for span in emit.each(self._spans(run)):
                for head in emit.each(range(shape.kv_heads)):
                    cache = self._memory.cache(self._layer, span.sequence, head)
                    emit.rank = 0
                    scores = self._score(span, cache, q[head])
                    emit.rank = span.row + 1
                    for block in emit.each(range(whole(shape.head_size, self._spec.rows))):
                        self._weigh(span, cache, scores, block, results[head].at(span.row))
        return results

    def _spans(self, run: Run) -> Iterator[Run]:
        """Each attends up to its own last token, so tiles that are wholly masked are skipped."""
        size, end = max(_SPAN_TOKENS, self._spec.item_values), run.past + run.tokens
        cuts = [run.past, *range(run.past - run.past % size + size, end, size), end]
        for first, last in pairwise(cuts):
            yield Run(run.sequence, first, last - first, row=run.row + first - run.past)

    def _append(self, span: Run, k: Values, v: Values) -> None:
        memory, heads = self._memory, self._shape.kv_heads
        cache = memory.cache(self._layer, span.sequence)
        for kind, lines in (
            (Output.KEYS, memory.keys),
            (Output.VALUE_SCALES, memory.scales),
            (Output.VALUE_CODES, memory.codes),
        ):
            first = cache + lines.offset + span.past * lines.size
            target = Blocks(first, lines.size, lines.stride, kind)
            name, source = ("k", k) if kind == Output.KEYS else ("v", v)
            self._encode_heads(name, span, heads, source, target, memory.cache_bytes)

    def _encode_heads(
        self, name: str, span: Run, heads: int, source: Values, target: Blocks, head_stride: int
    ) -> None:
        """An instruction takes one head's tokens or, where there is one token, all of its heads."""
        emit, shape, size = self._emit, self._shape, self._shape.head_size
        by_head = span.tokens == 1
        extent = (heads if by_head else span.tokens, size)
        for head in emit.each(range(1 if by_head else heads)):
            x = source.at(span.row, head * size)
            result = target._replace(address=target.address + head * head_stride)
            if by_head:
                x, result = x.every(size * FLOAT_BYTES[x.kind]), result._replace(stride=head_stride)
            if name == "v":
                emit.operate(Operation.ADD, extent, x, None, result)
                continue
            if shape.has_head_norms:
                gains = Values(self._memory.address(f"{name}_gain", self._layer), 0, Floats.FP16)
                normalised = emit.floats(*extent)
                emit.operate(
                    Operation.NORMALISE, extent, x, gains, normalised, size * shape.epsilon
                )
                x = normalised
            if shape.rotary:
                table = Values(self._memory.address(f"{name}_rotary"), 2 * size, Floats.FP16)
                y = table.at(span.past).every(0 if by_head else table.stride)
                emit.operate(Operation.ROTATE, extent, x, y, result)
            else:
                scale = query_scale(self._spec, shape) if name == "q" else 1.0
                emit.operate(Operation.MULTIPLY, extent, x, None, result, scale)

    def _inputs(self, span: Run, depth: int, kind: Output) -> Blocks:
        """Room for a product's inputs: token by token, a row for each head of a cache."""
        token = self._shape.sharing * self._item
        address = self._emit.reserve(depth * span.tokens * token)
        return Blocks(address, token, span.tokens * token, kind)

    def _batches(self, span: Run, depth: int) -> Iterator[range]:
        fitting = min(self._spec.output_words, max(self._spec.input_items // depth, 1))
        return self._emit.each(equal_parts(span.tokens * self._shape.sharing, fitting))

    def _score(self, span: Run, cache: int, q: Values) -> Values:
        """Room is for the longest context, so that no address depends on the position."""
        memory, sharing, keys = self._memory, self._shape.sharing, self._memory.keys
        queries = self._inputs(span, keys.number, Output.ACTIVATIONS)
        self._encode_heads("q", span, sharing, q, queries, self._item)
        scores = self._emit.floats(span.tokens * sharing, memory.context, Floats.FP16)
        for batch in self._batches(span, keys.number):
            product = Product(
                weights_kind=Weights.KEYS,
                result_kind=Sums.SCORES,
                rows=len(batch),
                depth=keys.number,
                width=span.past + span.tokens,
                inputs=queries.address + batch.start * self._item,
                inputs_stride=queries.piece_stride,
                weights=cache + keys.offset,
                group_stride=memory.layout.keys.size,
                tile_stride=keys.stride,
                result=scores.at(batch.start).address,
                result_stride=scores.stride,
            )
            self._emit.add(product)
        return scores

    def _weigh(self, span: Run, cache: int, scores: Values, block: int, result: Values) -> None:
        """One block of the head's values, weighed by the probabilities."""
        emit, memory, spec, shape = self._emit, self._memory, self._spec, self._shape
        inputs = self._inputs(span, whole(memory.context, spec.item_values), Output.PROBABILITIES)
        scales = cache + memory.scales.offset + block * memory.scales.stride
        seen, by_head = span.past + span.tokens, span.tokens == 1
        for head in emit.each(range(1 if by_head else shape.sharing)):
            step = 1 if by_head else shape.sharing
            emit.operate(
                Operation.MULTIPLY,
                (shape.sharing if by_head else span.tokens, seen),
                scores.at(head).every(step * scores.stride),
                Values(scales, 0, Floats.BF16),
                inputs._replace(
                    address=inputs.address + head * self._item, stride=step * self._item
                ),
                PROBABILITY_GAIN,
                function=function_code(spec, "softmax"),
                visible=0 if by_head else span.past + 1,
            )
        depth, tile, column = whole(seen, spec.item_values), memory.layout.values, block * spec.rows
        codes = cache + memory.codes.offset + column // memory.layout.strip * memory.codes.stride
        sums = result.every(2 * shape.head_size)
        for batch in self._batches(span, depth):
            partial = emit.floats(len(batch) * (depth > spec.input_items), spec.rows)
            for part in equal_parts(depth, spec.input_items):
                is_final = part.stop == depth
                target = sums.at(batch.start, column) if is_final else partial
                skipped = batch.start * self._item + part.start * inputs.piece_stride
                product = Product(
                    weights_kind=Weights.VALUES,
                    start_kind=Start.ROWS if part.start else Start.ZERO,
                    result_kind=Sums.FP16 if is_final else Sums.FP32,
                    rows=len(batch),
                    depth=len(part),
                    width=min(spec.rows, shape.head_size - column),
                    inputs=inputs.address + skipped,
                    inputs_stride=inputs.piece_stride,
                    weights=codes + part.start * tile.size,
                    group_stride=memory.codes.stride,
                    tile_stride=tile.size,
                    start=partial.address,
                    start_stride=partial.stride,
                    result=target.address,
                    result_stride=target.stride,
                )
                emit.add(product)
