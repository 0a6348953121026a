"""Other structures for softmax's costliest parts, each checked and then measured.

python -m blockspike.scripts.bench.nonlinear_structures [--liberty FILE]
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

import click
import numpy as np
from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.sim import Simulator

from blockspike.hdl.arith.bits import choose, named
from blockspike.hdl.arith.timeline import Timeline
from blockspike.hdl.nonlinear import buffers, lookup
from blockspike.hdl.nonlinear.buffers import Queue
from blockspike.hdl.nonlinear.divide import reciprocal_fraction
from blockspike.hdl.nonlinear.multiply import multiply_lanes
from blockspike.hdl.nonlinear.stage import one_of
from blockspike.hdl.nonlinear.units import NONLINEAR
from blockspike.hdl.streams import lanes, register
from blockspike.hdl.verilog.modules import to_verilog
from blockspike.scripts.bench.nonlinear import SOFTMAX_ALONE, cost
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.errors import VerificationError
from blockspike.synth.area import ABC_SCRIPTS, synthesize
from blockspike.synth.library import load_library


class OneHotQueue(Queue):
    """A row buffer of registers with one-hot pointers, read through AND and OR gates."""

    def elaborate(self, platform: Any) -> Module:
        if not self.registered:
            return super().elaborate(platform)
        m, full, holding = Module(), Signal(), Signal()
        tail, head = Signal(self.depth, init=1), Signal(self.depth, init=1)
        free = named(m, "free", self.o.ready | ~self.o.valid)
        push, pop = self.i.valid & self.i.ready, holding & free
        with m.If(push):
            m.d.sync += tail.eq(tail.rotate_left(1))
        with m.If(pop):
            m.d.sync += head.eq(head.rotate_left(1))
        with m.If(push != pop):
            m.d.sync += full.eq(push & (tail.rotate_left(1) & head).any())
            m.d.sync += holding.eq(push | ~(head.rotate_left(1) & tail).any())
        with m.If(free):
            m.d.sync += self.o.valid.eq(holding)
        beat = self.i.payload.as_value()
        words = [register(m, beat, tail[k] & self.i.ready, f"word{k}") for k in range(self.depth)]
        oldest = named(m, "oldest", one_of(zip(head, words, strict=True)))
        m.d.comb += self.i.ready.eq(~full | free)
        m.d.comb += self.o.payload.eq(register(m, oldest, free, "oldest_s1"))
        return m


class ChainQueue(Queue):
    """A row buffer that shifts, with no read multiplexer.

    Every beat crosses the whole chain, so short rows need a summary for each of its places.
    """

    def __init__(self, shape: Any, capacity: int, *, registered: bool = False) -> None:
        places = capacity if registered else SOFTMAX_ALONE.row_beats
        super().__init__(shape, places, registered=registered)

    def elaborate(self, platform: Any) -> Module:
        if not self.registered:
            return super().elaborate(platform)
        m, beat = Module(), self.i.payload
        valid = [self.i.valid, *(Signal(name=f"valid{k}") for k in range(self.depth + 1))]
        for k in range(1, len(valid)):
            moves = named(m, f"moves{k}", self.o.ready | ~Cat(valid[k:]).all())
            beat = register(m, beat, moves, f"beat{k}")
            with m.If(moves):
                m.d.sync += valid[k].eq(valid[k - 1])
        m.d.comb += self.i.ready.eq(self.o.ready | ~Cat(valid[1:]).all())
        m.d.comb += [self.o.valid.eq(valid[-1]), self.o.payload.eq(beat)]
        return m


def decoded_rom(
    m: Module, name: str, words: Sequence[int], width: int, addresses: Sequence[Value]
) -> list[Value]:
    """Three address bits choose within each run of 8 words, and the rest, decoded, among runs."""
    runs = [[Const(word, width) for word in words[k : k + 8]] for k in range(0, len(words), 8)]
    return [
        one_of((address[3:] == k, choose(address[:3], run)) for k, run in enumerate(runs))
        for address in addresses
    ]


#: Each puts one other structure into the unit, which must then give the same beats.
SWAPS: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "as built": nullcontext,
    "one-hot row buffers": lambda: patch.object(buffers, "Queue", OneHotQueue),
    "shifting row buffers": lambda: patch.object(buffers, "Queue", ChainQueue),
    "decoded table read": lambda: patch.object(lookup, "read_rom", decoded_rom),
}


def check_swapped_unit() -> None:
    inputs = NONLINEAR.stimulus(SOFTMAX_ALONE, np.random.default_rng(1))
    verify(NONLINEAR, SOFTMAX_ALONE, inputs=inputs)


DIVIDERS = ("reciprocal table, multipliers", "one divider, multipliers", "a divider in each lane")


class Divider(wiring.Component):
    """Combinational: 8 exponentials times 2^11, over a sum of 1 + `fraction` / 2^9."""

    def __init__(self, style: str) -> None:
        self.style = style
        takes = {"powers": wiring.In(lanes(10, 8)), "fraction": wiring.In(9)}
        super().__init__({**takes, "quotients": wiring.Out(lanes(21, 8))})

    def elaborate(self, platform: Any) -> Module:
        m, powers = Module(), list(self.powers)
        total = Cat(1, self.fraction, 1)
        if self.style == DIVIDERS[2]:
            quotients = [_divide(m, f"lane{k}", x, total, 12) << 9 for k, x in enumerate(powers)]
        else:
            if self.style == DIVIDERS[0]:
                inverse = Cat(reciprocal_fraction(m, self.fraction), 1)
            else:
                inverse = _divide(m, "inverse", Const(1 << 10), total, 11)
            quotients = multiply_lanes(Timeline(m), "product", powers, [inverse] * 8, range(21))
        # The encoder reads no lower bits than these.
        m.d.comb += [q[9:].eq(x[9:]) for q, x in zip(self.quotients, quotients, strict=True)]
        return m


def _divide(m: Module, name: str, rest: Value, divisor: Value, bits: int) -> Value:
    """Restoring division: the first fraction bits of `rest / divisor`, which is below 1."""
    digits = []
    for step in range(bits):
        doubled = Cat(0, rest)
        trial = named(m, f"{name}_trial{step}", doubled - divisor)
        digits.append(~trial[-1])
        rest = named(m, f"{name}_rest{step}", Mux(trial[-1], doubled, trial)[: len(divisor)])
    return Cat(reversed(digits))


def check_divider(style: str) -> None:
    divider, rng = Divider(style), np.random.default_rng(1)

    async def bench(ports: Any) -> None:
        for fraction in (0, 511, *rng.integers(512, size=10).tolist()):
            powers = rng.integers(512, 1024, 8)
            ports.set(divider.powers, powers.tolist())
            ports.set(divider.fraction, fraction)
            exact = powers * 2048 / (1 + fraction / 512)
            if not np.allclose(list(ports.get(divider.quotients)), exact, rtol=0.003):
                raise VerificationError(f"{style}: wrong quotients for fraction {fraction}")

    simulator = Simulator(divider)
    simulator.add_testbench(bench)
    simulator.run()


@click.command()
@click.option("--liberty", type=Path, help="A cell library in place of the built-in one.")
def main(liberty: Path | None) -> None:
    """Print the area and delay of each structure."""
    library = load_library(liberty)
    for name, swap in SWAPS.items():
        with swap():
            check_swapped_unit()
            for script in ABC_SCRIPTS:
                found = cost(SOFTMAX_ALONE, library, script=script, map_memories=True)
                figures = "{area_um2:,.0f} um2, {delay_ns:.2f} ns, {rate:.2f} G values/s/mm2"
                click.echo(f"{name}, {script} script: {figures.format_map(found)}")
    for style in DIVIDERS:
        check_divider(style)
        found = synthesize(to_verilog(Divider(style), "divider", str), "divider", library).cost
        click.echo(f"{style}: {found['area_um2']:,.0f} um2, {found['delay_ns']:.2f} ns")


if __name__ == "__main__":
    main()
