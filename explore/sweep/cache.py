"""The code that a point's cached record depends on."""

from blockspike.support.cache import code_digest


def generator_digest() -> str:
    """Names all the code between a spec and its record, so a hit need not emit the design."""
    folders = ("golden", "hdl", "synth", "support", "runtime", "sim_tests/harness")
    return code_digest(*folders, "explore/sweep/jobs.py", packages=("amaranth", "pyosys", "cocotb"))
