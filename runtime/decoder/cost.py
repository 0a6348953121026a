"""What a model's programs cost, from its shape alone."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from blockspike.golden.accelerator.instructions import Product
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.runtime.cycles import DEFAULT_LATENCY, Cost, check_latency, cost_of, program_cost
from blockspike.runtime.decoder.attention import Run
from blockspike.runtime.decoder.emitter import Task
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.decoder.shape import ModelShape
from blockspike.runtime.decoder.step import Step, split_into_steps
from blockspike.runtime.timing import timing
from blockspike.support.errors import InputError


def model_cost(
    spec: AcceleratorSpec,
    shape: ModelShape,
    tokens: int,
    *,
    past: int = 0,
    batch: int = 1,
    latency: int = DEFAULT_LATENCY,
    quick: bool = False,
) -> Cost:
    """`batch` sequences each take `tokens` new tokens after `past` cached ones, and predict one.

    `quick` estimates from a sample of the instructions, without scheduling them.
    """
    if tokens < 1 or batch < 1 or past < 0:
        raise InputError("tokens and batch must be at least 1, and past at least 0")
    check_latency(latency)
    memory = MemoryMap(spec, shape, past + tokens, batch)
    steps = split_into_steps(spec, (Run(sequence, past, tokens) for sequence in range(batch)))
    alike: dict[object, list[list[Run]]] = {}
    for runs in steps:
        alike.setdefault(tuple(run[1:] for run in runs), []).append(runs)
    cost: Callable[[MemoryMap, Sequence[Run], int], Cost] = _estimate if quick else step_cost
    total = sum((cost(memory, same[0], latency) * len(same) for same in alike.values()), Cost())
    return replace(total, macs=batch * shape.macs(tokens, past))


def decoder_cost(
    spec: AcceleratorSpec,
    tokens: int,
    *,
    hidden: int,
    intermediate: int,
    heads: int,
    kv_heads: int,
    layers: int = 1,
    vocabulary: int = 0,
    past: int = 0,
    batch: int = 1,
    latency: int = DEFAULT_LATENCY,
) -> Cost:
    """`model_cost` for a Llama-style decoder. Without `vocabulary`, it has no output head."""
    shape = ModelShape(
        hidden=hidden,
        intermediate=intermediate,
        heads=heads,
        kv_heads=kv_heads,
        head_size=hidden // max(heads, 1),
        layers=layers,
        vocabulary=vocabulary,
    )
    return model_cost(spec, shape, tokens, past=past, batch=batch, latency=latency)


def step_cost(memory: MemoryMap, runs: Sequence[Run], latency: int) -> Cost:
    """Each further layer adds what the second does."""
    step, layers = Step(memory, runs), memory.shape.layers
    order = step.order()
    one = program_cost(memory.spec, step.program(order, 1), latency)
    if layers == 1:
        return one
    two = program_cost(memory.spec, step.program(order, 2), latency)
    return two * (layers - 1) + one * (2 - layers)


def _estimate(memory: MemoryMap, runs: Sequence[Run], latency: int) -> Cost:
    step = Step(memory, runs, sampled=True)
    layer = _sampled_cost(memory, step.first_layer, latency, step.has_batches)
    ends = _sampled_cost(memory, step.opening + step.closing, latency, False)
    return layer * memory.shape.layers + ends


def _sampled_cost(memory: MemoryMap, tasks: Sequence[Task], latency: int, batches: bool) -> Cost:
    spec, counts = memory.spec, Counter[str]()
    matrix = vector = 0.0
    for instruction, _, times in tasks:
        found = timing(memory.layout, instruction, latency)
        if isinstance(instruction, Product):
            matrix += times * found.busy
        else:
            vector += times * found.busy
        for name, count in found.counts.items():
            counts[name] += round(times * count)
    cycles = max(matrix, vector, counts["beats_in"], counts["beats_out"])
    cycles += (0.05 if batches else 0.4) * min(matrix, vector) + 10 * latency * bool(tasks)
    return cost_of(spec, cycles, counts)
