"""Random programs and every fault in the Verilog, against the golden accelerator."""

from dataclasses import replace

import numpy as np
import pytest

from blockspike import AcceleratorSpec, InputError, RtlBackend, VerificationError
from blockspike.golden.accelerator.instructions import Fault, Product, Record, RowOperation
from blockspike.golden.accelerator.machine import Outcome, run
from blockspike.golden.accelerator.program import Window, link
from blockspike.golden.accelerator.stimulus import model, random_case, stimulus
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.hdl.emit import emit
from blockspike.sim_tests.harness.programs import difference
from blockspike.sim_tests.harness.verify import verify

SPEC = AcceleratorSpec(**ACCELERATOR.presets[0])


def play(chip, cases):
    for case, wanted in zip(cases, model(SPEC, cases), strict=True):
        job = replace(case.job, memory=case.job.memory.copy())
        outcome = chip.execute(job, case.broken)
        assert difference(SPEC, case, wanted, outcome, job.memory) is None, case.name


@pytest.mark.parametrize(("latency", "stalls"), [(1, 0), (7, 70), (100, 30), (700, 0)])
def test_programs_end_as_the_model_says(latency, stalls):
    rng = np.random.default_rng(latency)
    cases = [*stimulus(SPEC, rng), *(random_case(SPEC, rng, 40, scale) for scale in (1, 2, 4))]
    assert not any(result.outcome.fault for result in model(SPEC, cases[-3:]))
    play(RtlBackend(SPEC, latency, stalls=stalls), cases)


def test_stopping_idle_clocks_changes_no_bit_and_no_cycle():
    rng = np.random.default_rng(3)
    cases = [*stimulus(SPEC, rng), random_case(SPEC, rng, 100, 3)]
    chips = [RtlBackend(SPEC, 60, stalls=20, gated=gated) for gated in (True, False)]
    for chip in chips:
        play(chip, cases)
    assert chips[0].counters == chips[1].counters


def test_a_program_that_does_not_wait_goes_wrong():
    """So the simulated memory would show a wait that `link` left out."""
    window, values = Window(SPEC), np.arange(1, 5, dtype=np.float32)
    places = [window.add(values), window.reserve(16), window.reserve(16)]
    copies = [RowOperation(rows=1, width=4, x=places[k], result=places[k + 1]) for k in (0, 1)]
    program = link(SPEC, copies)
    assert program[2].after_vector == 1
    job = window.job([*program[:2], replace(program[2], after_vector=0)])
    assert RtlBackend(SPEC).execute(job) == Outcome()
    assert not job.memory[places[2] :][:16].any()


def test_noise_as_a_program_never_hangs_or_strays():
    rng, chip, faults = np.random.default_rng(4), RtlBackend(SPEC, 3), set()
    case = random_case(SPEC, rng, 8)
    for _ in range(300):
        job = replace(case.job, memory=case.job.memory.copy())
        for _ in range(rng.integers(1, 4)):
            record, bit = rng.integers(len(case.instructions) + 1), rng.integers(400)
            job.memory[job.program + 64 * record + bit // 8] ^= 1 << bit % 8
        faults.add(chip.execute(job).fault)
        assert np.array_equal(job.memory[: job.writable], case.job.memory[: job.writable])
    assert {Fault.NONE, Fault.BAD_INSTRUCTION, Fault.TOO_LARGE, Fault.OUT_OF_BOUNDS} <= faults


def test_memory_that_holds_no_program_is_a_fault():
    job = Window(SPEC).job([Product()])
    wanted = Outcome(Fault.BAD_INSTRUCTION, 0)
    assert run(SPEC, job) == RtlBackend(SPEC).execute(job) == wanted


def test_a_field_is_never_cut_short():
    with pytest.raises(InputError, match="next has 24 bits"):
        Record(next=1 << 24).encode()


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("steps & ~chosen_outside;", "steps;"),
        ("<= head + 6'd1", "<= head + 6'd2"),
        ("idle = ~under_way &", "idle = ~under_way |"),
    ],
)
def test_the_bench_catches_a_planted_fault(good, bad):
    design = emit(ACCELERATOR, SPEC)
    assert good in design.verilog
    with pytest.raises(VerificationError, match="the program"):
        verify(ACCELERATOR, SPEC, design=replace(design, verilog=design.verilog.replace(good, bad)))
