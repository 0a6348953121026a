"""How quick the tool itself is, beside software peers that run in the same process."""

import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from blockspike.golden.tensor import quantize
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
    yield from _quantiser()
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


def _round_trip(x: Any, name: str) -> Any:
    return quantize(x, name).dequantize()


def _peers(x: Any) -> Iterator[tuple[str, int, Callable[[], object]]]:
    """Installed peers' MXFP6 E2M3 round trips, and how many values each is given."""
    if find_spec("torchao"):
        import torch
        from torchao.prototype.mx_formats.mx_tensor import MXTensor

        torch.set_num_threads(1)
        tensor = torch.from_numpy(x)
        yield (
            "torchao",
            x.size,
            lambda: MXTensor.to_mx(tensor, "fp6_e2m3").dequantize(torch.float32),
        )
    if find_spec("gfloat"):
        from gfloat import compute_scale_amax, quantize_block
        from gfloat.formats import format_info_mxfp6_e2m3 as info

        blocks = x[:4].reshape(-1, 32)
        yield (
            "gfloat",
            blocks.size,
            lambda: [quantize_block(info, b, compute_scale_amax) for b in blocks],
        )


def _quantiser() -> Iterator[Row]:
    rng = np.random.default_rng(0)
    x = rng.standard_normal((4096, 4096), np.float32)
    peers = {name: size / best_seconds(work, 2) / 1e6 for name, size, work in _peers(x)}
    for name in ("bbfp4_2", "mxfp6_e2m3"):
        rate = x.size / best_seconds(partial(_round_trip, x, name), 5) / 1e6
        for peer, value in (peers or {"": 0.0}).items():
            yield Row(
                f"quantize and dequantize 4096 x 4096, {name}", rate, "M values/s", peer, value
            )
    for size in (100, 1_000_000, 10_000_000, 100_000_000):
        work = partial(_round_trip, rng.standard_normal(size, np.float32), "bbfp4_2")
        yield Row(f"quantize and dequantize {size:,} values: time", 1e3 * best_seconds(work), "ms")
        yield Row(f"quantize and dequantize {size:,} values: memory", peak_megabytes(work), "MB")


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
