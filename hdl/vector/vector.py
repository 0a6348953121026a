"""The vector unit: its lanes, and the control that steers them through a reduction."""

from typing import Any, ClassVar

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32
from blockspike.golden.vector.model import ROOT_ADDRESS_BITS, ROOT_FRACTION_BITS, root_table
from blockspike.golden.vector.spec import REDUCTIONS, Operation, VectorSpec
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.streams import beats, lanes, register
from blockspike.hdl.vector.lane import STEERING, Lane
from blockspike.hdl.vector.multiplier import as_factor

#: The adder takes its operands from stage 1, or after one or two multipliers.
_ONE_PRODUCT, _STAGES = 5, 8


class Vector(wiring.Component):
    """Adds, multiplies, rotates and normalises FP32 rows, one beat of `lanes` values a cycle.

    `operation` and `scalar` stay the same along a row, which `last` ends. Pad it with zeros.

    - 0 ADD: x + y, in FP32.
    - 1 MULTIPLY: x * scalar * y.
    - 2 ROTATE: turns each pair of x, in adjacent lanes, by the cosine and sine in that pair of y.
    - 3 NORMALISE: x * y / sqrt(sum of squares + scalar), after the row was sent as 5 SQUARES.
    - 4 CENTRE: x - scalar * sum of x, after the row was sent as 6 MEAN.

    SQUARES and MEAN give no beats. Multipliers round their operands and results to `precision`
    bits. `overflow` marks a beat that is not all finite although all that it came from was.
    """

    port_notes: ClassVar = {"i": "two rows of FP32 values, and what to do", "o": "FP32 results"}

    def __init__(self, spec: VectorSpec) -> None:
        self.spec, values = spec, lanes(FP32.bits, spec.lanes)
        operands = beats(x=values, y=values, scalar=FP32.bits, operation=3, last=1)
        super().__init__({"i": In(operands), "o": Out(beats(values=values, last=1, overflow=1))})

    def elaborate(self, platform: Any) -> Module:
        m, spec, beat = Module(), self.spec, self.i.payload
        self._lanes = [Lane(spec.factor) for _ in range(spec.lanes)]
        told = Signal(STEERING, name="steering")
        takes = named(m, "takes", self.i.valid & self.i.ready)
        advance = named(m, "advance", self.o.ready | ~self.o.valid)
        operation = register(m, beat.operation, takes, "operation")

        def does(*operations: Operation) -> Value:
            return named(m, "does_" + operations[0].name.lower(), operation.matches(*operations))

        direct = does(Operation.ADD, Operation.CENTRE)
        serial = does(Operation.MULTIPLY, Operation.NORMALISE)
        reduces = does(Operation.MEAN, Operation.SQUARES)
        is_finite = self._is_finite(m, takes)
        flags = [Cat(takes, beat.last, is_finite)]
        for stage in range(1, _STAGES + 1):
            goes_on = {2: ~direct, _ONE_PRODUCT + 1: serial}.get(stage, 1)
            flags.append(Signal(3, name=f"flags_s{stage}"))
            with m.If(advance):
                m.d.sync += flags[-1].eq(Cat(flags[-2][0] & goes_on, flags[-2][1:]))
        earliest = Mux(flags[1][0] & direct, flags[1], flags[_STAGES])
        tapped = Mux(flags[_ONE_PRODUCT][0] & ~serial, flags[_ONE_PRODUCT], earliest)
        offered, last, was_finite = named(m, "offered", tapped)
        adding = [Signal(3, name=f"flags_in_adder{stage}") for stage in range(3)]
        with m.If(advance):
            m.d.sync += Cat(adding).eq(Cat(offered & ~reduces, last, was_finite, *adding[:-1]))
        final = adding[-1]

        sums = named(m, "sums", offered & reduces)
        terms = Signal(2)  # a reduction's first two, in unary
        closing, folds, gain = self._fold(m, told, takes, sums & last, terms)
        with m.If(sums):
            m.d.sync += terms.eq(Cat(1, terms[0]))
        is_empty = ~Cat(stage[0] for stage in (*flags[1:], *adding)).any()
        totals = [lane.total for lane in self._lanes]
        m.d.comb += [
            self.i.ready.eq(advance & ~closing & (is_empty | (beat.operation == operation))),
            told.advance.eq(advance),
            told.adds.eq(advance & (offered | adding[0][0] | adding[1][0]) | folds),
            told.is_direct.eq(direct | folds),
            told.is_serial.eq(serial),
            told.rotates.eq(operation == Operation.ROTATE),
            told.squares.eq(operation == Operation.SQUARES),
            told.accumulates.eq(reduces & terms[1] & ~folds),
            self.o.valid.eq(final[0]),
            self.o.payload.last.eq(final[1]),
            self.o.payload.overflow.eq(final[2] & ~_all_finite(totals)),
            self.o.payload["values"].eq(Cat(Cat(t[:-1], t[-1] & t[:-1].any()) for t in totals)),
        ]
        scalar = as_factor(
            m, "scalar_rounded", register(m, beat.scalar, takes, "scalar_s1"), spec.factor
        )
        gain = register(m, Mux(operation == Operation.NORMALISE, gain, scalar), advance, "gain")
        self._join(m, told, gain, named(m, "seeds", told.squares & ~terms[0]))
        return m

    def _is_finite(self, m: Module, takes: Value) -> Value:
        """Whether all that a beat's results come from is finite."""
        beat = self.i.payload
        row_finite = Signal(reset_less=True)
        mid_row = Signal()
        found = named(m, "beat_finite", _all_finite([*beat.x, *beat.y]))
        with m.If(takes):
            m.d.sync += mid_row.eq(~beat.last)
            with m.If(beat.operation.matches(*REDUCTIONS.values())):
                m.d.sync += row_finite.eq(_all_finite(beat.x) & (row_finite | ~mid_row))
        return found & (row_finite | ~beat.operation.matches(*REDUCTIONS))

    def _join(self, m: Module, told: Any, gain: Value, seeds: Value) -> None:
        for index, lane in enumerate(self._lanes):
            m.submodules[f"lane{index}"] = lane
            even, odd = self._lanes[index & ~1], self._lanes[index | 1]
            m.d.comb += [
                lane.steering.eq(told),
                lane.gain.eq(gain),
                lane.partner.eq(self._lanes[index ^ 1].x_factor),
                lane.cosine.eq(even.y_factor),
                lane.sine.eq(Cat(odd.y_factor[:-1], odd.y_factor[-1] ^ (lane is even))),
            ]
        # The seed is added, so it must be a number: a factor's zero may have any fraction.
        factor = Float(gain, self.spec.factor)
        seed = Mux(seeds & factor.field.any(), gain | factor.field.all(), 0)
        m.d.comb += self._lanes[0].seed.eq(seed)

    def _fold(
        self, m: Module, told: Any, takes: Value, ends: Value, terms: Signal
    ) -> tuple[Value, Value, Value]:
        """After a reduction's last term, adds each lane's two sums and then the lanes in pairs.

        Returns whether a reduction is ending, whether the adders are doing this, and the
        reciprocal square root of the latest total.
        """
        beat, count = self.i.payload, self.spec.lanes
        closing = Signal()
        level = Signal(range(count.bit_length()))
        with m.If(takes & beat.last & beat.operation.matches(*REDUCTIONS.values())):
            m.d.sync += closing.eq(1)
        with m.FSM() as fsm:
            with m.State("SUMMING"), m.If(ends):
                m.next = "FLUSH"
            with m.State("FLUSH"):
                m.next = "TAKE_ONE"
            with m.State("TAKE_ONE"):
                m.next = "TAKE_OTHER"
            with m.State("TAKE_OTHER"):
                m.next = "LOAD"
            with m.State("LOAD"):
                m.next = "ALIGN"
            with m.State("ALIGN"):
                m.next = "ROUND"
            with m.State("ROUND"):
                m.next = "PAIR"
            with m.State("PAIR"):
                m.d.sync += level.eq(level + 1)
                m.next = "LOAD"
                with m.If(level == count.bit_length() - 1):
                    m.d.sync += [level.eq(0), terms.eq(0), closing.eq(0)]
                    m.next = "SUMMING"
        one, other, pairs = (fsm.ongoing(name) for name in ("TAKE_ONE", "TAKE_OTHER", "PAIR"))
        total = register(m, self._lanes[0].total, pairs, "total")
        centres = named(m, "centres", beat.operation == Operation.CENTRE)
        for index, lane in enumerate(self._lanes):
            x, y = Mux(terms[1], lane.total, 0), lane.total
            if 2 * index < count:
                x = Mux(pairs, self._lanes[2 * index].total, x)
                y = Mux(pairs, self._lanes[2 * index + 1].total, y)
            given = Mux(centres, Cat(total[:-1], ~total[-1]), beat.y[index])
            m.d.comb += [
                lane.x.eq(Mux(closing, x, beat.x[index])),
                lane.y.eq(Mux(closing, y, given)),
            ]
        m.d.comb += [told.loads_x.eq(takes | one | pairs), told.loads_y.eq(takes | other | pairs)]
        return closing, named(m, "folds", ~fsm.ongoing("SUMMING")), self._inverse_root(m, total)

    def _inverse_root(self, m: Module, total: Value) -> Value:
        factor, field = self.spec.factor, Float(total, FP32).field
        table = root_table().tolist()
        m.submodules.roots = rom = memory.Memory(
            shape=ROOT_FRACTION_BITS, depth=len(table), init=table
        )
        entry = rom.read_port(domain="comb")
        m.d.comb += entry.addr.eq(total[FP32.fraction_bits - ROOT_ADDRESS_BITS :])
        padding = Const(0, factor.fraction_bits - ROOT_FRACTION_BITS)
        root = Cat(padding, entry.data, (190 - (field[1:] + field[0]))[:8])
        return named(m, "inverse_root", Mux(field.all(), factor.nan, root))


def _all_finite(values: Any) -> Value:
    return ~Cat(Float(value, FP32).field.all() for value in values).any()
