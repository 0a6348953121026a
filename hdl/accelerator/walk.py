"""The order in which a product's operands cross the bus."""

from typing import Any

from amaranth import Const, Module, Mux, Signal, Value
from amaranth.lib import data, enum, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import INDEX_BITS, Start, Weights
from blockspike.golden.accelerator.layout import Layout
from blockspike.hdl.accelerator.parts import (
    OFFSET_BITS,
    PRODUCT,
    Job,
    assign,
    moves,
    state,
    update,
)
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.streams import beats


class Operand(enum.Enum, shape=2):  # type: ignore[call-arg]
    INPUTS = 0
    TILE = 1
    START = 2


def pass_layout(layout: Layout) -> data.StructLayout:
    """One tile's turn in the array. It is a group's `first` or `final`, and `live` of the group's
    results are not padding.
    """
    sizes = {"rows": layout.spec.output_words.bit_length(), "live": range(layout.spec.breadth + 1)}
    return data.StructLayout({**sizes, "first": 1, "final": 1, "last_group": 1, "start_kind": 2})


def group_width(m: Module, layout: Layout, job: Any) -> Value:
    """As `accesses.group_width`."""
    if layout.strip == layout.spec.breadth:
        return Const(layout.strip)
    narrow = job.weights_kind == Weights.VALUES
    return named(m, "group_width", Mux(narrow, layout.strip, layout.spec.breadth))


class Walk(wiring.Component):
    """For each group and each depth: the inputs, if it is the first group; the tile; and the start
    values, if it is the first depth. One copy runs ahead to fetch, and one follows to unpack.

    Packed tiles with nothing between them form one run, from one that `opens` to one that `closes`.
    `address` and `size` are the run's, so far.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        run = {"address": OFFSET_BITS, "size": 32, "opens": 1, "closes": 1, "index": INDEX_BITS}
        tile = {"weights_kind": 2, "has_scales": 1, "turn": pass_layout(layout)}
        steps = beats(operand=Operand, **run, **tile)
        super().__init__({"i": In(stream.Signature(PRODUCT)), "o": Out(steps)})

    def elaborate(self, platform: Any) -> Module:
        m, layout, out = Module(), self.layout, self.o.payload
        job, steps = Job(m, self.i), moves(m, "steps", self.o)
        now, new, begins = job.now, job.new, job.begins
        rows, step = now.rows[: len(out.turn.rows)], group_width(m, layout, now)
        depth_bits = layout.spec.input_items.bit_length()
        operand = Signal(Operand, reset_less=True)
        first_group, first = state("first_group", 1), state("first", 1)
        width_left = state("width_left", len(now.width))
        depth_left = state("depth_left", depth_bits)
        row = state("start_row", len(rows))
        is_inputs, is_tile, is_start = (
            named(m, f"at_{name}", operand == Operand(k))
            for k, name in enumerate(("inputs", "tile", "start"))
        )

        final = named(m, "final", depth_left == 1)
        last_group = named(m, "last_group", width_left <= step)
        has_start = named(m, "has_start", first & (now.start_kind != Start.ZERO))
        last_start = (now.start_kind == Start.BIAS) | (row == rows)
        ends_pass = named(m, "ends_pass", steps & (is_tile & ~has_start | is_start & last_start))
        ends_group = named(m, "ends_group", ends_pass & final)
        update(m, first_group, (begins, 1), (ends_group, 0))
        update(m, first, (begins, 1), (ends_pass, final))
        update(m, width_left, (begins, new.width), (ends_group, width_left - step))
        update(
            m, depth_left, (begins, new.depth), (ends_pass, Mux(final, now.depth, depth_left - 1))
        )
        update(m, row, (~is_start, 1), (steps, row + 1))
        more_inputs = begins | ends_pass & first_group & ~final
        ahead = (steps & is_inputs | ends_pass, Operand.TILE)
        update(m, operand, (more_inputs, Operand.INPUTS), ahead, (steps, Operand.START))

        phase = Signal(range(layout.period), name="tiles_since_scales", reset_less=True)
        if layout.period > 1:
            update(m, phase, (begins | ends_group, 0), (ends_pass, phase + 1))
        packed = named(m, "packed", now.weights_kind == Weights.PACKED)
        with_scales = layout.packed_bytes(1)
        without = layout.packed_bytes(2) - layout.packed_bytes(1)
        sizes = [Mux(phase == 0, with_scales, without), layout.keys.size, layout.values.size]
        so_far = state("so_far", (layout.packed_bytes(1) << depth_bits).bit_length())
        run = named(m, "run", so_far + choose(now.weights_kind, sizes))
        closes = named(m, "closes", first_group | has_start | final | ~packed)
        update(m, so_far, (begins, 0), (steps & is_tile, Mux(closes, 0, run)))

        inputs, tile, group, start, start_group = (
            state(f"{name}_at", OFFSET_BITS)
            for name in ("inputs", "tile", "group", "start", "start_group")
        )
        next_group = named(m, "next_group", (group + now.group_stride)[:OFFSET_BITS])
        next_start = named(m, "next_start", (start_group + step * 4)[:OFFSET_BITS])
        onward = (steps & is_tile & closes, tile + Mux(packed, run, now.tile_stride))
        update(m, inputs, (begins, new.inputs), (steps & is_inputs, inputs + now.inputs_stride))
        update(m, group, (begins, new.weights), (ends_group, next_group))
        update(m, tile, (begins, new.weights), (ends_group, next_group), onward)
        update(m, start_group, (begins, new.start), (ends_group, next_start))
        onward = (steps & is_start, start + now.start_stride)
        update(m, start, (begins, new.start), (ends_group, next_start), onward)

        live = Mux(last_group, width_left, step)
        m.d.comb += [
            self.o.valid.eq(job.active),
            job.finishes.eq(ends_group & last_group),
            *assign(
                out,
                operand=operand,
                address=choose(Value.cast(operand), [inputs, tile, start]),
                size=choose(Value.cast(operand), [rows * layout.inputs.size, run, step * 4]),
                opens=~is_tile | (so_far == 0),
                closes=~is_tile | closes,
                index=now.index,
                weights_kind=now.weights_kind,
                has_scales=phase == 0,
            ),
            *assign(out.turn, rows=rows, live=live, start_kind=now.start_kind),
            *assign(out.turn, first=first, final=final, last_group=last_group),
        ]
        return m
