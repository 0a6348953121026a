"""A self-checking Verilog testbench for a unit with streams, from the shared bench's job."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from blockspike.explore.export.rendering import render
from blockspike.golden.spec import Spec
from blockspike.hdl.emit import Design
from blockspike.hdl.unit import Unit
from blockspike.sim_tests.harness.jobs import make_job
from blockspike.sim_tests.harness.player import PATIENCE
from blockspike.support.errors import VerificationError


@dataclass(frozen=True)
class Testbench:
    #: The text of its top module, `testbench`, and of that module's parts.
    verilog: str
    #: The `$readmemh` files that it reads from the folder `vectors`, by name.
    vectors: dict[str, str]
    #: What it does, in a sentence or two, and the named corner cases that it reaches.
    summary: str
    corners: list[str]


def stream_testbench(unit: Unit[Any], spec: Spec, design: Design, seed: int) -> Testbench:
    inputs = unit.stimulus(spec, np.random.default_rng(seed))
    corners = unit.corners(spec, inputs)
    if missed := [name for name, reached in corners.items() if not reached]:
        raise VerificationError(f"the stimulus of seed {seed} missed {', '.join(missed)}")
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
    return Testbench(verilog, vectors, summary, list(corners))


def _hex_lines(rows: Sequence[Sequence[int]], widths: list[int]) -> str:
    starts, digits = np.cumsum([0, *widths]).tolist(), -(-sum(widths) // 4)
    words = (sum(word << start for word, start in zip(row, starts, strict=False)) for row in rows)
    return "".join(f"{word:0{digits}x}\n" for word in words)
