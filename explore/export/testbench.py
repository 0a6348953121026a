"""A self-checking Verilog testbench for any unit, from what the shared bench would play."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from blockspike.explore.export.rendering import render
from blockspike.golden.accelerator.layout import Octets
from blockspike.golden.accelerator.registers import DONE, FAULT_SHIFT, REGISTERS, start_writes
from blockspike.golden.accelerator.stimulus import Case
from blockspike.golden.packing import hex_lines
from blockspike.golden.spec import Spec
from blockspike.golden.traffic import Traffic
from blockspike.hdl.emit import Design
from blockspike.hdl.unit import Unit
from blockspike.sim_tests.harness.jobs import make_job
from blockspike.sim_tests.harness.player import PATIENCE
from blockspike.support.errors import VerificationError

_BASE = 0x1_FFFF_F000  # where the memory is on the bus: across a multiple of 4 GB


@dataclass(frozen=True)
class Testbench:
    #: The text of its top module, `testbench`, and of that module's parts.
    verilog: str
    #: The `$readmemh` files that it reads from the folder `vectors`, by name.
    vectors: dict[str, str]
    #: What it does, in a sentence or two, and the named corner cases that it reaches.
    summary: str
    corners: list[str]


def make_testbench(unit: Unit[Any], spec: Spec, design: Design, seed: int) -> Testbench:
    inputs = unit.stimulus(spec, np.random.default_rng(seed))
    corners = unit.corners(spec, inputs)
    if missed := [name for name, reached in corners.items() if not reached]:
        raise VerificationError(f"the stimulus of seed {seed} missed {', '.join(missed)}")
    make = _for_programs if unit.runs_programs else _for_streams
    # Verilog's seeds are 32-bit integers, of which each part of the testbench takes its own.
    return Testbench(*make(unit, spec, design, inputs, seed % (1 << 16)), list(corners))


def _for_programs(
    unit: Unit[Any], spec: Any, design: Design, cases: list[Case], seed: int
) -> tuple[str, dict[str, str], str]:
    vectors, runs = {}, []
    for index, (case, result) in enumerate(zip(cases, unit.model(spec, cases), strict=True)):
        job, (fault, instruction) = case.job, result.outcome
        vectors[f"before{index}.hex"] = _memory_lines(job.memory, spec.bus_bytes)
        if not fault:
            vectors[f"after{index}.hex"] = _memory_lines(result.memory, spec.bus_bytes)
        run = {"case": case, "writes": start_writes(_BASE, job.registers()), "fault": fault}
        run |= {"status": fault << FAULT_SHIFT | DONE, "instruction": instruction}
        # After a fault, only the part that may not be written is defined.
        runs.append(run | {"checked": job.writable if fault else len(job.memory)})
    verilog = render(
        "program_testbench.v",
        manifest=design.manifest,
        runs=runs,
        base=_BASE,
        bus_bytes=spec.bus_bytes,
        most_bytes=max(len(case.job.memory) for case in cases),
        registers=REGISTERS,
        patience=PATIENCE,
        seed=seed,
    )
    summary = (
        f"It runs {len(cases)} programs from an AXI4 memory that stalls at random, and compares "
        "the memory and the status after each with the golden model's. A reset cuts the last one "
        "short, and it is then run again."
    )
    return verilog, vectors, summary


def _memory_lines(memory: Octets, bus_bytes: int) -> str:
    return hex_lines(memory.reshape(-1, bus_bytes), 8)


def _for_streams(
    unit: Unit[Any], spec: Spec, design: Design, inputs: Traffic, seed: int
) -> tuple[str, dict[str, str], str]:
    job = make_job(unit, spec, design.manifest, inputs)
    streams, vectors = job["inputs"] | job["outputs"], {}
    for name, stream in streams.items():
        rows = job["memories"].get(name.removesuffix("_response")) or stream["beats"] or []
        widths = list(stream["ports"].values())
        stream |= {"count": len(rows), "width": sum(widths)}
        stream["payload"] = "{" + ", ".join(reversed(stream["ports"])) + "}"
        if rows:
            vectors[f"{name}.hex"] = f"// {stream['payload']}\n" + _hex_lines(rows, widths)
    verilog = render(
        "stream_testbench.v",
        **job,
        manifest=design.manifest,
        full_rate=spec.full_rate,
        patience=PATIENCE,
        seed=seed,
    )
    sent, due = (sum(len(s["beats"] or ()) for s in job[n].values()) for n in ("inputs", "outputs"))
    summary = f"It sends {sent:,} beats and compares {due:,} with the golden model's, bit for bit."
    if job["clocked"]:
        summary += (
            " It does so at full rate, where it also checks the latency, and again under random "
            "gaps and backpressure after resets in mid-stream."
        )
    return verilog, vectors, summary


def _hex_lines(rows: Sequence[Sequence[int]], widths: list[int]) -> str:
    starts, digits = np.cumsum([0, *widths]).tolist(), -(-sum(widths) // 4)
    words = (sum(word << start for word, start in zip(row, starts, strict=False)) for row in rows)
    return "".join(f"{word:0{digits}x}\n" for word in words)
