"""Softmax's second pass: the adder tree, and one reciprocal for each row's sum."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring

from blockspike.golden.nonlinear.entries import Entries, entries
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.nonlinear.model import least_sum, reciprocals
from blockspike.golden.nonlinear.spec import (
    RECIPROCAL_ADDRESS_BITS,
    RECIPROCAL_BITS,
    SUM_FRACTION_BITS,
    NonlinearSpec,
)
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.heap import BitHeap, add_all
from blockspike.hdl.arith.timeline import Plane, Timeline
from blockspike.hdl.nonlinear.buffers import hold_rows
from blockspike.hdl.nonlinear.rom import read_rom
from blockspike.hdl.nonlinear.stage import Stage, ends_group, findings, one_of, result, tag
from blockspike.hdl.streams import Pipeline, beats, delay, lanes, register


def exp_entries(spec: NonlinearSpec) -> Entries:
    """Exponentials alone have narrower fields than all the functions' results together."""
    return entries((SOFTMAX,), spec.geometry)


def power_fields(spec: NonlinearSpec) -> dict[str, Any]:
    return {"powers": lanes(result(exp_entries(spec)), spec.lanes)}


def sum_leads(spec: NonlinearSpec) -> range:
    """Where the leading one of a row's sum can stand."""
    exp = exp_entries(spec)
    term_bits = exp.result_bits + exp.top + SUM_FRACTION_BITS
    sum_bits = term_bits + (spec.row_beats * spec.lanes - 1).bit_length()
    return range(least_sum(spec).bit_length() - 1, sum_bits)


def reciprocal(spec: NonlinearSpec) -> data.StructLayout:
    """1 / sum: a significand below its hidden one, and the index of the sum's lead."""
    lead = range(len(sum_leads(spec)))
    return data.StructLayout(
        {"fraction": RECIPROCAL_BITS - 1, "lead": lead, "invalid": 1, "error": 1}
    )


class SumReciprocal(wiring.Component):
    """The reciprocal of the sum of each group of beats."""

    def __init__(self, spec: NonlinearSpec) -> None:
        self.spec = spec
        takes = beats(**power_fields(spec), findings=findings(spec), error=1, last=1)
        super().__init__(
            {"i": wiring.In(takes), "o": wiring.Out(stream.Signature(reciprocal(spec)))}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat = self.spec, self.i.payload
        width, depth = sum_leads(spec).stop, spec.sum_stages
        tip = stream.Signature(0).create(path=("tip",))
        pipeline = Pipeline(m, self.i, tip, depth + 1)
        advance = pipeline.advance

        words = [self._term(m, lane, power) for lane, power in enumerate(beat.powers)]
        for stage in range(1, depth + 1):
            groups = [words[k : k + 8] for k in range(0, len(words), 8)] if stage == 1 else [words]
            words = [
                register(m, word, advance, f"partial{k}{half}_s{stage}")
                for k, group in enumerate(groups)
                for half, word in zip(
                    "ab", _two_words(m, f"tree{stage}_{k}", group, width), strict=True
                )
            ]
        found, error, last = (
            delay(m, beat[field], advance, depth, field) for field in ("findings", "error", "last")
        )
        total = Signal(width, reset_less=True)
        seen = Signal(findings(spec), reset_less=True)
        refused = Signal(reset_less=True)
        closed = Signal(init=1)
        so_far = named(m, "so_far", Mux(closed, 0, total))
        running = add_all(m, "running", [*words, so_far], total.shape())
        with m.If(advance & pipeline.valid[depth]):
            m.d.sync += [
                total.eq(running),
                seen.eq(Mux(closed, 0, seen) | found.as_value()),
                refused.eq(error),
                closed.eq(last),
            ]
        self._invert(m, total)
        if spec.given_maximum:
            refused = refused | ~seen.invalid & (seen.above_maximum | ~seen.at_maximum)
        m.d.comb += [
            tip.ready.eq(self.o.ready | ~closed),
            self.o.valid.eq(tip.valid & closed),
            self.o.payload.invalid.eq(seen.invalid),
            self.o.payload.error.eq(refused),
        ]
        return m

    def _term(self, m: Module, lane: int, power: Any) -> Value:
        scale = exp_entries(self.spec).top + SUM_FRACTION_BITS
        return named(m, f"term{lane}", power.magnitude.shift_left(scale) >> power.shift)

    def _invert(self, m: Module, total: Value) -> None:
        leads = sum_leads(self.spec)
        leading = [total[bit] & ~total[bit + 1 :].any() for bit in leads]
        windows = (total[bit - RECIPROCAL_ADDRESS_BITS : bit] for bit in leads)
        address = named(m, "address", one_of(zip(leading, windows, strict=True)))
        m.d.comb += [
            self.o.payload.fraction.eq(reciprocal_fraction(m, address)),
            self.o.payload.lead.eq(one_of(zip(leading, range(len(leads)), strict=True))),
        ]


def reciprocal_fraction(m: Module, address: Value) -> Value:
    """The reciprocal's bits below its leading one, from the sum's bits below its own."""
    fractions = (reciprocals() - (1 << RECIPROCAL_BITS - 1)).tolist()
    return read_rom(m, "reciprocals", fractions, RECIPROCAL_BITS - 1, [address])[0]


def _two_words(m: Module, name: str, words: list[Value], width: int) -> list[Value]:
    """Two words with the same sum as `words`, so that no carry has to travel yet."""
    heap = BitHeap(Timeline(m), name, width)
    for word in words:
        for place, bit in enumerate(word):
            heap.add(Plane(bit), place)
    largest = sum((1 << len(word)) - 1 for word in words)
    columns = heap.two_rows()[: largest.bit_length()]
    return [Cat(column[k].bits if column[k:] else 0 for column in columns) for k in range(2)]


class RowDivider(Stage):
    """Gives each beat of exponentials again, with the reciprocal of its row's sum."""

    def __init__(self, spec: NonlinearSpec) -> None:
        takes = {**power_fields(spec), "findings": findings(spec)}
        gives = {**power_fields(spec), "reciprocal": reciprocal(spec)}
        super().__init__(spec, takes, gives)

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat, out = self.spec, self.i.payload, self.o.payload
        m.submodules.adder = adder = SumReciprocal(spec)
        waiting = Signal(data.StructLayout({**power_fields(spec), "tag": tag(spec)}))
        kept, inverse = hold_rows(m, spec, self.i, waiting, adder, spec.reciprocal_wait, self.o)
        m.d.comb += [
            waiting.powers.eq(beat.powers),
            waiting.tag.last.eq(beat.tag.last),
            waiting.tag.error.eq(beat.tag.error),
            adder.i.payload.powers.eq(beat.powers),
            adder.i.payload.findings.eq(beat.findings),
            adder.i.payload.error.eq(beat.tag.error),
            adder.i.payload.last.eq(ends_group(spec, waiting.tag)),
            out.powers.eq(kept.powers),
            out.reciprocal.eq(inverse),
            out.tag.last.eq(kept.tag.last),
            out.tag.error.eq(inverse.error),
        ]
        return m
