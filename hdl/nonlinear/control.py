"""The control unit: it tags each beat with its row's function, and refuses rows it cannot take."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring

from blockspike.golden.nonlinear.model import MINUS_INFINITY
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.arith.bits import named
from blockspike.hdl.nonlinear.stage import is_softmax, tag, value_fields
from blockspike.hdl.streams import Pipeline, beats, lanes, register


def input_stream(spec: NonlinearSpec) -> stream.Signature:
    fields = {"values": lanes(16, spec.lanes), "last": 1}
    if len(spec.functions) > 1:
        fields["function"] = range(len(spec.functions))
    if spec.given_maximum:
        fields["maximum"] = 16
    return beats(**fields)


class Control(wiring.Component):
    """Combinational from `i` to `o`. `error` is set from the beat that breaks a rule onward."""

    def __init__(self, spec: NonlinearSpec) -> None:
        self.spec = spec
        tagged = beats(**value_fields(spec, maximum=spec.given_maximum), tag=tag(spec))
        super().__init__({"i": wiring.In(input_stream(spec)), "o": wiring.Out(tagged)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec, beat, out = self.spec, self.i.payload, self.o.payload
        Pipeline(m, self.i, self.o, 0)
        moves = named(m, "moves", self.i.valid & self.i.ready)
        mid_row, refused = Signal(name="mid_row"), Signal(name="refused")
        with m.If(moves):
            m.d.sync += [mid_row.eq(~beat.last), refused.eq(out.tag.error & ~beat.last)]

        def from_first_beat(field: str) -> Value:
            held = register(m, beat[field], ~mid_row, f"row_{field}")
            return named(m, field, Mux(mid_row, held, beat[field]))

        faults = [refused]
        if len(spec.functions) > 1:
            code = from_first_beat("function")
            unused = named(m, "unused_code", code > len(spec.functions) - 1)
            faults.append(unused)
            m.d.comb += out.tag.function.eq(Mux(unused, len(spec.functions) - 1, code))
        if spec.given_maximum:
            m.d.comb += out.maximum.eq(from_first_beat("maximum"))
        if spec.has_softmax:
            faults.append(is_softmax(spec, out.tag) & self._past_limit(m, moves))
        m.d.comb += [
            out["values"].eq(beat["values"]),
            out.tag.last.eq(beat.last),
            out.tag.error.eq(Cat(faults).any()),
        ]
        return m

    def _past_limit(self, m: Module, moves: Value) -> Value:
        spec, beat = self.spec, self.i.payload
        index = Signal(range(spec.row_beats))
        with m.If(moves):
            m.d.sync += index.eq(Mux(beat.last, 0, index + 1))
        spare = range(spec.max_row % spec.lanes or spec.lanes, spec.lanes)
        beyond = Cat(~beat.last, *(beat["values"][lane] != MINUS_INFINITY for lane in spare))
        return named(m, "past_limit", (index == spec.row_beats - 1) & beyond.any())
