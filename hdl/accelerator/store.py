"""Turns the vector unit's results into writes, as floats or through an output encoder."""

from typing import Any, NamedTuple

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.accesses import pieces
from blockspike.golden.accelerator.instructions import Fault, Output, encoding, outputs
from blockspike.golden.accelerator.layout import Layout
from blockspike.golden.floats import FLOAT_TYPES, FP32
from blockspike.golden.formats import Format
from blockspike.hdl.accelerator.parts import (
    FAULT,
    OFFSET_BITS,
    Job,
    decouple,
    fork,
    hold,
    log2,
    moves,
    new_stream,
    report,
    state,
    update,
)
from blockspike.hdl.accelerator.positions import Position
from blockspike.hdl.accelerator.vector_feed import JOBS
from blockspike.hdl.accelerator.write_port import describe_piece
from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.linear.encoder import Encoder
from blockspike.hdl.streams import beats

_BF16 = FLOAT_TYPES["bf16"]


def float_slots(layout: Layout) -> int:
    """The beats of FP32 results in one piece: enough to fill a beat of the bus."""
    return max(layout.spec.bus_bits // (layout.spec.lanes * FP32.bits), 1)


def largest_piece(layout: Layout) -> int:
    """In bytes, from either engine."""
    spec = layout.spec
    encoded = (pieces(layout, kind)[1] for kind in outputs(spec)[1:])
    return max(4 * spec.breadth, 4 * spec.lanes * float_slots(layout), *encoded)


class Padder(wiring.Component):
    """Clears the lanes past a row's end, and fills a row of blocks with zeros to a whole item."""

    def __init__(self, layout: Layout, results: stream.Signature) -> None:
        self.spec = layout.spec
        values = beats(values=layout.spec.lanes * FP32.bits, kind=3)
        super().__init__(
            {"jobs": In(JOBS), "i": In(results), "o": Out(values), "fault": Out(FAULT)}
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec, beat = Module(), self.spec, self.i.payload
        job, takes = Job(m, self.jobs), moves(m, "takes", self.i)
        at, now = Position(m, job, takes, spec.lanes, once=True), job.now
        padded = new_stream("padded", self.o.payload.shape())
        place = Signal(range(spec.item_values // spec.lanes))
        filling = Signal()
        gives, final_row = moves(m, "gives", padded), state("final_row", 1)
        is_whole = named(m, "is_whole", place.all() | (now.result_kind == Output.FP32))
        if len(place):
            update(m, place, (gives, Mux(is_whole, 0, place + 1)))
        update(m, filling, (gives, (filling | at.ends_pass) & ~is_whole))
        update(m, final_row, (takes, at.last_row))
        kept = Mux(filling, 0, at.present())
        m.d.comb += [
            padded.valid.eq(job.active & (self.i.valid | filling)),
            self.i.ready.eq(job.active & padded.ready & ~filling),
            padded.payload["values"].eq(
                Cat(Mux(kept[k], v, 0) for k, v in enumerate(beat["values"]))
            ),
            padded.payload.kind.eq(now.result_kind),
            job.finishes.eq(gives & is_whole & Mux(filling, final_row, at.ends_pass & at.last_row)),
        ]
        wiring.connect(m, decouple(m, "out", padded), wiring.flipped(self.o))
        report(m, self.fault, now.index, {Fault.FP32_OVERFLOW: takes & beat.overflow})
        return m


class _Blocks(NamedTuple):
    """One kind of result's encoder, and its scale as the stored format has it."""

    o: Any
    scale: Value


class Store(wiring.Component):
    """Encodes results where asked, and gathers them into pieces: a beat of floats, an item, a strip
    of codes or a scale.
    """

    def __init__(
        self, layout: Layout, results: stream.Signature, written: stream.Signature
    ) -> None:
        self.layout, self._results = layout, results
        ports = {"jobs": In(JOBS), "i": In(results), "o": Out(written)}
        super().__init__({**ports, "faults": Out(FAULT).array(2)})

    def elaborate(self, platform: Any) -> Module:
        m, layout, spec = Module(), self.layout, self.layout.spec
        m.submodules.padder = padder = Padder(layout, self._results)
        jobs = new_stream("jobs_here", self.jobs.payload.shape())
        fork(m, hold(m, "queued", self.jobs), [padder.jobs, jobs])
        wiring.connect(m, wiring.flipped(self.i), padder.i)
        job = Job(m, jobs)
        steps = Signal()
        now, new, kind = job.now, job.new, job.now.result_kind
        floats, strips, scales = (
            named(m, f"stores_{k.name.lower()}", kind == k)
            for k in (Output.FP32, Output.VALUE_CODES, Output.VALUE_SCALES)
        )
        slots, per_block = float_slots(layout), spec.rows // layout.strip
        # A step takes a beat of floats, a strip of a block, or a whole block.
        slot = Signal(range(max(slots, spec.chain * per_block, 2)), name="slot")
        steps_in_unit = Mux(floats, slots, Mux(strips, spec.chain * per_block, spec.chain))
        left, rows_left = state("left", len(now.width)), state("rows_left", len(now.rows))
        covered = named(m, "covered", Mux(floats, spec.lanes, spec.item_values))
        is_short = named(m, "is_short", left <= covered)
        ends_unit = named(m, "ends_unit", (slot == steps_in_unit - 1) | floats & is_short)
        ends_piece = named(m, "ends_piece", ends_unit | strips | scales)
        ends_row = named(m, "ends_row", ends_unit & is_short)
        last = named(m, "last", ends_row & (rows_left == 1))
        update(m, slot, (steps, Mux(ends_unit, 0, slot + 1)))
        onward = (steps & (floats | ends_unit), left - covered)
        update(m, left, (job.begins, new.width), (steps & ends_row, now.width), onward)
        update(m, rows_left, (job.begins, new.rows), (steps & ends_row, rows_left - 1))
        row_at, piece_at = state("row_at", OFFSET_BITS), state("piece_at", OFFSET_BITS)
        next_row = (
            steps & ends_row,
            named(m, "next_row", (row_at + now.result_stride)[:OFFSET_BITS]),
        )
        onward = (
            steps & ends_piece,
            piece_at + Mux(floats, 4 * spec.lanes * slots, now.piece_stride),
        )
        update(m, row_at, (job.begins, new.result), next_row)
        update(m, piece_at, (job.begins, new.result), next_row, onward)

        frees_block = ~strips | slot[: log2(per_block)].all()
        encoded, offered = self._encode(m, padder.o, kind, steps & floats, steps & frees_block)
        piece = Signal(self.o.payload.shape(), name="piece", reset_less=True)
        m.d.comb += [
            steps.eq(job.active & offered & (self.o.ready | ~self.o.valid)),
            job.finishes.eq(steps & last),
            self.o.payload.eq(piece),
            self.faults[0].eq(padder.fault),
        ]
        update(m, self.o.valid, (steps, ends_piece), (self.o.ready, 0))
        float_size = 4 * (
            slot * spec.lanes + Mux(is_short, left[: spec.lanes.bit_length()], spec.lanes)
        )
        size = choose(kind, [float_size, *(pieces(layout, k)[1] for k in list(Output)[1:])])
        with m.If(steps):
            m.d.sync += describe_piece(piece, spec.bus_bits, now, piece_at, size, last)
            self._fill(m, piece.data, kind, slot, padder.o.payload["values"], encoded)
        overflow = Cat(b.o.valid & b.o.payload.overflow & (kind == k) for k, b in encoded.items())
        report(m, self.faults[1], now.index, {Fault.BLOCK_OVERFLOW: steps & overflow.any()})
        return m

    def _encode(
        self, m: Module, values: Any, kind: Value, takes_floats: Value, takes_block: Value
    ) -> tuple[dict[Output, _Blocks], Value]:
        """The encoders, and whether the next step's source has something to give."""
        spec, found = self.layout.spec, {}
        users: dict[Format, list[Output]] = {}
        for output in outputs(spec)[1:]:
            users.setdefault(spec.encodings[encoding(output)], []).append(output)
        is_plain = values.payload.kind == Output.FP32
        offers, takers = [(kind == Output.FP32) & values.valid & is_plain], [takes_floats]
        for fmt, kinds in users.items():
            name = encoding(kinds[0])
            m.submodules[f"{name}_encoder"] = encoder = Encoder(spec.encoder(fmt))
            m.d.comb += [
                encoder.i.valid.eq(values.valid & values.payload.kind.matches(*kinds)),
                encoder.i.payload["values"].eq(values.payload["values"]),
                encoder.o.ready.eq(takes_block & kind.matches(*kinds)),
            ]
            takers.append(encoder.i.valid & encoder.i.ready)
            offers.append(encoder.o.valid & kind.matches(*kinds))
            for output in kinds:
                stored = spec.activations if output < Output.KEYS else self.layout.blocks
                spare = Const(0, stored.scale_bits - fmt.scale_bits)
                found[output] = _Blocks(encoder.o, Cat(spare, encoder.o.payload.exponent))
        m.d.comb += values.ready.eq(Cat(takers).any())
        return found, named(m, "offered", Cat(offers).any())

    def _fill(
        self,
        m: Module,
        word: Value,
        kind: Value,
        slot: Value,
        floats: Value,
        encoded: dict[Output, _Blocks],
    ) -> None:
        """A piece's last slot takes the zeros that fill its last byte."""
        layout, cases = self.layout, {(0, ()): (floats, float_slots(self.layout), [Output.FP32])}
        for output, (o, scale) in encoded.items():
            codes, key, slots = Value.cast(o.payload.codes), (output, ()), 1
            if output == Output.VALUE_CODES:
                size = layout.strip * layout.blocks.element_bits
                strips = [codes[k : k + size] for k in range(0, len(codes), size)]
                part = choose(slot[: log2(len(strips))], strips)
            elif output == Output.VALUE_SCALES:
                part = _as_bfloat(scale, layout.blocks)
            else:
                part, key, slots = Cat(codes, scale), (id(o), len(scale)), layout.spec.chain  # type: ignore[assignment]
            cases.setdefault(key, (part, slots, []))[2].append(output)
        for part, slots, kinds in cases.values():
            for index in range(slots):
                start, stop = index * len(part), (index + 1) * len(part)
                stop += -stop % 8 * (index == slots - 1)
                with m.If(kind.matches(*kinds) & (slots == 1 or slot == index)):
                    m.d.sync += word[start:stop].eq(part)


def _as_bfloat(field: Value, fmt: Format) -> Value:
    """As `machine.scale_patterns`."""
    mantissa, exponent = field[: fmt.scale.mantissa_bits], field[fmt.scale.mantissa_bits :]
    fraction = Cat(Const(0, _BF16.fraction_bits), mantissa)[-_BF16.fraction_bits :]
    pattern = Cat(
        fraction, (exponent + (_BF16.bias - fmt.bias))[: _BF16.exponent_bits], Const(0, 1)
    )
    return Mux(exponent.all(), Const(_BF16.nan, _BF16.bits), pattern)
