"""What runs a job: the NumPy model here, or the Verilog in `sim_tests.harness.accelerator`."""

from dataclasses import replace
from typing import Protocol

from blockspike.golden.accelerator.instructions import Fault
from blockspike.golden.accelerator.machine import Outcome, run
from blockspike.golden.accelerator.program import Job
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.support.errors import InputError

_REMEDIES = {
    Fault.BLOCK_OVERFLOW: "a value is too large for the shared exponent; "
    "use exponent_bits=8 (--exponent-bits 8)",
    Fault.FP16_OVERFLOW: "a result ahead of a nonlinear function is beyond FP16's 65504; "
    "scale the operands",
    Fault.FP32_OVERFLOW: "a result is beyond FP32's range; scale the operands",
}


class Backend(Protocol):
    spec: AcceleratorSpec

    def execute(self, job: Job) -> Outcome:
        """Run the job's program, which changes its memory in place."""


class GoldenBackend:
    """The NumPy model. Tiling never changes a result, so its `spec` has buffers that suit BLAS."""

    def __init__(self, spec: AcceleratorSpec | None = None) -> None:
        spec = spec or AcceleratorSpec()
        blocks, words = max(spec.input_blocks, 1 << 17), max(spec.output_words, 1 << 10)
        self.spec = replace(spec, input_blocks=blocks, output_words=words)

    def execute(self, job: Job) -> Outcome:
        return run(self.spec, job)


def explain(fault: Fault) -> str:
    return _REMEDIES.get(fault, f"the accelerator stopped with {fault.name}")


def run_job(backend: Backend, job: Job) -> None:
    """Any fault raises InputError."""
    fault, instruction = backend.execute(job)
    if fault:
        raise InputError(f"{explain(fault)} (instruction {instruction})")
