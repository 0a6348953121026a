"""Layouts and counters that the accelerator's modules share."""

from collections.abc import Sequence

from amaranth import Module, Mux, Signal, Value
from amaranth.lib import data

from blockspike.golden.accelerator.commands import HEADER_FIELDS
from blockspike.golden.accelerator.spec import WORD_BITS, AcceleratorSpec
from blockspike.golden.formats import Format
from blockspike.hdl.arith.bits import named
from blockspike.hdl.streams import lanes

HEADER = data.StructLayout(HEADER_FIELDS)
#: The running command: its header, and the words in a row of its results.
JOB = data.StructLayout({**HEADER_FIELDS, "groups": HEADER_FIELDS["width"]})


def block(fmt: Format) -> data.StructLayout:
    """As `packing.pack` lays it out."""
    codes = lanes(fmt.element_bits, fmt.block_size)
    return data.StructLayout({"codes": codes, "exponent": fmt.exponent_bits})


def word(spec: AcceleratorSpec, bits: int = WORD_BITS) -> data.ArrayLayout:
    """One value for each column."""
    return lanes(bits, spec.columns)


class Loops:
    """Nested counters, innermost first, that run once after `start`, a step at a time."""

    def __init__(
        self, m: Module, name: str, start: Value, step: Value, counts: dict[str, Value]
    ) -> None:
        self._m, self._name, self._start, self._step = m, name, start, step
        self.busy = Signal(name=f"{name}_busy")
        self.index: dict[str, Value] = {}
        #: Whether this loop, and every loop inside it, is on its last round.
        self.ends: dict[str, Value] = {}
        moves = step
        inner: Sequence[Value] = ()
        for loop, count in counts.items():
            index = Signal(len(count), name=f"{name}_{loop}", reset_less=True)
            last = named(m, f"{name}_{loop}_is_last", index + 1 == count)
            with m.If(start | (moves & last)):
                m.d.sync += index.eq(0)
            with m.Elif(moves):
                m.d.sync += index.eq(index + 1)
            self.index[loop] = index
            self.ends[loop] = named(m, f"{name}_{loop}_ends", inner[0] & last) if inner else last
            moves, inner = step & self.ends[loop], (self.ends[loop],)
        with m.If(start | moves):
            m.d.sync += self.busy.eq(start)

    def offset(
        self, stride: Value, width: int, *, grows: Value | int, clears: Value | int
    ) -> Value:
        """An address that grows by `stride`, or returns to 0, on the steps where told to."""
        offset = Signal(width, name=f"{self._name}_offset", reset_less=True)
        with self._m.If(self._start | (self._step & grows)):
            self._m.d.sync += offset.eq(Mux(self._start | clears, 0, offset + stride))
        return offset
