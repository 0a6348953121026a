"""Cuts matrix products into commands that fit the buffers. It needs their shapes only."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from blockspike.golden.accelerator.commands import (
    FUNCTIONS,
    LARGEST_SIZE,
    Destination,
    Header,
    Opcode,
    Start,
)
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.support.errors import InputError

_ENOUGH_ROWS = 32  # for a tile of weights to be worth its loading


@dataclass(frozen=True)
class LayerShape:
    inputs: int
    outputs: int
    bias: bool = False
    function: str | None = None
    #: Softmax only: row r sees its first visible + r results. 0 masks nothing.
    visible: int = 0


@dataclass(frozen=True)
class Step:
    """A command, and where its tile lies in its layer."""

    header: Header
    layer: int
    row: int
    block: int = 0
    column: int = 0


def _pieces(total: int, most: int) -> Iterator[tuple[int, int]]:
    """The starts and sizes of the fewest equal pieces."""
    size = -(-total // -(-total // most))
    return ((start, min(size, total - start)) for start in range(0, total, size))


def _blocks(spec: AcceleratorSpec, values: int) -> int:
    return -(-values // spec.rows)


def _groups(spec: AcceleratorSpec, layer: LayerShape) -> int:
    return -(-layer.outputs // spec.columns)


def chained_rows(spec: AcceleratorSpec, layers: Sequence[LayerShape]) -> int:
    """How many rows can pass through all the layers at once without leaving the chip."""
    depths = [_blocks(spec, layer.inputs) for layer in layers]
    whole = [*layers[:-1], *[layer for layer in layers[-1:] if layer.function == "softmax"]]
    if max(depths) > LARGEST_SIZE or any(layer.outputs > LARGEST_SIZE for layer in whole):
        return 0
    # A layer's results replace its inputs, which are no longer needed by then.
    limits = [spec.output_words // _groups(spec, layer) for layer in whole]
    return min(spec.input_blocks // max(depths), spec.output_words, LARGEST_SIZE, *limits)


def passes(spec: AcceleratorSpec, layers: Sequence[LayerShape]) -> Iterator[slice]:
    """The longest runs of layers that chain on chip. Between runs, results visit the host."""
    start = 0
    while start < len(layers):
        stop = start + 1
        while stop < len(layers) and chained_rows(spec, layers[start : stop + 1]):
            stop += 1
        yield slice(start, stop)
        start = stop


def steps(spec: AcceleratorSpec, rows: int, layers: Sequence[LayerShape]) -> Iterator[Step]:
    """The commands of one pass."""
    for layer in layers:
        _check(spec, layer)
    depth = _blocks(spec, layers[0].inputs)
    most_rows, most_depth = chained_rows(spec, layers), depth
    if len(layers) == 1:
        room = spec.output_words // (_groups(spec, layers[0]) if _is_softmax(layers[0]) else 1)
        wanted = min(rows, room, _ENOUGH_ROWS, spec.input_blocks)
        if most_rows < wanted:  # long rows: take them in parts
            most_rows, most_depth = wanted, min(spec.input_blocks // wanted, LARGEST_SIZE)
    for row, count in _pieces(rows, most_rows):
        parts = list(_pieces(depth, most_depth))
        for index, layer in enumerate(layers):
            final = index == len(layers) - 1
            most_groups = min(spec.output_words // count, LARGEST_SIZE // spec.columns)
            if not final or _is_softmax(layer):
                most_groups = _groups(spec, layer)
            for group, groups in _pieces(_groups(spec, layer), most_groups):
                column = group * spec.columns
                for block, blocks in parts if index == 0 else [(0, _blocks(spec, layer.inputs))]:
                    if index == 0 and (group == 0 or len(parts) > 1):
                        yield Step(Header(Opcode.LOAD, rows=count, depth=blocks), 0, row, block)
                    done = block + blocks == _blocks(spec, layer.inputs)
                    onward = Destination.HOST if final else Destination.INPUT_BUFFER
                    header = Header(
                        Opcode.MULTIPLY,
                        function=FUNCTIONS.index(layer.function),
                        start=Start.HELD if block else Start.BIAS if layer.bias else Start.ZERO,
                        destination=onward if done else Destination.HOLD,
                        rows=count,
                        depth=blocks,
                        width=min(groups * spec.columns, layer.outputs - column),
                        visible=layer.visible and min(layer.visible + row, layer.outputs),
                    )
                    yield Step(header, index, row, block, column)


def _is_softmax(layer: LayerShape) -> bool:
    return layer.function == "softmax"


def _check(spec: AcceleratorSpec, layer: LayerShape) -> None:
    if layer.function is not None:
        spec.nonlinear.code(layer.function)
    if layer.visible < 0 or (layer.visible and not _is_softmax(layer)):
        raise InputError("`visible` is a count of unmasked results, and only for softmax")
    longest = min(spec.max_row, spec.output_words * spec.columns)
    if _is_softmax(layer) and layer.outputs > longest:
        raise InputError(
            f"a softmax row of {layer.outputs} values is longer than the accelerator's {longest}; "
            "raise --max-row and --output-words"
        )
