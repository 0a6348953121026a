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

#: The estimate joins the two engines' times as a norm of this order, from their sum (1) towards the
#: larger. Several batches or sequences overlap better than one. These are fitted to `step_cost`.
_OVERLAP_OF_ONE, _OVERLAP_OF_MANY, _WAITS_A_LAYER = 1.6, 5, 20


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
    overlap = _OVERLAP_OF_MANY if step.has_batches or len(runs) > 1 else _OVERLAP_OF_ONE
    layer = _sampled_cost(memory, step.first_layer, latency, overlap)
    ends = _sampled_cost(memory, step.opening + step.closing, latency, 1)
    return (layer + Cost(_WAITS_A_LAYER * latency)) * memory.shape.layers + ends


def _sampled_cost(memory: MemoryMap, tasks: Sequence[Task], latency: int, overlap: float) -> Cost:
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
    cycles = (max(matrix, counts["beats_in"]) ** overlap + vector**overlap) ** (1 / overlap)
    return cost_of(spec, cycles, counts)
