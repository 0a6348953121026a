"""Counts a row operation's way through its beats, passes and rows."""

from typing import Any

from amaranth import Cat, Const, Module, Signal, Value

from blockspike.golden.vector.spec import REDUCTIONS
from blockspike.hdl.accelerator.parts import Job, log2, state, update
from blockspike.hdl.arith.bits import named


class Position:
    """Where the next beat lies. A row with a reduction passes twice, unless it is counted `once`.

    Without `lanes`, a whole pass is one step.
    """

    def __init__(self, m: Module, job: Job, steps: Value, lanes: int | None, *, once: bool = False):
        now, new = job.now, job.new
        self._m, self._job, self._lanes = m, job, lanes or 1
        self._beat = state("beat", len(now.width) - log2(self._lanes))
        self.ends_pass: Any = Const(1)
        if lanes:
            final = state("final_beat", len(self._beat))
            self._final_lane = state("final_lane", log2(lanes))
            with m.If(job.begins):
                m.d.sync += Cat(self._final_lane, final).eq(new.width - 1)
            self.ends_pass = named(m, "ends_pass", self._beat == final)
            update(m, self._beat, (job.begins | steps & self.ends_pass, 0), (steps, self._beat + 1))
        #: Whether this is a reduction's pass.
        self.reduces: Any = Const(0)
        if not once:
            self.reduces = Signal(name="reduces", reset_less=True)
            wanted, twice = (v.operation.matches(*REDUCTIONS) for v in (new, now))
            again = (steps & self.ends_pass, twice & ~self.reduces)
            update(m, self.reduces, (job.begins, wanted), again)
        self.ends_row = named(m, "ends_row", steps & self.ends_pass & ~self.reduces)
        rows_left = state("rows_left", len(now.rows))
        update(m, rows_left, (job.begins, new.rows), (self.ends_row, rows_left - 1))
        self.last_row = named(m, "last_row", rows_left == 1)

    def present(self) -> Value:
        """Which lanes are not padding."""
        kept = Cat(~self.ends_pass | (self._final_lane >= k) for k in range(self._lanes))
        return named(self._m, "present", kept)

    def visible(self) -> Value:
        """Which lanes the causal mask lets through."""
        m, job, low = self._m, self._job, log2(self._lanes)
        limit = state("limit", len(job.now.visible) + 1)
        update(m, limit, (job.begins, job.new.visible), (self.ends_row, limit + 1))
        before = named(m, "before_limit", (job.now.visible == 0) | (self._beat < limit[low:]))
        at_limit = named(m, "at_limit", self._beat == limit[low:])
        seen = Cat(before | at_limit & (limit[:low] > k) for k in range(self._lanes))
        return named(m, "visible", seen)
