"""Our array: one pipelined compressor tree a column, fed by activations prepared once."""

import dataclasses
from collections.abc import Callable
from typing import Any

from amaranth import Module, Signal, Value

from blockspike.golden.linear.array import ArraySpec
from blockspike.hdl.arith.timeline import FAN_OUT, Plane, Timeline, balanced_period
from blockspike.hdl.linear.dot_core import prepare_activations, sum_products
from blockspike.hdl.streams import Pipeline, beats, delay, register


def build_fused(m: Module, spec: ArraySpec, w: Any, i: Any, o: Any) -> None:
    stages = spec.array_latency - 1
    prepared, paired = (beats().create(path=(name,)) for name in ("prepared", "paired"))
    take = Pipeline(m, i, prepared, 1, "front").advance
    advance = Pipeline(m, paired, o, stages).advance

    m.submodules.activations = front = Module()
    line = Timeline(front, enable=take)
    activations = _map_planes(
        prepare_activations(line, spec, i.payload.codes, shared=spec.columns > 1),
        lambda plane: Plane(line.at_stage(plane, 1), FAN_OUT),
    )
    a_exponent = register(m, i.payload.exponent, take, "a_exponent")
    last = register(m, i.payload.last, take, "last")

    # The tile changes in the cycle of its last use, so one bank of weights is enough.
    loaded = Signal()
    m.d.comb += [
        paired.valid.eq(prepared.valid & loaded),
        prepared.ready.eq(paired.ready & loaded),
        w.ready.eq(~loaded | (prepared.valid & paired.ready & last)),
    ]
    with m.If(w.ready):
        m.d.sync += loaded.eq(w.valid)

    size = spec.rows * spec.b.element_bits
    blocks = [Value.cast(w.payload.codes).word_select(k, size) for k in range(spec.columns)]
    period = balanced_period(lambda line: sum_products(line, spec, activations, blocks[0]), stages)
    for index, block in enumerate(blocks):
        m.submodules[f"column{index}"] = column = Module()
        new_codes, new_exponent = Signal(size), Signal(spec.b.exponent_bits)
        m.d.comb += [new_codes.eq(block), new_exponent.eq(w.payload.exponents[index])]
        weights = register(column, new_codes, w.ready, "weights")
        b_exponent = register(column, new_exponent, w.ready, "b_exponent")
        line = Timeline(column, period, advance)
        total = line.wire(
            "total", line.word(sum_products(line, spec, activations, weights), stages)
        )
        is_nan = a_exponent.all() | b_exponent.all()
        m.d.comb += [
            o.payload.sums[index].eq(total.bits),
            o.payload.exponents[index].eq(
                delay(column, a_exponent + b_exponent, advance, stages, "exponent")
            ),
            o.payload.nan[index].eq(delay(column, is_nan, advance, stages, "is_nan")),
        ]


def _map_planes(tree: Any, change: Callable[[Plane], Plane]) -> Any:
    """A copy of nested dataclasses, lists and tuples, with every plane changed."""
    if isinstance(tree, Plane):
        return change(tree)
    if isinstance(tree, list | tuple):
        return type(tree)(_map_planes(item, change) for item in tree)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        changed = {name: _map_planes(item, change) for name, item in vars(tree).items()}
        return dataclasses.replace(tree, **changed)
    return tree
