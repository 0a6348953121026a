"""The FP encoders and FP adders, and the output buffer in which their sums wait."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.instructions import Start
from blockspike.golden.accelerator.layout import Layout
from blockspike.golden.accelerator.spec import WORD_BITS
from blockspike.golden.floats import FP32
from blockspike.hdl.accelerator.banks import Banks
from blockspike.hdl.accelerator.parts import assign, hold, new_stream, update
from blockspike.hdl.accelerator.walk import pass_layout
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.float_adder import FloatAdder
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.linear.array import result_stream
from blockspike.hdl.linear.scales import SumEncoder
from blockspike.hdl.queues import Queue
from blockspike.hdl.streams import beats, delay, lanes, register

_PASSES_IN_FLIGHT = 4


def sums_stream(layout: Layout) -> stream.Signature:
    """A row of a group. `overflow` says that a sum of this product became infinite on the way."""
    return beats(sums=lanes(WORD_BITS, layout.spec.breadth), overflow=1)


def any_infinite(values: Any, live: Value) -> Value:
    return Cat(Float(v, FP32).is_infinite & (live > k) for k, v in enumerate(values)).any()


class Accumulators(wiring.Component):
    """Adds each array's block sum in turn to a row's FP32 sums, and gives the finished ones.

    A sum is read in stage 0, chosen in stage 1, spends two stages in each adder and is written in
    the last. That is an odd number of stages, so a read and a write of successive rows meet
    different banks. A row waits only for its own earlier sum, or for its bank.
    """

    def __init__(self, layout: Layout) -> None:
        self.spec = spec = layout.spec
        super().__init__(
            {
                "i": In(result_stream(spec.array)).array(spec.chain),
                "passes": In(stream.Signature(pass_layout(layout))),
                "starts": In(stream.Signature(spec.breadth * WORD_BITS)),
                "o": Out(sums_stream(layout)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec = Module(), self.spec
        m.submodules.output_buffer = banks = Banks(spec.buffers["output_buffer"])
        m.submodules.waiting = waiting = Queue(self.passes.payload.shape(), _PASSES_IN_FLIGHT)
        wiring.connect(m, wiring.flipped(self.passes), waiting.i)
        turn = waiting.o.payload
        row = Signal.like(banks.read_address, name="row")
        advance = Signal()
        copied = {name: turn[name].shape() for name in ("first", "final", "start_kind", "live")}
        tag = Signal(data.StructLayout({**copied, "row": len(row), "last": 1}), name="tag")
        m.d.comb += assign(tag, **{n: turn[n] for n in copied}, row=row, last=row + 1 == turn.rows)

        tags, valid = [tag], [Signal(name="enters")]
        for stage in range(1, 2 * spec.chain + 2):
            tags.append(register(m, tags[-1], advance, f"tag_s{stage}"))
            valid.append(Signal(name=f"valid_s{stage}"))
            update(m, valid[-1], (advance, valid[-2]))
        stores = named(m, "stores", valid[-1] & ~tags[-1].final)
        in_flight = Cat(v & (t.row == row) for v, t in zip(valid[1:], tags[1:], strict=True))
        may_enter = named(m, "may_enter", turn.first | ~(in_flight.any() | stores & banks.clash))
        update(m, row, (valid[0] & advance, Mux(tag.last, 0, row + 1)))

        chosen = tags[1]
        starts = named(
            m, "starts_here", valid[1] & chosen.first & (chosen.start_kind != Start.ZERO)
        )
        given = Mux(starts, self.starts.payload, 0)
        sums = self._add(m, Mux(chosen.first, given, banks.read_data), advance, valid)
        overflow = self._overflow(m, sums, tags, valid, advance)
        result = new_stream("result", self.o.payload.shape())
        has_start = named(m, "has_start", self.starts.valid | ~starts)
        finishes = named(m, "finishes", valid[-1] & tags[-1].final)
        m.d.comb += [
            advance.eq(has_start & (result.ready | ~finishes)),
            valid[0].eq(self.i[0].valid & may_enter),
            *(i.ready.eq(advance & may_enter) for i in self.i),
            waiting.o.ready.eq(valid[0] & advance & tag.last),
            self.starts.ready.eq(
                starts & advance & (chosen.last | (chosen.start_kind == Start.ROWS))
            ),
            banks.read.eq(valid[0] & advance & ~turn.first),
            banks.read_address.eq(row),
            banks.write.eq(stores & advance),
            banks.write_address.eq(tags[-1].row),
            banks.write_data.eq(sums[-1]),
            result.valid.eq(finishes & has_start),
            *assign(result.payload, sums=sums[-1], overflow=overflow),
        ]
        wiring.connect(m, hold(m, "out", result), wiring.flipped(self.o))
        return m

    def _add(self, m: Module, so_far: Value, advance: Value, valid: list[Signal]) -> list[Value]:
        """The sums that enter each adder, from a register, and those that leave the last."""
        spec, sums = self.spec, []
        for block, source in enumerate(self.i):
            stage = 2 * block + 1
            sums.append(register(m, so_far, advance & valid[stage], f"sums_s{stage + 1}"))
            late = delay(m, source.payload, advance, stage - 1, f"block{block}")
            totals = []
            for column in range(spec.breadth):
                name = f"{block}_{column}"
                encoder = SumEncoder(spec.array, spec.rows, registered=True)
                adder = FloatAdder(registered=True)
                m.submodules[f"fp_encoder{name}"], m.submodules[f"fp_adder{name}"] = encoder, adder
                m.d.comb += [
                    encoder.enable.eq(advance),
                    adder.enable.eq(advance),
                    encoder.integer.eq(late.sums[column]),
                    encoder.exponent.eq(late.exponents[column]),
                    encoder.nan.eq(late.nan[column]),
                    adder.a.eq(sums[-1].word_select(column, WORD_BITS)),
                    adder.b.eq(register(m, encoder.y, advance, f"term{name}")),
                ]
                totals.append(adder.y)
            so_far = named(m, f"totals{block}", Cat(totals))
        return [*sums, so_far]

    def _overflow(
        self, m: Module, sums: list[Value], tags: list[Any], valid: list[Signal], advance: Value
    ) -> Value:
        """Whether an infinity has entered an adder. It shows no sooner than that row's result."""
        found: Any = 0
        for stage in range(2, len(tags) - 1):
            if stage % 2 == 0:
                words = lanes(WORD_BITS, self.spec.breadth)(sums[stage // 2 - 1])
                found |= valid[stage] & any_infinite(words, tags[stage].live)
            before, found = found, Signal(name=f"infinite_s{stage + 1}")
            update(m, found, (advance, before | found if stage == len(tags) - 2 else before))
        return found
