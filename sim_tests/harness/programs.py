"""Checks the accelerator's emitted Verilog against its golden model, program by program."""

import marshal
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from blockspike.golden.accelerator.accesses import accesses
from blockspike.golden.accelerator.instructions import Fault
from blockspike.golden.accelerator.layout import Octets, layout_of
from blockspike.golden.accelerator.machine import Outcome
from blockspike.golden.accelerator.registers import BUSY, DONE, FAULT_SHIFT, REGISTERS, start_writes
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.accelerator.stimulus import Case, Result
from blockspike.hdl.emit import Design
from blockspike.hdl.unit import Unit
from blockspike.sim_tests.harness.launch import run_cocotb
from blockspike.sim_tests.harness.verify import Verdict
from blockspike.support.errors import ToolError, VerificationError
from blockspike.support.files import scratch_folder

_BASE = 0xA_FFFF_F000  # the window crosses a multiple of 4 GB
_READS = ("status", "instruction", "beats_in", "beats_out")


def difference(
    spec: AcceleratorSpec, case: Case, wanted: Result, outcome: Outcome, memory: Octets
) -> str | None:
    """What is wrong with the end of a case's run, if anything."""
    if outcome != wanted.outcome:
        ends = [
            f"{fault.name} at instruction {index}" for fault, index in (outcome, wanted.outcome)
        ]
        return "it ended with {}, not {}".format(*ends)
    defined = slice(case.job.writable if outcome.fault else None)
    wrong = np.flatnonzero(memory[defined] != wanted.memory[defined])
    if not len(wrong):
        return None
    at = int(wrong[0])
    lines = [f"{len(wrong)} bytes are wrong, from address {at}"]
    for index, instruction in enumerate(case.instructions, 1):
        result = accesses(layout_of(spec), instruction)["result"]
        if result.address <= at < result.end:
            lines.append(f"instruction {index}: {instruction}")
    shown = {"expected:": wanted.memory, "actual:  ": memory}
    return "\n".join(
        [*lines, *(f"{n} {m[at : at + 16].tobytes().hex(' ')}" for n, m in shown.items())]
    )


def verify_programs(
    unit: Unit[Any],
    spec: Any,
    design: Design,
    *,
    seed: int = 1,
    simulator: str = "icarus",
    flags: Sequence[str] = (),
    waves: Path | None = None,
    timeout: float = 1800,
) -> Verdict:
    """Run the unit's programs. The last is first cut short by a reset."""
    cases = unit.stimulus(spec, np.random.default_rng(seed))
    plan = {"seed": seed, "base": _BASE, "reads": [REGISTERS[name].offset for name in _READS]}
    plan["cases"] = [
        {
            "memory": case.job.memory.tobytes(),
            "broken": (case.broken.start, case.broken.stop),
            "writes": start_writes(_BASE, case.job.registers()),
            "interrupted": case is cases[-1],
        }
        for case in cases
    ]
    with scratch_folder() as folder:
        (folder / "job").write_bytes(marshal.dumps(plan))
        options: dict[str, Any] = {"flags": flags, "waves": waves, "timeout": timeout}
        bench = f"{__package__}.program_bench"
        objection = None
        try:
            run_cocotb(design.verilog, design.top, bench, folder, simulator=simulator, **options)
        except ToolError as error:
            if not (folder / "record").exists():
                raise
            objection = error
        record = marshal.loads((folder / "record").read_bytes())

    def fail(problem: str) -> VerificationError:
        return VerificationError(f"{design.top} failed {problem}\nseed: {seed}")

    for case, wanted, end in zip_longest(cases, unit.model(spec, cases), record["ends"]):
        if end is None:
            raise fail(f"the program '{case.name}': the bus was undefined or illegal: {objection}")
        status, index, *_ = end["words"]
        outcome = Outcome(Fault(status >> FAULT_SHIFT), index)
        problem = difference(spec, case, wanted, outcome, np.frombuffer(end["memory"], np.uint8))
        if not end["quiet"]:
            problem = "it ended with a burst still open"
        if end["strays"]:
            problem = f"it touched address {end['strays'][0]}, outside its window"
        if status & (BUSY | DONE) != DONE:
            problem = "it hangs"
        if problem:
            raise fail(f"the program '{case.name}': {problem}")
    if record["latency"] != spec.latency:
        raise fail(f"its stated latency of {spec.latency} cycles: it took {record['latency']}")
    corners = unit.corners(spec, cases)
    if missed := [name for name, reached in corners.items() if not reached]:
        raise fail(f"its coverage: the stimulus missed {', '.join(missed)}")
    beats_in, beats_out = (sum(end["words"][k] for end in record["ends"]) for k in (2, 3))
    return Verdict(design.top, simulator, seed, beats_in, beats_out, spec.latency, list(corners))
