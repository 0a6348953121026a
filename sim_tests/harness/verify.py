"""Checks a unit's emitted Verilog against its golden model, bit for bit."""

import marshal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from blockspike.golden.spec import Spec
from blockspike.golden.traffic import Traffic, beat_count
from blockspike.hdl.emit import Design, emit
from blockspike.hdl.unit import Unit
from blockspike.sim_tests.harness.jobs import make_job
from blockspike.sim_tests.harness.launch import run_cocotb
from blockspike.sim_tests.harness.wires import Stream, streams_of
from blockspike.support.errors import InputError, VerificationError
from blockspike.support.files import scratch_folder

_INPUTS_SHOWN = 4


@dataclass(frozen=True)
class Verdict:
    """What a successful run covered."""

    top: str
    simulator: str
    seed: int
    input_beats: int
    output_beats: int
    latency: int | None
    corners: list[str]


def verify(
    unit: Unit[Any],
    spec: Spec,
    *,
    seed: int = 1,
    inputs: Traffic | None = None,
    design: Design | None = None,
    simulator: str = "icarus",
    flags: Sequence[str] = (),
    waves: Path | None = None,
    timeout: float = 1800,
) -> Verdict:
    """Play the unit's stimulus, or `inputs`, and raise VerificationError on any difference.

    `design` stands in for the emitted one, for a netlist or a planted fault. Latency and corner
    cases are checked only on the unit's own stimulus.
    """
    design = design or emit(unit, spec)
    if unit.runs_programs:
        from blockspike.sim_tests.harness.programs import verify_programs

        if inputs is not None:
            raise InputError(f"{unit.name} runs programs, and takes no beats of input")
        settings: dict[str, Any] = {"simulator": simulator, "flags": flags, "waves": waves}
        return verify_programs(unit, spec, design, seed=seed, timeout=timeout, **settings)
    corners: dict[str, Any] = {}
    own_stimulus = inputs is None
    if inputs is None:
        inputs = unit.stimulus(spec, np.random.default_rng(seed))
        corners = dict(unit.corners(spec, inputs))
    streams = streams_of(design.manifest)
    job = make_job(unit, spec, design.manifest, inputs)
    job["seed"] = seed
    expected = {n: s["beats"] for n, s in job["outputs"].items() if s["beats"] is not None}
    with scratch_folder() as folder:
        # Not JSON: Python refuses to write the integer on a very wide port in decimal.
        (folder / "job").write_bytes(marshal.dumps(job))
        run_cocotb(
            design.verilog,
            design.top,
            "blockspike.sim_tests.harness.bench",
            folder,
            simulator=simulator,
            flags=flags,
            waves=waves,
            timeout=timeout,
        )
        record = marshal.loads((folder / "record").read_bytes())

    def fail(problem: str) -> VerificationError:
        return VerificationError(f"{design.top} failed {problem}\nseed: {seed}")

    for index, played in enumerate(record):
        if problem := _difference(streams, inputs, expected, played) or played["problem"]:
            when = "under gaps and backpressure, after a reset" if index else "at full rate"
            raise fail(f"{when}: {problem}")
    cycles = record[0]["cycles"]
    main_in, main_out = job["main"]
    latency = cycles[main_out][0] - cycles[main_in][0] if own_stimulus else None
    if own_stimulus and latency != spec.latency:
        raise fail(f"its stated latency of {spec.latency} cycles: it took {latency}")
    stalls = cycles[main_in][-1] - cycles[main_in][0] + 1 - len(cycles[main_in])
    if spec.full_rate and stalls:
        raise fail(f"to take a beat every cycle: it stalled for {stalls}")
    if missed := [name for name, reached in corners.items() if not reached]:
        raise fail(f"its coverage: the stimulus missed {', '.join(missed)}")
    sent = sum(beat_count(beats) for beats in inputs.values())
    checked = sum(map(len, expected.values()))
    return Verdict(design.top, simulator, seed, sent, checked, latency, list(corners))


def _difference(
    streams: dict[str, Stream],
    inputs: Traffic,
    expected: dict[str, list[tuple[int, ...]]],
    played: dict[str, Any],
) -> str | None:
    """The first wrong beat, with the inputs that led to it."""
    for name, wanted in expected.items():
        for index, actual in enumerate(played["beats"][name]):
            if index < len(wanted) and tuple(actual) == wanted[index]:
                continue
            due = _shown(streams[name], wanted[index]) if wanted[index:] else "no beat"
            return "\n".join(
                [
                    f"beat {index} of stream {name} is wrong",
                    *_causes(inputs, played, name, index, len(wanted)),
                    f"expected: {due}",
                    f"actual:   {_shown(streams[name], actual)}",
                ]
            )
    return None


def _causes(
    inputs: Traffic, played: dict[str, Any], output: str, index: int, total: int
) -> Iterator[str]:
    """The input beats behind an output beat, where beats pair up; else the latest ones."""
    for name, beats in inputs.items():
        stop = int(
            np.searchsorted(played["cycles"][name], played["cycles"][output][index], "right")
        )
        start = 0
        ends = np.flatnonzero(beats.get("last", ())) + 1
        if beat_count(beats) == total and index < total:
            start, stop = index, index + 1
        elif len(ends) == total and index < total:
            start, stop = (ends[index - 1] if index else 0), ends[index]
        if stop - start > _INPUTS_SHOWN:
            yield f"input {name}[{start}:{stop - _INPUTS_SHOWN}]: not shown"
        for beat in range(max(start, stop - _INPUTS_SHOWN), stop):
            fields = " ".join(f"{field}={rows[beat].tolist()}" for field, rows in beats.items())
            yield f"input {name}[{beat}]: {fields}"


def _shown(stream: Stream, words: Sequence[int | None]) -> str:
    return " ".join(
        f"{field}={'undefined' if word is None else port.from_word(word)}"
        for (field, port), word in zip(stream.fields.items(), words, strict=True)
    )
