"""Verilator's strictest lint."""

from blockspike.sim_tests.harness.simulators import simulator_env
from blockspike.support.errors import VerificationError
from blockspike.support.files import scratch_folder
from blockspike.support.processes import run_tool


def lint(verilog: str) -> None:
    """Raise VerificationError on any warning, but for the one that a file holds several modules."""
    with scratch_folder() as folder:
        (folder / "design.v").write_text(verilog, encoding="utf-8")
        command = ["verilator", "--lint-only", "-Wall", "-Wno-DECLFILENAME", "design.v"]
        command += ["--default-language", "1364-2005", "-Wno-fatal"]
        env = simulator_env("verilator")
        printed = run_tool("verilator", command, timeout=600, cwd=folder, env=env)
    if warnings := [line for line in printed.splitlines() if line.startswith("%Warning")]:
        raise VerificationError("\n".join(warnings))
