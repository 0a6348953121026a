"""Finds a simulator on PATH, or installs conda-forge's build in the cache, without root."""

import asyncio
import os
import re
import shutil
import sys
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from blockspike.support.cache import cache_dir
from blockspike.support.errors import InputError, ToolError
from blockspike.support.processes import run_tool

#: Each simulator's program, its version flag and the oldest version that cocotb can use.
SIMULATORS = {"icarus": ("iverilog", "-V", 11.0), "verilator": ("verilator", "--version", 5.036)}


@cache
def simulator_env(simulator: str) -> dict[str, str]:
    """Environment settings under which the simulator's programs are on PATH."""
    if simulator not in SIMULATORS:
        raise InputError(f"unknown simulator {simulator!r}; use {' or '.join(SIMULATORS)}")
    program, flag, oldest = SIMULATORS[simulator]
    if shutil.which(program):
        found = re.search(r"\d+\.\d+", run_tool(program, [program, flag], timeout=60))
        if found and float(found[0]) >= oldest:
            return {}
    return {"PATH": f"{_installed(program, oldest) / 'bin'}{os.pathsep}{os.environ['PATH']}"}


def _installed(program: str, oldest: float) -> Path:
    pins = tomllib.loads(files("blockspike").joinpath("pins.toml").read_text(encoding="utf-8"))
    version = pins["tool"]["blockspike"]["simulators"][program]
    # The simulators' own scripts break on a path with a space, which a chosen cache may have.
    roots = (cache_dir("simulators"), user_cache_path("blockspike") / "simulators")
    root = next((root for root in roots if " " not in str(root)), None)
    if root is None:
        raise ToolError(
            f"{program} cannot be installed in {roots[0]}, whose path has a space; "
            f"set BLOCKSPIKE_CACHE to another folder, or put {program} on PATH"
        )
    root.mkdir(parents=True, exist_ok=True)
    prefix = root / f"{program}-{version}"
    # conda packages hold their own prefix, so they are installed in place and marked when whole.
    complete = prefix / ".complete"
    if not complete.exists():
        with FileLock(f"{prefix}.lock"):
            if not complete.exists():
                print(f"Installing {program} {version} from conda-forge, once", file=sys.stderr)
                shutil.rmtree(prefix, ignore_errors=True)
                try:
                    asyncio.run(_install(f"{program}=={version}", prefix))
                except Exception as error:  # rattler's errors share no base class
                    raise ToolError(
                        f"cannot install {program} from conda-forge ({error}); "
                        f"put {program} {oldest:g} or newer on PATH"
                    ) from None
                complete.touch()
    return prefix


async def _install(requirement: str, prefix: Path) -> None:
    import rattler

    downloads = cache_dir("conda")
    records = await rattler.solve(
        ["conda-forge"],
        [requirement],
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, target_prefix=prefix, cache_dir=downloads, show_progress=False)
