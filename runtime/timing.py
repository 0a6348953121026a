"""What one instruction takes: its cycles, its bus beats and its RAM accesses.

Each engine has a *front*, which takes operands from the bus, and a *core* behind it: the array, or
the vector unit. Small constants here are the depths of the hardware's pipelines.
"""

from collections import Counter
from functools import lru_cache
from operator import attrgetter
from typing import NamedTuple

from blockspike.golden.accelerator.accesses import Access, accesses
from blockspike.golden.accelerator.instructions import (
    RECORD_BYTES,
    Instruction,
    Output,
    Product,
    RowOperation,
    encoding,
)
from blockspike.golden.accelerator.layout import Layout, whole
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.vector.spec import REDUCTIONS, Operation
from blockspike.runtime.passes import Passes
from blockspike.runtime.transfers import beats, piecewise_beats, supply_times

_FIELDS = {
    Product: ("weights_kind", "start_kind", "result_kind", "rows", "depth", "width"),
    RowOperation: (
        "operation",
        "function",
        "x_kind",
        "y_kind",
        "result_kind",
        "rows",
        "width",
        "y_stride",
    ),
}
_GETTERS = {kind: attrgetter(*names) for kind, names in _FIELDS.items()}


class Timing(NamedTuple):
    """Times count from the cycle in which the front could take its first operand."""

    #: When the core begins, when the front is done, and when the core is.
    head: float
    fed: float
    busy: float
    #: Further cycles until its last result is on the bus.
    tail: float
    counts: Counter[str]
    #: How long its operands keep their buffers from the next instruction's.
    buffered: float


class Shape(NamedTuple):
    """All of an instruction that its timing depends on. Addresses count only within a beat."""

    layout: Layout
    is_product: bool
    fields: tuple[int, ...]
    touched: tuple[tuple[str, Access], ...]


def shape_of(layout: Layout, instruction: Instruction) -> Shape:
    bus, kind = layout.spec.bus_bytes, type(instruction)
    touched = tuple(
        (name, Access(a[0] % bus, a[1], a[2], a[3] % bus, a[4], a[5] % bus))
        for name, a in accesses(layout, instruction).items()
    )
    return Shape(layout, kind is Product, _GETTERS[kind](instruction), touched)


def timing(layout: Layout, instruction: Instruction, latency: int) -> Timing:
    """With the bus to itself."""
    return shape_timing(shape_of(layout, instruction), latency)


@lru_cache(maxsize=1 << 15)
def shape_timing(shape: Shape, latency: int, reading: float = 1, writing: float = 1) -> Timing:
    """`reading` and `writing` are the shares of the two channels that it can have."""
    kind = Product if shape.is_product else RowOperation
    instruction = kind(**dict(zip(_FIELDS[kind], shape.fields, strict=True)))
    if isinstance(instruction, Product):
        passes = Passes(shape.layout, instruction, dict(shape.touched), latency, reading, writing)
        found = _of_product(passes)
    else:
        found = _of_row_operation(shape.layout, instruction, dict(shape.touched), latency, writing)
    found.counts["beats_in"] += whole(RECORD_BYTES, shape.layout.spec.bus_bytes)
    return found


def _of_product(passes: Passes) -> Timing:
    p, spec = passes.product, passes.spec
    steps, partial = (passes.groups * depth * p.rows for depth in (p.depth, p.depth - 1))
    counts = {
        "array_cycles": steps,
        "beats_in": passes.read,
        "beats_out": passes.written,
        "input_buffer writes": p.rows * p.depth,
        "input_buffer reads": steps,
        **{f"weight_buffer {kind}": passes.read for kind in ("reads", "writes")},
        **{f"output_buffer {kind}": partial for kind in ("reads", "writes")},
    }
    tail = max(passes.stored - passes.array, 0) + spec.array_latency + 2 * spec.chain + 7
    return Timing(passes.head, passes.fed, passes.array, tail, Counter(counts), passes.buffered)


def _of_row_operation(
    layout: Layout, r: RowOperation, touched: dict[str, Access], latency: int, writing: float
) -> Timing:
    spec, bus, operation = layout.spec, layout.spec.bus_bytes, Operation(r.operation)
    passes, row = 1 + (operation in REDUCTIONS), whole(r.width, spec.lanes)
    through = spec.vector.cycles_through(operation)
    if r.result_kind == Output.FP32:
        written = piecewise_beats(touched["result"], max(bus, 4 * spec.lanes), bus)
        padding, tail = 0, through + 4
    else:
        encoder = spec.encoder(spec.encodings[encoding(r.result_kind)])
        written = beats(touched["result"], bus)
        padding = whole(r.width, spec.item_values) * spec.item_values // spec.lanes - row
        tail = through + encoder.latency - spec.rows // spec.lanes + 6
        if r.result_kind == Output.VALUE_CODES:  # the encoder stands while a block's strips leave
            blocks = whole(r.width, spec.item_values) * spec.chain
            padding += blocks * (spec.rows // layout.strip - 1)
    # The unit empties before and after a reduction, and a row's padding can be made meanwhile.
    waits = (passes - 1) * (through + spec.vector.cycles_through(Operation.MEAN) - 1)
    each = passes * row + waits
    core: float = (r.rows - 1) * max(each, row + padding) + each - through * (passes - 1) + padding
    head = 3.0
    if function := r.nonlinear(spec):
        head += spec.nonlinear.latency + 1 + 2 * (row - 1) * (function is SOFTMAX)

    read = {name: beats(touched[name], bus) for name in ("x", "y") if name in touched}
    read["x"] *= passes
    fetched, buffered = dict(read), 0.0
    if "y" in read and not r.y_stride and touched["y"].size <= spec.kept_bytes:
        fetched["y"] //= r.rows
    for name, count in read.items():
        buffer, runs = spec.buffers[f"{name}_buffer"], r.rows * (passes if name == "x" else 1)
        pace = max(runs * row / count, 2 / buffer.banks)
        least, held = supply_times(buffer, count, runs, latency * (count == fetched[name]), pace)
        core, buffered = max(core, least), max(buffered, held)
    core = max(core, sum(fetched.values()), written / writing)
    counts = {
        "vector_cycles": passes * r.rows * row,
        "function_cycles": passes * r.rows * row * bool(r.function),
        "beats_in": sum(fetched.values()),
        "beats_out": written,
        **{f"{name}_buffer reads": count for name, count in read.items()},
        **{f"{name}_buffer writes": count for name, count in fetched.items()},
    }
    return Timing(head, core + 1, head + core, tail, Counter(counts), buffered)
