"""How quick the tool itself is, beside software peers that run in the same process."""

import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from blockspike.golden.traffic import beat_count
from blockspike.hdl.catalogue import UNITS
from blockspike.runtime.driver import Driver
from blockspike.scripts.bench.record import BenchInputs, Row, best_seconds, peak_megabytes
from blockspike.sim_tests.harness.batch import simulate
from blockspike.sim_tests.harness.simulators import simulator_env
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.processes import run_tool

_COMMANDS = (
    "--help",
    "verilog mac --out .",
    "verilog all --out .",
    "verilog array --rows 64 --columns 6 --out .",
    "verilog array --rows 64 --columns 64 --out .",
    "verilog array --style systolic --rows 64 --columns 64 --out .",
)
# A child's peak memory starts at its parent's, so a small process stands between.
_METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def rows(inputs: BenchInputs) -> Iterator[Row]:
    yield from _matmul()
    yield from _simulators()
    yield from _commands()


def _commands() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        env = simulator_env("icarus") | {"BLOCKSPIKE_CACHE": f"{folder}/cache"}

        def run(line: str) -> tuple[float, float]:
            """Seconds and peak megabytes."""
            command = [sys.executable, "-c", _METER, sys.executable, "-m", "blockspike"]
            printed = run_tool(
                "blockspike", [*command, *line.split()], timeout=3600, cwd=Path(folder), env=env
            )
            seconds, kibibytes = map(float, printed.split()[-2:])
            return seconds, kibibytes * 1024 / 1e6

        for line in _COMMANDS:
            seconds, megabytes = min(run(line) for _ in range(2))
            yield Row(f"blockspike {line}: time", seconds, "s")
            yield Row(f"blockspike {line}: memory", megabytes, "MB")
        for state in ("empty cache", "nothing changed"):
            yield Row(f"blockspike sweep, {state}: time", run("sweep --out .")[0], "s")


def _matmul() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    w = rng.standard_normal((4096, 4096), np.float32)
    for count in (200, 2000):
        x, name = (
            rng.standard_normal((count, 4096), np.float32),
            f"golden matmul, {count} x 4096 x 4096",
        )
        work, blas = partial(Driver().matmul, x, w), best_seconds(partial(np.matmul, x, w.T), 2)
        yield Row(f"{name}: time", best_seconds(work, 2), "s", "float32 BLAS", blas)
        yield Row(f"{name}: memory", peak_megabytes(work), "MB")


def _simulators() -> Iterator[Row]:
    unit = UNITS["dot"]
    spec = unit.spec()
    beats = unit.stimulus(spec, np.random.default_rng(0))["i"]
    many = {name: np.concatenate([values] * 500) for name, values in beats.items()}
    compiled = partial(simulate, unit, spec, {"i": many}, {"o": int(many["last"].sum())})
    compiled()
    # The testbench plays its beats twice, and its start-up is taken out.
    one = {"i": {name: values[:1] for name, values in beats.items()}}
    short, long = (
        best_seconds(partial(verify, unit, spec, inputs=x), 1) for x in (one, {"i": beats})
    )
    rate, icarus = (
        beat_count(many) / best_seconds(compiled, 1),
        2 * beat_count(beats) / (long - short),
    )
    yield Row("dot in the compiled simulator", rate, "beats/s", "cocotb and Icarus", icarus)
