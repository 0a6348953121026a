"""How quick the everyday commands and the two simulators are."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from blockspike.golden.traffic import beat_count
from blockspike.hdl.catalogue import UNITS
from blockspike.scripts.bench.meter import HEADER, metered
from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.sim_tests.harness.batch import simulate
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.files import scratch_folder

_COMMANDS = (
    "--help",
    "verilog mac --out .",
    "verilog all --out .",
    "verilog array --rows 64 --columns 6 --out .",
    "verilog array --rows 64 --columns 64 --out .",
    "verilog array --rows 64 --columns 64 --style systolic --out .",
)


def rows(inputs: BenchInputs) -> Iterator[Table]:
    with scratch_folder() as folder:
        lines = [
            [f"`blockspike {line.removesuffix(' --out .')}`", *metered(line, folder)]
            for line in _COMMANDS[: 2 if inputs.tiny else None]
        ]
    yield Table("speed-commands", HEADER, lines)
    yield _simulators(inputs.tiny)


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = sum(os.times()[:4])
    work()
    return sum(os.times()[:4]) - start


def _simulators(tiny: bool) -> Table:
    unit = UNITS["dot"]
    spec = unit.spec(format="bfp2", lanes=4) if tiny else unit.spec()
    beats = unit.stimulus(spec, np.random.default_rng(0))["i"]
    many = {name: np.concatenate([values] * 500) for name, values in beats.items()}
    compiled = partial(simulate, unit, spec, {"i": many}, {"o": int(many["last"].sum())})
    compiled()
    # The testbench plays its beats twice, and its start-up is taken out.
    one = {"i": {name: values[:1] for name, values in beats.items()}}
    short, long = (_cpu_seconds(partial(verify, unit, spec, inputs=x)) for x in (one, {"i": beats}))
    rates = {
        "Compiled, as in `run --backend rtl`": (beat_count(many), _cpu_seconds(compiled)),
        "cocotb and Icarus, as in `verify`": (2 * beat_count(beats), long - short),
    }
    lines = [[name, count / max(seconds, 0.01)] for name, (count, seconds) in rates.items()]
    return Table("speed-simulators", ["Simulator", "Beats of `dot` a CPU second"], lines)
