"""The LUT file: reading each lane's entry from ROM, and interpolating along it."""

from typing import Any

import numpy as np
from amaranth import Cat, Const, Module, Mux, Shape, Signal, Value
from amaranth.lib import data

from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.arith.timeline import Timeline
from blockspike.hdl.nonlinear.align import block_fields
from blockspike.hdl.nonlinear.multiply import multiply_lanes
from blockspike.hdl.nonlinear.rom import read_rom
from blockspike.hdl.nonlinear.stage import Stage, carried, is_softmax, result_fields
from blockspike.hdl.streams import Pipeline, lanes, register


def entry(spec: NonlinearSpec) -> data.StructLayout:
    widths = spec.entries.widths
    return data.StructLayout(widths | {"base": Shape(widths["base"], spec.entries.signed)})


def entry_fields(spec: NonlinearSpec) -> dict[str, Any]:
    """Each lane's entry, and how far along the entry's line its position lies."""
    return {
        "entries": lanes(entry(spec), spec.lanes),
        "remainders": lanes(spec.geometry.fraction_bits, spec.lanes),
        "carried": carried(spec),
    }


def is_negative(spec: NonlinearSpec, beat: Any, lane: int) -> Value:
    """Whether a lane reads its function's tables for negative inputs."""
    sign = beat.carried["values"][lane][15] if spec.elementwise else 1
    return sign | is_softmax(spec, beat.tag)


def side_index(spec: NonlinearSpec, function: Value, negative: Any) -> Value:
    """The place of a function's tables among the sides. Softmax has one side, and others two."""
    if not spec.elementwise:
        return Const(0, 0)
    index = Cat(negative, function) - spec.has_softmax
    return index[: Shape.cast(range(len(spec.entries.sides))).width]


def address_at(m: Module, spec: NonlinearSpec, beat: Any, lane: int) -> tuple[Value, Value]:
    """A lane's level, and its address in that level's sub-table."""
    geometry, position = spec.geometry, beat.positions[lane]
    if spec.folded:
        return Const(0, 0), position[geometry.last_level :]
    level = named(m, f"level{lane}", Mux(beat.flags[lane], beat.levels[1], beat.levels[0]))
    starts = reversed(range(geometry.last_level + 1))
    windows = [position[start : start + geometry.address_bits] for start in starts]
    return level, named(m, f"address{lane}", choose(level, windows))


def give_entries(
    m: Module, stage: Stage, beat: Any, reads: list[tuple[Value, Value]], advance: Value
) -> None:
    """Register the entry that each lane read at its level, as `stage`'s output."""
    spec = stage.spec
    found = Signal.like(stage.o.payload, name="found")
    width = spec.geometry.fraction_bits
    for lane, (word, level) in enumerate(reads):
        m.d.comb += found.entries[lane].eq(word)
        if width:
            remainder = beat.positions[lane][:width]
            falling = found.entries[lane].falling.any()
            in_entry = Const((1 << width) - 1) >> level
            m.d.comb += found.remainders[lane].eq((remainder ^ falling.replicate(width)) & in_entry)
    m.d.comb += [found.carried.eq(beat.carried), found.tag.eq(beat.tag)]
    m.d.comb += stage.o.payload.eq(register(m, found, advance, "found_s1"))


class RomLookup(Stage):
    """One ROM of every table, with a read port for each lane."""

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, block_fields(spec), entry_fields(spec))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat = self.spec, self.i.payload
        pipeline = Pipeline(m, self.i, self.o, 1)
        words = spec.entries.packed()[:, : 1 if spec.folded else None]
        # Padding each index to a power of two makes the address a concatenation.
        words = np.pad(words, [(0, (1 << (n - 1).bit_length()) - n) for n in words.shape], "edge")
        levels, addresses = [], []
        for lane in range(spec.lanes):
            level, address = address_at(m, spec, beat, lane)
            side = side_index(spec, beat.tag.function, is_negative(spec, beat, lane))
            levels.append(level)
            addresses.append(Cat(address, level, side))
        found = read_rom(m, "rom", words.ravel().tolist(), entry(spec).size, addresses)
        give_entries(m, self, beat, list(zip(found, levels, strict=True)), pipeline.advance)
        return m


class Interpolator(Stage):
    """Gives each lane's table result. Outside the range that is 0 for softmax, and otherwise 1."""

    def __init__(self, spec: NonlinearSpec) -> None:
        super().__init__(spec, entry_fields(spec), result_fields(spec))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat, entries = self.spec, self.i.payload, self.spec.entries
        pipeline = Pipeline(m, self.i, self.o, 1)
        out = Signal.like(self.o.payload, name="interpolated")
        one = Mux(is_softmax(spec, beat.tag), 0, 1 << entries.result_bits - 1)
        lines = self._lines(m)
        for lane, (found, result) in enumerate(zip(beat.entries, out.results, strict=True)):
            inside = beat.carried.inside[lane]
            line = lines[lane].as_signed() if entries.signed else lines[lane]
            shift = found.shift
            if spec.elementwise or spec.tables == "loaded":  # a slot may never have been loaded
                shift = Mux(inside, shift, entries.unit_shift if spec.elementwise else 0)
            m.d.comb += [result.magnitude.eq(Mux(inside, abs(line), one)), result.shift.eq(shift)]
            if entries.signed:
                m.d.comb += result.sign.eq(inside & line[-1])
        m.d.comb += [out.carried.eq(beat.carried), out.tag.eq(beat.tag)]
        m.d.comb += self.o.payload.eq(register(m, out, pipeline.advance, "interpolated_s1"))
        return m

    def _lines(self, m: Module) -> list[Value]:
        found, entries = self.i.payload.entries, self.spec.entries
        bases = [each.base for each in found]
        bits = range(entries.fraction_bits, entries.widths["base"])
        if not entries.widths["slope"] or not entries.fraction_bits:
            return [base[bits.start :] for base in bases]
        if self.spec.folded:  # a level-0 base has no fraction
            bases = [base[bits.start :].shift_left(bits.start) for base in bases]
        slopes, remainders = [each.slope for each in found], list(self.i.payload.remainders)
        return multiply_lanes(Timeline(m), "line", slopes, remainders, bits, bases)
