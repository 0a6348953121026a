"""The nonlinear unit: its stages, in order."""

from itertools import pairwise
from typing import Any, ClassVar

from amaranth import Module
from amaranth.lib import wiring

from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.nonlinear.align import Aligner
from blockspike.hdl.nonlinear.control import Control, input_stream
from blockspike.hdl.nonlinear.encode import Encoder
from blockspike.hdl.nonlinear.loader import LoadedLookup, memory_ports
from blockspike.hdl.nonlinear.lookup import Interpolator, RomLookup
from blockspike.hdl.nonlinear.maximum import RowMaximum
from blockspike.hdl.nonlinear.route import Router
from blockspike.hdl.nonlinear.subtract import Subtractor
from blockspike.hdl.ports import ElementFields
from blockspike.hdl.streams import Pipeline, beats, lanes

_FP16_FIELDS = {"sign": (15, 15), "exponent": (14, 10), "fraction": (9, 0)}


class Nonlinear(wiring.Component):
    """Softmax and elementwise functions of FP16 rows, one beat of `lanes` values a cycle.

    `i` has `values` and `last`, which ends a row. Pad a short last beat with -inf. A unit with
    several functions reads `function`, and one with `given_maximum` reads `maximum`, on each
    row's first beat.

    `o` gives one beat for each, in order, with `values`, `last` and `error`. `error` marks every
    beat of a refused row, whose values are NaN: a softmax row longer than `max_row`, a wrong
    `maximum`, or an unused function code. The next row is unaffected.

    With loaded tables, `table_request` and `table_response` read the memory image.
    """

    element_fields: ClassVar[ElementFields] = {"values": _FP16_FIELDS, "maximum": _FP16_FIELDS}
    port_notes: ClassVar[dict[str, str]] = {
        "i": "rows of FP16 values, lane 0 lowest; `last` ends a row",
        "o": "one beat of FP16 results for each input beat; `error` marks a refused row",
        "table_request": "the address of each word wanted from the table memory",
        "table_response": "those words, in order",
    }

    def __init__(self, spec: NonlinearSpec) -> None:
        self.spec = spec
        self._memory_ports = memory_ports(spec) if spec.tables == "loaded" else {}
        results = beats(values=lanes(16, spec.lanes), last=1, error=1)
        super().__init__(
            {"i": wiring.In(input_stream(spec)), "o": wiring.Out(results), **self._memory_ports}
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spec = self.spec
        finds_maximum = spec.has_softmax and not spec.given_maximum
        stages = {
            "control": Control(spec),
            **({"maximum": RowMaximum(spec)} if finds_maximum else {}),
            "subtractor": Subtractor(spec),
            "aligner": Aligner(spec),
            "lookup": LoadedLookup(spec) if spec.tables == "loaded" else RomLookup(spec),
            "interpolator": Interpolator(spec),
            "router": Router(spec),
            "encoder": Encoder(spec),
        }
        for name, stage in stages.items():
            m.submodules[name] = stage
        wiring.connect(m, wiring.flipped(self.i), stages["control"].i)
        for before, after in pairwise(stages.values()):
            wiring.connect(m, before.o, after.i)
        for name in self._memory_ports:
            wiring.connect(m, wiring.flipped(getattr(self, name)), getattr(stages["lookup"], name))
        encoded = stages["encoder"].o
        Pipeline(m, encoded, self.o, 0)
        m.d.comb += [
            self.o.payload["values"].eq(encoded.payload["values"]),
            self.o.payload.last.eq(encoded.payload.tag.last),
            self.o.payload.error.eq(encoded.payload.tag.error),
        ]
        return m
