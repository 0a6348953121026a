"""Child processes that cannot hang the caller or outlive it."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from blockspike.support.errors import ToolError


def run_tool(
    name: str,
    command: Sequence[str | Path],
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """Run `command` and return what it printed. `env` adds to the environment.

    A failure or time-out raises ToolError. The tool's whole process group ends with the call,
    on Ctrl-C too.
    """
    try:
        child = subprocess.Popen(
            command,
            cwd=cwd,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            process_group=0,
        )
    except OSError as error:
        raise ToolError(f"cannot start {name}: {error}") from None
    with child:
        try:
            output, _ = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise ToolError(
                f"{name} did not finish in {timeout:g} s and was stopped; "
                "allow more time or try a smaller design"
            ) from None
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode:
        raise ToolError(f"{name} failed with status {child.returncode}: {_cause(output)}")
    return output


def _cause(output: str) -> str:
    """The tool's first error lines, or failing that its last words."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if "error" in line.lower()]
    return "\n".join(errors[:3] or lines[-3:]) or "it printed nothing"
