"""Gathers the next tile of weights while the array works on the one before."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import Weights
from blockspike.golden.accelerator.layout import Layout, unit_scale
from blockspike.hdl.accelerator.parts import moves, update
from blockspike.hdl.arith.bits import named
from blockspike.hdl.linear.array import tile_stream
from blockspike.hdl.streams import beats, register


def strip_bits(layout: Layout) -> int:
    """The strips of values that arrive together: about an item's worth."""
    return 8 * layout.values.size // layout.strip


class TileRegister(wiring.Component):
    """Takes a tile as one item for each result, or as strips of values, which it turns round.

    All of `o` are offered together, one for each array, and the first one's `ready` takes them.
    """

    def __init__(self, layout: Layout) -> None:
        self.layout, spec = layout, layout.spec
        word = max(layout.item_bits(layout.blocks), strip_bits(layout))
        words = beats(word=word, weights_kind=2, has_scales=1, last=1)
        super().__init__({"i": In(words), "o": Out(tile_stream(spec.array)).array(spec.chain)})

    def elaborate(self, platform: Any) -> Module:
        m, layout, beat = Module(), self.layout, self.i.payload
        spec, bits = layout.spec, layout.blocks.element_bits
        full = Signal()
        place = Signal(range(spec.breadth))
        takes = moves(m, "takes", self.i)
        turned = named(m, "turned", beat.weights_kind == Weights.VALUES)
        update(m, full, (self.o[0].ready & full, 0), (takes, beat.last))
        if spec.breadth > 1:
            update(m, place, (takes, Mux(beat.last, 0, place + 1)))
        m.d.comb += [self.i.ready.eq(~full), *(o.valid.eq(full) for o in self.o)]
        as_item = [
            named(m, f"item{k}", takes & ~turned & (place == k)) for k in range(spec.breadth)
        ]
        as_strips = [
            named(m, f"strips{k}", takes & turned & (place == k)) for k in range(layout.strip)
        ]

        codes, scales = self._item(m)
        keeps_scales = named(
            m, "keeps_scales", (beat.weights_kind == Weights.PACKED) & ~beat.has_scales
        )
        tokens = spec.item_values // layout.strip
        for column in range(spec.breadth):
            if column < layout.strip:
                places = (8 * k * layout.strip_bytes + column * bits for k in range(tokens))
                strips = named(
                    m, f"column{column}_strips", Cat(beat.word[k : k + bits] for k in places)
                )
                held = Cat(
                    register(
                        m,
                        Mux(turned, strips, codes.word_select(k, len(strips))),
                        as_item[column] | as_strips[k],
                        f"codes{column}_{k}",
                    )
                    for k in range(layout.strip)
                )
            else:
                held = register(m, codes, as_item[column], f"codes{column}")
            loads = as_item[column] & ~keeps_scales | takes & turned
            held_scales = register(m, scales, loads, f"scales{column}")
            for block, o in enumerate(self.o):
                size = spec.rows * bits
                m.d.comb += [
                    Value.cast(o.payload.codes)
                    .word_select(column, size)
                    .eq(held.word_select(block, size)),
                    o.payload.exponents[column].eq(
                        held_scales.word_select(block, layout.blocks.scale_bits)
                    ),
                ]
        return m

    def _item(self, m: Module) -> tuple[Value, Value]:
        """The codes and the scales of each block of the item on offer."""
        layout, beat, fmt = self.layout, self.i.payload, self.layout.blocks
        chain, size = layout.spec.chain, layout.spec.rows * fmt.element_bits

        def parts(places: Any, width: int) -> Value:
            return Cat(beat.word[int(place) :][:width] for place in places)

        codes = parts(layout.key.codes[0, :, 0], size)
        scales = parts(layout.key.scales[0], fmt.scale_bits)  # type: ignore[index]
        if layout.span > 1:
            packed, first = beat.weights_kind == Weights.PACKED, layout.packed
            shared = Mux(
                beat.has_scales, parts(first.codes[0, :chain, 0], size), beat.word[: chain * size]
            )
            codes = Mux(packed, shared, codes)
            scales = Mux(packed, parts(first.scales[0, :chain], fmt.scale_bits), scales)  # type: ignore[index]
        ones = Const(unit_scale(fmt), fmt.scale_bits).replicate(chain)
        scales = Mux(beat.weights_kind == Weights.VALUES, ones, scales)
        return named(m, "item_codes", codes), named(m, "item_scales", scales)
