"""Compiles Verilog and its C++ harness with Verilator, once."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from blockspike.sim_tests.harness.simulators import simulator_env
from blockspike.support.cache import cached_folder, digest
from blockspike.support.files import scratch_folder
from blockspike.support.processes import run_tool

_BUILD_SECONDS = 3600
_RUNTIME_OBJECTS = ("verilated.o", "verilated_threads.o")
_POSITION_INDEPENDENT = "-fPIC -fno-semantic-interposition"
_FLAGS = ("-O3", "--x-initial", "fast", "--x-assign", "fast", "-CFLAGS", _POSITION_INDEPENDENT)
# The compiler's C++ library may be newer than the one that this process has loaded.
_SHARED = ("-LDFLAGS", "-shared -static-libstdc++ -static-libgcc -Wl,--exclude-libs,ALL")


def compile_simulator(top: str, sources: Mapping[str, str], *, shared: bool = False) -> Path:
    """A program, or a `shared` library, from texts by their file names. The model is `Vunit`."""
    name = "libsimulator.so" if shared else "simulator"
    key = digest(name, *_FLAGS, *_SHARED, *sources.values())
    return cached_folder("batch", key, lambda folder: _build(top, sources, folder / name)) / name


def _build(top: str, sources: Mapping[str, str], target: Path) -> None:
    print(f"Compiling a simulator for {top}, once", file=sys.stderr)
    env = simulator_env("verilator") | {"MAKEFLAGS": ""}
    version = run_tool("verilator", ["verilator", "--version"], timeout=60, env=env)
    with scratch_folder() as folder:
        for file, text in sources.items():
            (folder / file).write_text(text, encoding="utf-8")
        verilate = ["verilator", "--cc", "--exe", *_FLAGS, "--Mdir", ".", "--prefix", "Vunit"]
        verilate += _SHARED * bool(target.suffix)
        verilate += ["--top-module", top, *(file for file in sources if not file.endswith(".h"))]
        run_tool("verilator", verilate, timeout=_BUILD_SECONDS, cwd=folder, env=env)

        def make(*goals: str) -> None:
            command = ["make", "-f", "Vunit.mk", f"-j{os.cpu_count() or 1}", "OPT_FAST=-O1", *goals]
            run_tool("the C++ compiler", command, timeout=_BUILD_SECONDS, cwd=folder, env=env)

        def build_runtime(shared: Path) -> None:
            make(*_RUNTIME_OBJECTS)
            for file in _RUNTIME_OBJECTS:
                shutil.copyfile(folder / file, shared / file)

        # Verilator's own library takes longer to compile than a small design does.
        runtime = cached_folder("batch", digest(version, *_FLAGS), build_runtime)
        for file in _RUNTIME_OBJECTS:
            shutil.copyfile(runtime / file, folder / file)
        make("Vunit")
        shutil.move(folder / "Vunit", target)
