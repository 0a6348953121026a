"""Softmax's first pass: find each row's maximum while the row waits."""

from itertools import combinations
from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring

from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.arith.bits import named
from blockspike.hdl.nonlinear.buffers import hold_rows
from blockspike.hdl.nonlinear.stage import (
    Stage,
    ends_group,
    from_order_key,
    one_of,
    order_key,
    value_fields,
)
from blockspike.hdl.streams import Pipeline, beats, delay, lanes, register


class MaximumTree(wiring.Component):
    """The largest FP16 value in each group of beats."""

    def __init__(self, spec: NonlinearSpec) -> None:
        self.spec = spec
        takes = beats(values=lanes(16, spec.lanes), last=1)
        super().__init__({"i": wiring.In(takes), "o": wiring.Out(stream.Signature(16))})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        depth = self.spec.maximum_stages
        tip = stream.Signature(0).create(path=("tip",))
        pipeline = Pipeline(m, self.i, tip, depth)

        keys = [named(m, f"key{k}", order_key(x)) for k, x in enumerate(self.i.payload["values"])]
        for stage in range(1, depth + 1):
            starts = range(0, len(keys), 4)
            keys = [_largest(m, f"largest{stage}_{k // 4}", keys[k : k + 4]) for k in starts]
            keys = [register(m, key, pipeline.advance, f"{key.name}_held") for key in keys]
        last = delay(m, self.i.payload.last, pipeline.advance, depth, "last")
        running = Signal(16)
        largest = _largest(m, "largest", [*keys, running])
        with m.If(tip.valid & tip.ready):
            m.d.sync += running.eq(Mux(last, 0, largest))
        m.d.comb += [
            tip.ready.eq(self.o.ready | ~last),
            self.o.valid.eq(tip.valid & last),
            self.o.payload.eq(from_order_key(largest)),
        ]
        return m


def _largest(m: Module, name: str, keys: list[Signal]) -> Signal:
    """Compares every pair at once, which is quicker than a tree of comparisons."""
    above = {}
    for a, b in combinations(range(len(keys)), 2):
        above[a, b] = named(m, f"{name}_{a}_over_{b}", keys[a] > keys[b])
        above[b, a] = ~above[a, b]
    wins = (Cat(v for (a, _), v in above.items() if a == k).all() for k in range(len(keys)))
    return named(m, name, one_of(zip(wins, keys, strict=True)))


class RowMaximum(Stage):
    """Gives each beat again, with its row's maximum."""

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, value_fields(spec, maximum=False), value_fields(spec, maximum=True))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat, out = self.spec, self.i.payload, self.o.payload
        m.submodules.tree = tree = MaximumTree(spec)
        kept, maximum = hold_rows(m, spec, self.i, beat, tree, spec.maximum_wait, self.o)
        m.d.comb += [
            tree.i.payload["values"].eq(beat["values"]),
            tree.i.payload.last.eq(ends_group(spec, beat.tag)),
            out["values"].eq(kept["values"]),
            out.tag.eq(kept.tag),
            out.maximum.eq(maximum),
        ]
        return m
