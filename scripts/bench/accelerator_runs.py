"""The chip's Verilog at work: the cycle model against its counters, and a real model's tokens."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from blockspike.golden.accelerator.program import Job, encode, place
from blockspike.golden.accelerator.registers import WINDOW_ALIGNMENT
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.models.generation import generate
from blockspike.runtime.chains import ChainPlan, LayerShape
from blockspike.runtime.cycles import program_cost
from blockspike.runtime.decoder.attention import Run
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.decoder.shape import ModelShape
from blockspike.runtime.decoder.step import Step
from blockspike.scripts.bench.record import BenchInputs, Row, Table
from blockspike.sim_tests.harness.accelerator import RtlBackend, simulator_library
from blockspike.support.errors import VerificationError

_CHAINS = [
    (1, [LayerShape(576, 1536)]),
    (7, [LayerShape(1000, 37, bias=True)]),
    (50, [LayerShape(64, 50, function="softmax", visible=1), LayerShape(50, 64)]),
    (20, [LayerShape(300, 700, function="silu"), LayerShape(700, 300, bias=True)]),
    (40, [LayerShape(9000, 20)]),
]
#: Hidden and inner widths, heads, cache heads, head size; then cached and new tokens.
_LAYERS = [
    (576, 1536, 9, 3, 64, 0, 96),
    (896, 1216, 14, 2, 64, 300, 1),
    (384, 1000, 4, 4, 96, 200, 24),
    (512, 1408, 4, 1, 128, 900, 3),
]


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    options = dict(ACCELERATOR.presets[0]) if inputs.tiny else {}
    spec, lines = AcceleratorSpec(**options), list[Any]()
    for name, job, program in _jobs(spec, inputs.tiny):
        chip = RtlBackend(spec)
        if chip.execute(job).fault:
            raise VerificationError(f"the accelerator stopped with a fault in: {name}")
        counted, predicted = chip.counters["busy_cycles"], program_cost(spec, program).cycles
        lines.append([name, counted, predicted, f"{predicted / counted - 1:+.1%}"])
    yield Table("chip-cycles", ["Program", "Counted cycles", "Predicted", "Error"], lines)
    yield _generation(inputs, options)


def _jobs(spec: AcceleratorSpec, tiny: bool) -> Iterator[tuple[str, Job, Any]]:
    """Timing does not depend on values, so all operands are zero."""
    for count, layers in _CHAINS[1:2] if tiny else _CHAINS:
        plan = ChainPlan(spec, count, layers)
        steps = (f"to {k.outputs}" + (f", {k.function}" if k.function else "") for k in layers)
        name = f"{count} x {layers[0].inputs} {', '.join(steps)}"
        yield name, plan.window.job(plan.program), plan.program
    for *sizes, past, tokens in [(16, 24, 2, 1, 8, 3, 2)] if tiny else _LAYERS:
        names = ("hidden", "intermediate", "heads", "kv_heads", "head_size")
        fields: dict[str, Any] = dict(zip(names, sizes, strict=True))
        memory = MemoryMap(spec, ModelShape(**fields, layers=1, vocabulary=100), past + tokens, 1)
        step = Step(memory, [Run(0, past, tokens)])
        octets = encode(program := step.program())
        image = np.zeros(step.end + len(octets) + -len(octets) % WINDOW_ALIGNMENT, np.uint8)
        place(image, step.end, octets)
        name = f"A layer {sizes[0]} wide, heads of {sizes[-1]}: {tokens} after {past} tokens"
        yield name, Job(image, step.end, memory.window.writable), program


def _generation(inputs: BenchInputs, options: dict[str, Any]) -> Table:
    prompt, moments = "The capital of France is", list[float]()
    simulator_library(AcceleratorSpec(**options))
    golden = generate(inputs.model, prompt, max_tokens=3, **options)
    found = generate(
        inputs.model,
        prompt,
        max_tokens=3,
        backend=RtlBackend,
        stream=lambda text: moments.append(time.process_time()),
        **options,
    )
    if found.tokens != golden.tokens:
        raise VerificationError(f"the Verilog gave {found.tokens}, and the model {golden.tokens}")
    steps = max(found.decode.tokens, 1)
    cycles = [run.decode.cycles // steps for run in (found, golden)]
    seconds = (moments[-1] - moments[0]) / steps if moments else None
    header = [
        "Prompt",
        "New text",
        "Cycles a decode step",
        "Predicted",
        "Simulator's CPU seconds a step",
    ]
    return Table("chip-generation", header, [[prompt, ascii(found.text), *cycles, seconds]])
