"""Yosys in a child process, since an error in Yosys ends the process that hosts it."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path

from blockspike.support.errors import InputError
from blockspike.support.files import scratch_folder
from blockspike.support.processes import run_tool

DEFAULT_TIMEOUT = 3600.0

_RUN_PASSES = """
import sys
from pyosys import libyosys
design = libyosys.Design()
with open(sys.argv[1], encoding="utf-8") as script:
    for command in script:
        libyosys.run_pass(command, design)
"""


@cache
def yosys_version() -> str:
    return metadata.version("pyosys")


def check_top(top: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][\w$]*", top, re.ASCII):
        raise InputError(f"{top!r} is not a plain Verilog module name")


@contextmanager
def workspace(files: Mapping[str, str | Path]) -> Iterator[Path]:
    """A scratch folder that holds each text, or a link to each path, under a plain name.

    Scripts then mention only those names, so no user's path is ever parsed by a tool.
    """
    with scratch_folder() as folder:
        for file, content in files.items():
            if isinstance(content, Path):
                (folder / file).symlink_to(content.absolute())
            else:
                (folder / file).write_text(content, encoding="utf-8")
        yield folder


def run_yosys(passes: Sequence[str], folder: Path, *, timeout: float = DEFAULT_TIMEOUT) -> str:
    """Run the passes on one design in `folder` and return the log. A failure raises ToolError."""
    (folder / "passes.ys").write_text("\n".join(passes), encoding="utf-8")
    command = [sys.executable, "-c", _RUN_PASSES, "passes.ys"]
    # ABC's own scratch files go in the folder too, so a time-out leaves none behind.
    return run_tool("Yosys", command, timeout=timeout, cwd=folder, env={"TMPDIR": "."})
