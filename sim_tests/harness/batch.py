"""The compiled batch simulator: whole arrays through any unit's emitted Verilog."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from blockspike.golden.spec import Spec
from blockspike.golden.traffic import Beats, Traffic, beat_count
from blockspike.hdl.emit import Design, emit
from blockspike.hdl.unit import Unit
from blockspike.sim_tests.harness.compiled import compile_simulator
from blockspike.sim_tests.harness.wires import Port, Stream, plain_ports, streams_of
from blockspike.support.files import scratch_folder
from blockspike.support.processes import run_tool

_PATIENCE = 1_000_000  # cycles with no beat on any stream, after which the unit has hung
_RUN_SECONDS = 24 * 3600


@dataclass(frozen=True)
class BatchResult:
    outputs: Traffic
    cycles: int
    #: For each stream: the beats that moved, and the cycles in which one waited to be taken.
    beats: dict[str, int]
    stalls: dict[str, int]


def simulate(
    unit: Unit[Any],
    spec: Spec,
    inputs: Traffic,
    counts: Mapping[str, int],
    *,
    memory_delay: tuple[int, int] = (1, 1),
    seed: int = 1,
) -> BatchResult:
    """Send `inputs` at full rate until each output stream has given its count of beats.

    Outside memories answer in order, after a random delay within `memory_delay` cycles.
    """
    streams, program = _compiled(unit, spec)
    images = {f"{name}_response": {"data": rows} for name, rows in unit.memories(spec).items()}
    with scratch_folder() as folder:
        for key, stream in streams.items():
            if stream.is_input:
                _store(folder / f"{key}.bin", stream, {**inputs, **images}.get(key))
        wanted = [beat_count(inputs[n]) if n in inputs else counts.get(n, 0) for n in streams]
        arguments = map(str, [*memory_delay, seed, _PATIENCE, *wanted])
        printed = run_tool("the simulator", [program, *arguments], timeout=_RUN_SECONDS, cwd=folder)
        outputs = {key: _load(folder / f"{key}.bin", streams[key]) for key in counts}
    cycles, *tallies = map(int, printed.split())
    moved, stalls = (dict(zip(streams, tallies[k::2], strict=True)) for k in (0, 1))
    return BatchResult(outputs, cycles, moved, stalls)


def _bytes(port: Port) -> int:
    """The size of Verilator's variable for a port."""
    return next((size for size in (1, 2, 4, 8) if port.width <= 8 * size), -(-port.width // 32) * 4)


def _store(path: Path, stream: Stream, beats: Beats | None) -> None:
    sizes = [_bytes(port) for port in stream.fields.values()]
    rows = np.zeros((beat_count(beats) if beats else 0, sum(sizes)), np.uint8)
    for (field, port), start in zip(stream.fields.items(), np.cumsum([0, *sizes]), strict=False):
        if beats:
            packed = port.pack(beats[field])
            rows[:, start : start + packed.shape[1]] = packed
    rows.tofile(path)


def _load(path: Path, stream: Stream) -> Beats:
    edges = np.cumsum([_bytes(port) for port in stream.fields.values()])
    columns = np.hsplit(np.fromfile(path, np.uint8).reshape(-1, edges[-1]), edges[:-1])
    return {f: port.unpack(c) for (f, port), c in zip(stream.fields.items(), columns, strict=True)}


@lru_cache(maxsize=16)
def _compiled(unit: Unit[Any], spec: Spec) -> tuple[dict[str, Stream], Path]:
    design = emit(unit, spec)
    found = streams_of(design.manifest)
    roles = {n: "INPUT" if stream.is_input else "OUTPUT" for n, stream in found.items()}
    roles |= {name: "SETUP" for name in unit.setup_streams if name in found}
    for memory in design.manifest.get("memories", ()):
        for end in ("request", "response"):
            del roles[f"{memory}_{end}"]
            roles[f"{memory}_{end}"] = end.upper()
    streams = {name: found[name] for name in roles}
    sources = {
        "design.v": design.verilog,
        "streams.h": _bindings(design, streams, roles),
        "batch.cpp": files(__package__).joinpath("batch.cpp").read_text(encoding="utf-8"),
    }
    return streams, compile_simulator(design.top, sources)


def _bindings(design: Design, streams: dict[str, Stream], roles: dict[str, str]) -> str:
    clocked = "clk" in design.manifest["ports"]
    lines = [f"uint8_t &{n} = {f'unit.{n}' if clocked else 'unused'};" for n in ("clk", "rst")]
    lines += [f"unit.{name} = {{}};" for name in plain_ports(design.manifest, "input")]
    lines.append("std::vector<Stream> streams = {")
    for name, stream in streams.items():
        flags = ", ".join(f"&unit.{n}" if n else "&high" for n in (stream.valid, stream.ready))
        ports = ", ".join(f"{{&unit.{p.name}, {_bytes(p)}}}" for p in stream.fields.values())
        lines.append(f'{{"{name}", {roles[name]}, {flags}, {{{ports}}}}},')
    return "\n".join([*lines, "};\n"])
