"""Turns finished sums into writes."""

from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import Fault, Sums
from blockspike.golden.accelerator.layout import Layout
from blockspike.golden.floats import FP16, FP32
from blockspike.hdl.accelerator.parts import (
    FAULT,
    OFFSET_BITS,
    PRODUCT,
    Job,
    hold,
    moves,
    new_stream,
    report,
    skid,
    state,
    update,
)
from blockspike.hdl.accelerator.sums import any_infinite, sums_stream
from blockspike.hdl.accelerator.walk import group_width
from blockspike.hdl.accelerator.write_port import describe_piece
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.floats import FloatConverter
from blockspike.hdl.streams import register


class Drain(wiring.Component):
    """Gives each row of each group its address, as FP32 or FP16 and without its padding."""

    def __init__(self, layout: Layout, pieces: stream.Signature) -> None:
        self.layout = layout
        ports = {"jobs": In(stream.Signature(PRODUCT)), "i": In(sums_stream(layout))}
        super().__init__({**ports, "o": Out(pieces), "fault": Out(FAULT)})

    def elaborate(self, platform: Any) -> Module:
        m, spec, sums = Module(), self.layout.spec, self.i.payload.sums
        job, takes = Job(m, hold(m, "queued", self.jobs)), moves(m, "takes", self.i)
        now, new, begins = job.now, job.new, job.begins
        step = group_width(m, self.layout, now)
        is_whole = named(m, "is_whole", now.result_kind == Sums.FP32)
        rows_left = state("rows_left", spec.output_words.bit_length())
        width_left = state("width_left", len(now.width))
        row_at, group_at = state("row_at", OFFSET_BITS), state("group_at", OFFSET_BITS)
        last_row = named(m, "last_row", rows_left == 1)
        last_group = named(m, "last_group", width_left <= step)
        live = named(m, "live", Mux(last_group, width_left[: spec.breadth.bit_length()], step))
        ends_group = named(m, "ends_group", takes & last_row)
        next_group = named(
            m, "next_group", (group_at + Mux(is_whole, step * 4, step * 2))[:OFFSET_BITS]
        )
        update(m, rows_left, (begins, new.rows), (ends_group, now.rows), (takes, rows_left - 1))
        update(m, width_left, (begins, new.width), (ends_group, width_left - step))
        update(m, group_at, (begins, new.result), (ends_group, next_group))
        onward = (takes, row_at + now.result_stride)
        update(m, row_at, (begins, new.result), (ends_group, next_group), onward)

        halves, lost = [], []
        for column, value in enumerate(sums):
            m.submodules[f"narrow{column}"] = narrow = FloatConverter(FP32, FP16)
            m.d.comb += narrow.x.eq(value)
            halves.append(narrow.y)
            lost.append(narrow.overflow & (live > column))
        piece = new_stream("piece", self.o.payload.shape())
        size = Mux(is_whole, live * 4, live * 2)
        upper = Cat(sums)[FP16.bits * spec.breadth :]
        m.d.comb += [
            piece.valid.eq(self.i.valid & job.active),
            self.i.ready.eq(piece.ready & job.active),
            piece.payload.data.eq(Mux(is_whole, sums, Cat(*halves, upper))),
            *describe_piece(piece.payload, spec.bus_bits, now, row_at, size, last_row & last_group),
            job.finishes.eq(ends_group & last_group),
        ]
        out = hold(m, "out", piece)
        # Otherwise a stall would run from the write port through the array to the weight buffer.
        wiring.connect(m, skid(m, "given", out), wiring.flipped(self.o))
        lost_halves = register(m, Cat(lost), takes, "lost_halves").any()
        infinite = register(
            m, self.i.payload.overflow | any_infinite(sums, live), takes, "infinite"
        )
        minds = register(m, now.result_kind == Sums.FP16, takes, "minds_halves")
        causes = {Fault.FP16_OVERFLOW: lost_halves & minds, Fault.FP32_OVERFLOW: infinite}
        report(m, self.fault, out.payload.index, {k: out.valid & v for k, v in causes.items()})
        return m
