"""The keys of a sweep's cached records."""

import numpy as np

from blockspike.golden.traffic import Traffic
from blockspike.support.cache import code_digest, digest


def generator_digest() -> str:
    """Names all the code between a spec and its record, so a hit need not emit the design."""
    folders = ("golden", "hdl", "synth", "support", "runtime", "sim_tests/harness")
    return code_digest(*folders, "explore/sweep/jobs.py", packages=("amaranth", "pyosys", "cocotb"))


def traffic_digest(traffic: Traffic) -> str:
    return digest(
        *(
            part
            for stream, beats in traffic.items()
            for field, values in beats.items()
            for part in (stream, field, np.asarray(values, np.int64).tobytes())
        )
    )
