"""Brings a product's operands from memory to the array and the accumulators."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import INDEX_BITS, Weights
from blockspike.golden.accelerator.layout import Layout
from blockspike.golden.accelerator.spec import WORD_BITS
from blockspike.hdl.accelerator.inputs import InputBuffer
from blockspike.hdl.accelerator.parts import FAULT, PRODUCT, assign, fork, moves, update
from blockspike.hdl.accelerator.read_port import read_link
from blockspike.hdl.accelerator.reader import Reader
from blockspike.hdl.accelerator.tiles import TileRegister, strip_bits
from blockspike.hdl.accelerator.walk import Operand, Walk, pass_layout
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.linear.array import tile_stream
from blockspike.hdl.streams import beats


class MatrixFeed(wiring.Component):
    """The weight buffer, the input buffer and the next tile's register, with what fills them.

    Everything comes through the weight buffer as one stream, packed as it is in memory.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, spec = layout, layout.spec
        super().__init__(
            {
                "jobs": In(stream.Signature(PRODUCT)),
                "link": Out(read_link(spec.bus_bits)),
                "tiles": Out(tile_stream(spec.array)).array(spec.chain),
                "items": Out(beats(item=spec.buffers["input_buffer"].width, last=1)),
                "passes": Out(stream.Signature(pass_layout(layout))),
                "starts": Out(stream.Signature(spec.breadth * WORD_BITS)),
                "fault": Out(FAULT),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, layout = Module(), self.layout
        m.submodules.fetch_walk = ahead = Walk(layout)
        m.submodules.unpack_walk = behind = Walk(layout)
        m.submodules.input_buffer = inputs = InputBuffer(layout)
        m.submodules.tile_register = tile = TileRegister(layout)
        fork(m, self.jobs, [ahead.i, behind.i])

        step = behind.o.payload
        count = Signal(range(max(layout.spec.output_words, layout.spec.breadth)))
        last, bits, sizes = self._words(m, step, count)
        copied = {
            name: step[name].shape() for name in ("operand", "weights_kind", "has_scales", "turn")
        }
        tag = data.StructLayout({**copied, "last": 1, "index": INDEX_BITS})
        m.submodules.weight_buffer = reader = Reader(
            layout.spec.buffers["weight_buffer"], sizes, tag, layout.item_bits(layout.blocks)
        )
        wiring.connect(m, reader.link, wiring.flipped(self.link))
        run, cut = ahead.o.payload, reader.cuts.payload
        update(m, count, (moves(m, "cuts", reader.cuts), Mux(last, 0, count + 1)))
        m.d.comb += [
            reader.runs.valid.eq(ahead.o.valid & run.closes),
            ahead.o.ready.eq(reader.runs.ready | ~run.closes),
            *assign(reader.runs.payload, address=run.address, size=run.size, index=run.index),
            reader.cuts.valid.eq(behind.o.valid),
            behind.o.ready.eq(reader.cuts.ready & last),
            *assign(cut, first=step.opens & (count == 0), last=step.closes & last),
            *assign(cut, skip=step.address, bits=bits),
            *assign(cut.tag, **{name: step[name] for name in copied}, last=last, index=step.index),
            self.fault.eq(reader.fault),
        ]
        self._deliver(m, reader.o, inputs, tile)
        wiring.connect(m, inputs.o, wiring.flipped(self.items))
        for given, taken in zip(tile.o, self.tiles, strict=True):
            wiring.connect(m, given, wiring.flipped(taken))
        return m

    def _words(self, m: Module, step: Any, count: Value) -> tuple[Value, Value, list[int]]:
        """Whether word `count` of a step is its last, its size, and all the sizes there are."""
        layout, breadth = self.layout, self.layout.spec.breadth
        turned = named(m, "turned", step.weights_kind == Weights.VALUES)
        tile_ends = count == Mux(turned, layout.strip - 1, breadth - 1)
        lasts = [count + 1 == step.turn.rows, tile_ends, 1]
        last = named(m, "last", choose(Value.cast(step.operand), lasts))
        sizes: list[int] = []

        def bits(size: int) -> int:
            sizes.append(size)
            return size

        def packed(span: int) -> Value:
            """The last item takes the bits that fill the tile's last byte."""
            size = layout.item_bits(layout.blocks, span)
            return Mux(tile_ends, bits(size + -size * breadth % 8), bits(size))

        items = packed(layout.span)
        if layout.period > 1:
            items = Mux(step.has_scales, items, packed(0))
        tile = choose(
            step.weights_kind, [items, bits(8 * layout.key.size), bits(strip_bits(layout))]
        )
        start = Mux(turned, bits(layout.strip * WORD_BITS), bits(breadth * WORD_BITS))
        return (
            last,
            choose(Value.cast(step.operand), [bits(8 * layout.inputs.size), tile, start]),
            sizes,
        )

    def _deliver(self, m: Module, words: Any, inputs: InputBuffer, tile: TileRegister) -> None:
        """A tile's last word also announces its pass."""
        word, tag = words.payload.word, words.payload.tag
        may_go = named(m, "may_go", ~tag.last | inputs.passes.ready & self.passes.ready)
        announces = named(m, "announces", tile.i.valid & tile.i.ready & tag.last)
        readies = [inputs.i.ready, tile.i.ready & may_go, self.starts.ready]
        m.d.comb += [
            words.ready.eq(choose(Value.cast(tag.operand), readies)),
            inputs.i.valid.eq(words.valid & (tag.operand == Operand.INPUTS)),
            inputs.i.payload.eq(word),
            tile.i.valid.eq(words.valid & (tag.operand == Operand.TILE) & may_go),
            *assign(tile.i.payload, word=word, last=tag.last),
            *assign(tile.i.payload, weights_kind=tag.weights_kind, has_scales=tag.has_scales),
            self.starts.valid.eq(words.valid & (tag.operand == Operand.START)),
            self.starts.payload.eq(word),
        ]
        for passes in (inputs.passes, self.passes):
            m.d.comb += [passes.valid.eq(announces), passes.payload.eq(tag.turn)]
