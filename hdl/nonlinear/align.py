"""Exponent alignment: each beat's positions become one block."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value

from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.nonlinear.stage import Stage, position_fields
from blockspike.hdl.streams import Pipeline, delay, lanes


def block_fields(spec: NonlinearSpec) -> dict[str, Any]:
    """Aligned positions, each lane's flag, and the sub-table level for flag 0 and for flag 1."""
    level = range(spec.geometry.last_level + 1)
    return {**position_fields(spec), "flags": spec.lanes, "levels": lanes(level, 2)}


class Aligner(Stage):
    """Finds the shared exponent of the lanes inside the active range, and cuts their mantissas.

    Mantissas stay where they are in the position instead of being shifted to the block's unit, so
    encoding is a mask: it clears the bits below the mantissa and sets the highest of them.
    """

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, position_fields(spec), block_fields(spec))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat = self.spec, self.i.payload
        bits, gap = spec.geometry.position_bits, spec.block_format.range_step
        # A folded ROM's address is the position's top bits, so its read need not wait.
        depth = int(not spec.folded)
        pipeline = Pipeline(m, self.i, self.o, depth)
        block = Signal.like(self.o.payload, name="block")

        inside = beat.carried.inside
        columns = (Cat(position[bit] for position in beat.positions) for bit in range(bits))
        union = named(m, "union", Cat((column & inside).any() for column in columns))
        # Ones from the block's leading bit down: the shared exponent as a thermometer code.
        extent = named(m, "extent", Cat(union[bit:].any() for bit in range(bits)))
        low_extent = named(m, "low_extent", extent >> gap)
        masks = [extent >> spec.mantissa_bits(function) for function in spec.functions]
        cut = named(m, "cut", choose(beat.tag.function, masks))
        for lane, position in enumerate(beat.positions):
            flag = named(m, f"flag{lane}", (position & ~low_extent).any() if gap else Const(1))
            mask = named(m, f"cut{lane}", Mux(flag, cut, cut >> gap))
            m.d.comb += [
                block.flags[lane].eq(flag),
                block.positions[lane].eq(position & ~mask | mask & ~(mask >> 1)),
            ]
        m.d.comb += [
            block.levels[0].eq(self._level(low_extent)),
            block.levels[1].eq(self._level(extent)),
            block.carried.eq(beat.carried),
            block.tag.eq(beat.tag),
        ]
        m.d.comb += self.o.payload.eq(delay(m, block, pipeline.advance, depth, "block"))
        return m

    def _level(self, extent: Value) -> Any:
        """The thermometer code's leading zeros, up to the last level."""
        level: Any = self.spec.geometry.last_level
        for finer in reversed(range(level)):
            level = Mux(extent[-1 - finer], finer, level)
        return level
