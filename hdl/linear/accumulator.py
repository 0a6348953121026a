"""The register that sums a run of beats and offers the result."""

from typing import Any

from amaranth import Module, Mux, Signal, Value

from blockspike.hdl.arith.bits import named


class Accumulator:
    """`o.y` is the accumulator itself, so a new run may begin in the cycle its result is taken.

    `so_far` is the sum to add the offered term to: zero at the start of a run.
    """

    def __init__(self, m: Module, terms: Any, o: Any) -> None:
        self._m, self._terms, self._o = m, terms, o
        self._total = Signal(o.payload.y.shape(), name="total", reset_less=True)
        self._in_run = Signal(name="in_run")
        self.so_far = named(m, "so_far", Mux(self._in_run, self._total, 0))

    def store(self, total: Value, last: Value, overflow: Value | None = None) -> None:
        """Take the new sum when a term moves. `overflow` sticks until the run ends."""
        m, terms, o = self._m, self._terms, self._o
        m.d.comb += [terms.ready.eq(o.ready | ~o.valid), o.payload.y.eq(self._total)]
        with m.If(terms.ready):
            m.d.sync += o.valid.eq(terms.valid & last)
        with m.If(terms.ready & terms.valid):
            m.d.sync += [self._total.eq(total), self._in_run.eq(~last)]
            if overflow is not None:
                m.d.sync += o.payload.overflow.eq(overflow | (o.payload.overflow & self._in_run))
