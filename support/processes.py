"""Child processes that cannot hang the caller or outlive it."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from blockspike.support.errors import ToolError
from blockspike.support.files import scratch_root

#: The word as tools and Python write it, and not as a part of a signal's name.
_ERROR = r"ERROR\b|Error\b|\berror:|syntax error"


def run_tool(
    name: str,
    command: Sequence[str | Path],
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> str:
    """Run `command` and return what it printed. `env` adds to the environment.

    A failure or time-out raises ToolError. The tool and all that it started end with the call, or
    with this process, however that is killed.
    """
    scratch = dict.fromkeys(("TMPDIR", "TMP", "TEMP"), scratch_root())
    with _process_group() as group:
        try:
            child = subprocess.Popen(
                command,
                cwd=cwd,
                env={**os.environ, **scratch, **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                process_group=group,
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
                    os.killpg(group, signal.SIGKILL)
    if child.returncode:
        raise ToolError(f"{name} failed with status {child.returncode}: {_cause(output)}")
    return output


@contextmanager
def _process_group() -> Iterator[int]:
    """A new group, whose leader kills it when its pipe from this process closes."""
    watch = ["/bin/sh", "-c", "read -r _; kill -s KILL -- -$$"]
    with subprocess.Popen(watch, stdin=subprocess.PIPE, process_group=0) as leader:
        yield leader.pid


def end_with_parent() -> None:
    """Make this `multiprocessing` worker exit as soon as the process that asked for it is gone."""
    from multiprocessing import parent_process

    def watch() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _cause(output: str) -> str:
    """The tool's first error lines, or failing that its last words."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    errors = [line for line in lines if re.search(_ERROR, line)]
    return "\n".join(errors[:3] or lines[-3:]) or "it printed nothing"
