"""Nets: the Verilog wires and registers that stand for Amaranth signals."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from amaranth.hdl import Format, Signal, _ast

# SystemVerilog's words are here too, since many tools read every file as SystemVerilog.
_KEYWORDS = frozenset(
    """accept_on alias always always_comb always_ff always_latch and assert assign assume automatic
    before begin bind bins binsof bit bool break buf bufif0 bufif1 byte case casex casez cell
    chandle checker class clocking cmos config const constraint context continue cover covergroup
    coverpoint cross deassign default defparam design disable dist do edge else end endcase enum
    event eventually expect export extends extern final first_match for force foreach forever fork
    function generate genvar global highz0 highz1 if iff ifnone implements implies import incdir
    include initial inout input inside instance int integer interconnect interface intersect join
    large let liblist library local localparam logic longint macromodule mailbox matches medium
    modport module nand negedge nettype new nexttime nmos nor not null or output package packed
    parameter pmos posedge primitive priority process program property protected pull0 pull1
    pulldown pullup pure rand randc rcmos real realtime ref reg release repeat restrict return
    rnmos rpmos rtran scalared semaphore sequence shortint shortreal signed small soft solve specify
    specparam static string strong strong0 strong1 struct super supply0 supply1 table tagged task
    this throughout time timeunit tran tri tri0 tri1 triand trior trireg type typedef union unique
    unique0 unsigned until untyped use uwire var vectored virtual void wait wand weak weak0 weak1
    while wildcard wire with within wor wreal xnor xor""".split()  # noqa: SIM905
)


@dataclass(eq=False)
class Net:
    """A signal, or one field of a struct signal."""

    signal: Signal
    start: int
    width: int
    #: The field's path within the signal, such as `_exponent`.
    suffix: str
    #: The modules that mention it, and the one that drives it.
    users: list[Any] = field(default_factory=list)
    driver: Any = None

    @property
    def init(self) -> int:
        return (self.signal.init >> self.start) & ((1 << self.width) - 1)


class Nets:
    """The nets of every signal in a design."""

    def __init__(self) -> None:
        self._of_signal: dict[int, list[Net]] = {}

    def __iter__(self) -> Iterator[Net]:
        return (net for nets in self._of_signal.values() for net in nets)

    def of(self, signal: Signal) -> list[Net]:
        if id(signal) not in self._of_signal:
            nets, start = [], 0
            for suffix, width in _fields(signal._format, len(signal)):
                if width:
                    nets.append(Net(signal, start, width, suffix))
                start += width
            self._of_signal[id(signal)] = nets
        return self._of_signal[id(signal)]

    def covering(self, signal: Signal, start: int, stop: int) -> Iterator[tuple[Net, int, int]]:
        """The nets under some of a signal's bits, lowest first, each with its own bit range."""
        for net in self.of(signal):
            low, high = max(start - net.start, 0), min(stop - net.start, net.width)
            if low < high:
                yield net, low, high


def _fields(shown: Any, width: int) -> list[tuple[str, int]]:
    """The leaves of a struct, as its display format records them. Anything else is one leaf."""
    if isinstance(shown, Format.Struct):
        leaves = [
            (f"_{name}{suffix}", leaf_width)
            for name, member in shown._fields.items()
            for suffix, leaf_width in _fields(member, _shown_width(member))
        ]
        if sum(leaf_width for _, leaf_width in leaves) == width:  # not so for a union
            return leaves
    return [("", width)]


def _shown_width(shown: Any) -> int:
    if isinstance(shown, _ast.Format):
        return sum(len(chunk[0]) for chunk in shown._chunks if not isinstance(chunk, str))
    return len(shown._value)


class Namespace:
    """Hands out legal, distinct Verilog identifiers."""

    def __init__(self) -> None:
        self._taken = set(_KEYWORDS)
        self._counts: dict[str, int] = {}

    def claim(self, wish: str) -> str:
        stem = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")
        name = stem = stem if stem[:1].isalpha() else f"n{stem}"
        while name in self._taken:
            self._counts[stem] = self._counts.get(stem, 0) + 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name
