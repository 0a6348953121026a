"""Builds a design and runs a cocotb module on it, in a child process with a time limit."""

import json
import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from blockspike.sim_tests.harness.simulators import simulator_env
from blockspike.support.files import atomic_path
from blockspike.support.processes import run_tool


def run_cocotb(
    verilog: str,
    top: str,
    module: str,
    folder: Path,
    *,
    simulator: str = "icarus",
    flags: Sequence[str] = (),
    waves: Path | None = None,
    timeout: float = 1800,
) -> None:
    """Run `module`'s tests, which find `folder` in $BLOCKSPIKE_JOB. A failure raises ToolError."""
    (folder / "design.v").write_text(verilog, encoding="utf-8")
    settings = json.dumps([simulator, top, module, list(flags), waves is not None])
    path = simulator_env(simulator).get("PATH", os.environ["PATH"])
    env = {
        # cocotb exports this Python's library path, so Verilator's scripts must use this Python.
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{path}",
        "MAKEFLAGS": "",
        "BLOCKSPIKE_JOB": str(folder),
        "COCOTB_REWRITE_ASSERTION_FILES": "",  # spares each run the import of pytest
        "PYTEST_CURRENT_TEST": "",
    }
    command = [sys.executable, "-m", __name__, settings]
    run_tool(f"the {simulator} simulation", command, timeout=timeout, cwd=folder, env=env)
    if waves:
        with atomic_path(waves) as scratch:
            shutil.copyfile(next(folder.glob(f"*{wave_suffix(simulator)}")), scratch)


def wave_suffix(simulator: str) -> str:
    return ".fst" if simulator == "icarus" else ".vcd"


def _build_and_test(simulator: str, top: str, module: str, flags: list[str], waves: bool) -> None:
    from cocotb_tools.check_results import get_results
    from cocotb_tools.runner import get_runner

    runner = get_runner(simulator)
    runner.build(
        sources=["design.v"],
        hdl_toplevel=top,
        build_dir=".",
        build_args=flags,
        timescale=("1ns", "1ns"),
        waves=waves,
    )
    results = runner.test(test_module=module, hdl_toplevel=top, build_dir=".", waves=waves)
    tests, failures = get_results(results)  # the runner itself exits 0 after a failure
    if failures or not tests:
        sys.exit(f"error: {failures} of {tests} cocotb tests failed")


if __name__ == "__main__":
    _build_and_test(*json.loads(sys.argv[1]))
