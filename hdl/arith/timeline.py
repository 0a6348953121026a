"""Logic that knows when its bits arrive, and pipelines itself.

Times are estimates, in delays of one XOR gate. They only steer structure: a wrong estimate costs
speed, never correctness.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any

from amaranth import Cat, Const, Module, Signal, Value

from blockspike.hdl.arith.bits import submodule
from blockspike.hdl.repeats import unelaborated
from blockspike.hdl.streams import register

XOR = 1.0
AND = 0.4
AND_OR = 0.7
#: Driving a select signal across a word.
FAN_OUT = 1.0


@dataclass(frozen=True, eq=False)
class Plane:
    """Bits of one weight that arrive together, usually one from each lane."""

    bits: Value
    time: float = 0.0
    stage: int = 0

    def __len__(self) -> int:
        return len(self.bits)

    def __getitem__(self, span: slice) -> "Plane":
        return Plane(self.bits[span], self.time, self.stage)

    def __invert__(self) -> "Plane":
        return Plane(~self.bits, self.time, self.stage)  # gates absorb an inversion


class Timeline:
    """Builds logic in `m`, with a register wherever a path would exceed `period`."""

    def __init__(self, m: Module, period: float = math.inf, enable: Value | int = 1) -> None:
        self.m = self._parent = m
        self.period, self.enable = period, enable
        self._registers: dict[tuple[Plane, int], Value] = {}

    def begin_part(self, name: str, summary: str) -> None:
        """Put what follows in a submodule of this name."""
        self.m = submodule(self._parent, name, summary)

    def meet(self, delay: float, *planes: Plane) -> tuple[list[Value], float, int]:
        """The planes' bits in one stage with room for `delay`; the start time; that stage."""
        stage = max(plane.stage for plane in planes)
        start = max(max(plane.time for plane in planes), self._stage_start(stage))
        if start + delay > (stage + 1) * self.period and start > self._stage_start(stage):
            stage += 1
            start = self._stage_start(stage)
        return [self.at_stage(plane, stage) for plane in planes], start, stage

    def _stage_start(self, stage: int) -> float:
        return stage * self.period if stage else 0.0

    def at_stage(self, plane: Plane, stage: int) -> Value:
        if stage == plane.stage or isinstance(plane.bits, Const):
            return plane.bits
        if (plane, stage) not in self._registers:
            name = f"{_name_of(plane.bits)}_s{stage}"
            earlier = self.at_stage(plane, stage - 1)
            self._registers[plane, stage] = register(self.m, earlier, self.enable, name)
        return self._registers[plane, stage]

    def wire(self, name: str, value: Value, time: float = 0.0, stage: int = 0) -> Plane:
        signal = Signal(len(value), name=name)
        self.m.d.comb += signal.eq(value)
        return Plane(signal, time, stage)

    def gate(self, name: str, delay: float, logic: Callable[..., Any], *planes: Plane) -> Plane:
        values, start, stage = self.meet(delay, *planes)
        return self.wire(name, logic(*values), start + delay, stage)

    def select(self, name: str, pairs: Sequence[tuple[Plane, Plane]]) -> Plane:
        """The OR of each pair's AND."""

        def and_or(*bits: Value) -> Value:
            return reduce(or_, (a & b for a, b in zip(bits[::2], bits[1::2], strict=True)))

        delay = AND if len(pairs) == 1 else AND_OR + AND * ((len(pairs) - 1) // 2)
        return self.gate(name, delay, and_or, *(plane for pair in pairs for plane in pair))

    def word(self, planes: Sequence[Plane], stage: int) -> Value:
        """Single bits, lowest first, as one value in `stage`."""
        return Cat(self.at_stage(plane, stage) for plane in planes)


def _name_of(bits: Value) -> str:
    """A signal's name, or one for bits that are cut, joined or inverted from signals."""
    if isinstance(bits, Signal | Const):
        return getattr(bits, "name", "constant")
    if hasattr(bits, "start"):
        return f"{_name_of(bits.value)}_from{bits.start}"
    if hasattr(bits, "parts"):
        return f"{_name_of(bits.parts[0])}_and_others"
    return (
        f"not_{_name_of(bits.operands[0])}" if bits.operator == "~" else _name_of(bits.operands[0])
    )


def balanced_period(build: Callable[[Timeline], Sequence[Plane]], stages: int) -> float:
    """About the shortest period at which what `build` makes spans `stages` stages."""

    def trial(period: float) -> Sequence[Plane]:
        return build(_Rehearsal(unelaborated(Module()), period))

    if stages <= 1:
        return math.inf
    low = max(plane.time for plane in trial(math.inf)) / stages
    high = low + 2 * XOR
    while max(plane.stage for plane in trial(high)) >= stages:
        low, high = high, high + 2 * XOR
    for _ in range(3):
        middle = (low + high) / 2
        fits = max(plane.stage for plane in trial(middle)) < stages
        low, high = (low, middle) if fits else (middle, high)
    return high


class _Rehearsal(Timeline):
    """Keeps the times and builds nothing."""

    def begin_part(self, name: str, summary: str) -> None:
        pass

    def at_stage(self, plane: Plane, stage: int) -> Value:
        return plane.bits

    def wire(self, name: str, value: Value, time: float = 0.0, stage: int = 0) -> Plane:
        return Plane(Signal(len(value), name=name), time, stage)
