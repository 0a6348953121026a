"""Our array: one pipelined compressor tree a column, fed by activations prepared once."""

import dataclasses
from collections.abc import Callable
from typing import Any

from amaranth import Module, Signal, Value, signed
from amaranth.lib.wiring import In, Out

from blockspike.golden.formats import Format
from blockspike.golden.linear.array import ArraySpec
from blockspike.hdl.arith.bits import submodule
from blockspike.hdl.arith.timeline import Plane, Timeline, balanced_period
from blockspike.hdl.linear.dot_core import (
    Prepared,
    prepare_activations,
    sum_products,
)
from blockspike.hdl.linear.scales import has_special, scale_product
from blockspike.hdl.repeats import Repeatable
from blockspike.hdl.streams import Pipeline, beats, delay, register


class Column(Repeatable):
    """One block of weights, and its dot product with each block of prepared activations."""

    def __init__(self, spec: ArraySpec, activations: Prepared, ports: dict[Plane, str]) -> None:
        self.spec, self._activations, self._ports = spec, activations, ports
        super().__init__(
            spec,
            {
                "advance": In(1),
                "load": In(1),
                "new_codes": In(spec.rows * spec.b.element_bits),
                "new_exponent": In(spec.b.scale_bits),
                "a_exponent": In(spec.a.scale_bits),
                **({"a_special": In(1)} if spec.a.special_codes else {}),
                **{name: In(len(plane)) for plane, name in ports.items()},
                "total": Out(signed(spec.sum_bits(spec.rows))),
                "exponent": Out(spec.scale_product_bits),
                "nan": Out(1),
            },
        )

    def build(self) -> Module:
        m, spec, stages = Module(), self.spec, self.spec.array_latency - 1
        inputs = {plane: Plane(getattr(self, name)) for plane, name in self._ports.items()}
        activations = _map_planes(self._activations, inputs.__getitem__)
        weights = register(m, self.new_codes, self.load, "weights")
        b_exponent = register(m, self.new_exponent, self.load, "b_exponent")
        product, is_nan = scale_product(m, spec, self.a_exponent, b_exponent)
        is_nan |= has_special(spec.b, weights) | getattr(self, "a_special", 0)

        def products(line: Timeline) -> list[Plane]:
            return sum_products(line, spec, activations, weights)

        line = Timeline(m, balanced_period(products, stages), self.advance)
        m.d.comb += [
            self.total.eq(line.word(products(line), stages)),
            self.exponent.eq(delay(m, product, self.advance, stages, "exponent")),
            self.nan.eq(delay(m, is_nan, self.advance, stages, "is_nan")),
        ]
        return m


def build_fused(m: Module, spec: ArraySpec, w: Any, i: Any, o: Any) -> None:
    prepared, paired = (beats().create(path=(name,)) for name in ("prepared", "paired"))
    take = Pipeline(m, i, prepared, 1, "front").advance
    advance = Pipeline(m, paired, o, spec.array_latency - 1).advance

    front = submodule(m, "activations", "Takes the activations apart, once for all the columns.")
    line = Timeline(front, enable=take)
    activations = prepare_activations(line, spec, i.payload.codes, shared=spec.columns > 1)
    ports: dict[Plane, str] = {}
    _map_planes(activations, lambda plane: ports.setdefault(plane, plane.bits.name))
    a_exponent = register(m, i.payload.exponent, take, "a_exponent")
    if spec.a.special_codes:
        a_special = register(m, has_special(spec.a, i.payload.codes), take, "a_special")
    last = register(m, i.payload.last, take, "last")

    # The tile changes in the cycle of its last use, so one bank of weights is enough.
    loaded = Signal(name="loaded")
    m.d.comb += [
        paired.valid.eq(prepared.valid & loaded),
        prepared.ready.eq(paired.ready & loaded),
        w.ready.eq(~loaded | (prepared.valid & paired.ready & last)),
    ]
    with m.If(w.ready):
        m.d.sync += loaded.eq(w.valid)

    for index in range(spec.columns):
        m.submodules[f"column{index}"] = column = Column(spec, activations, ports)
        size = len(column.new_codes)
        m.d.comb += [
            column.advance.eq(advance),
            column.load.eq(w.ready),
            column.new_codes.eq(Value.cast(w.payload.codes)[index * size : (index + 1) * size]),
            column.new_exponent.eq(w.payload.exponents[index]),
            column.a_exponent.eq(a_exponent),
            *(getattr(column, name).eq(line.at_stage(plane, 1)) for plane, name in ports.items()),
            o.payload.sums[index].eq(column.total),
            o.payload.exponents[index].eq(column.exponent),
            o.payload.nan[index].eq(column.nan),
        ]
        if spec.a.special_codes:
            m.d.comb += column.a_special.eq(a_special)


def _map_planes(tree: Any, change: Callable[[Plane], Any]) -> Any:
    """A copy of nested dataclasses, lists and tuples, with every plane changed."""
    if isinstance(tree, Plane):
        return change(tree)
    if isinstance(tree, list | tuple):
        return type(tree)(_map_planes(item, change) for item in tree)
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type | Format):
        changed = {name: _map_planes(item, change) for name, item in vars(tree).items()}
        return dataclasses.replace(tree, **changed)
    return tree
