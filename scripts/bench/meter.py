"""Times the `blockspike` command in a process of its own."""

import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from blockspike.support.processes import run_tool

HEADER = ("Command", "CPU seconds", "Peak MB")
# A child's peak memory starts at its parent's, so a small process stands between. On Linux it also
# adopts the pool's workers, whose time would otherwise not be counted.
_METER = """
import ctypes, os, resource, subprocess, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER
subprocess.run(sys.argv[1:], check=True)
try:
    while True:
        os.wait()
except ChildProcessError:
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss)
"""


def metered(line: str, folder: Path, env: Mapping[str, str] | None = None) -> tuple[float, int]:
    """The CPU seconds of all its processes, and the peak megabytes of the largest."""
    command = [sys.executable, "-c", _METER, sys.executable, "-m", "blockspike", *shlex.split(line)]
    printed = run_tool("blockspike", command, timeout=4 * 3600, cwd=folder, env=env)
    seconds, kibibytes = map(float, printed.split()[-2:])
    return seconds, round(kibibytes * 1024 / 1e6)
