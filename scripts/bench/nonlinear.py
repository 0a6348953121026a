"""The nonlinear unit's accuracy, cost and table traffic."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.nonlinear.functions import GELU, SIGMOID, SILU, Function
from blockspike.golden.nonlinear.model import evaluate
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.emit import emit
from blockspike.hdl.nonlinear.units import NONLINEAR
from blockspike.scripts.bench.record import BenchInputs, Row, best_seconds
from blockspike.sim_tests.harness.nonlinear import simulate_function
from blockspike.support.errors import VerificationError
from blockspike.synth.area import synthesize
from blockspike.synth.library import Library, load_library

MODEL, TOKENS, LAYERS = "HuggingFaceTB/SmolLM2-135M", 256, (0, 11, 20)
SOFTEX_RATE, SOFTEX_ERROR = 0.64, 3.2
ELEMENTWISE = (SIGMOID, SILU, GELU)
OURS, PLAIN = NonlinearSpec(), NonlinearSpec(interpolate=False)
PAPER = replace(PLAIN, tables="loaded")
SOFTMAX_ALONE = NonlinearSpec(function="softmax", lanes=8, max_row=64)
VARIANTS = {"default": OURS, "BFP10": NonlinearSpec(format="bfp10"), "plain lookup": PLAIN}


def rows(inputs: BenchInputs) -> Iterator[Row]:
    yield from accuracy()
    x = np.random.default_rng(0).normal(0, 3, (8192, 512)).astype(np.float16)
    seconds = best_seconds(lambda: evaluate("softmax", x))
    yield Row("softmax, golden model", x.size / seconds / 1e6, "M values/s")
    yield from hardware(load_library(inputs.liberty))
    if inputs.text:
        from blockspike.models.capture import capture

        kept = capture(MODEL, inputs.text, tokens=TOKENS, layers=["*.layers.0.*"])
        scores, gates = ([of[k] for k in LAYERS] for of in (kept.scores, kept.activation_inputs))
        yield from real_activations(np.stack(scores), np.stack(gates))


def elementwise_errors(function: Function, spec: NonlinearSpec) -> tuple[NDArray[Any], ...]:
    """Every finite input, in order and in 8 shuffles, and its error: over max(1, |x|) if gated."""
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    every, rng = every[np.isfinite(every)], np.random.default_rng(0)
    x = np.concatenate([every, *(rng.permutation(every) for _ in range(8))]).astype(np.float64)
    with np.errstate(over="ignore"):
        error = np.abs(evaluate(function.name, x, spec) - function.evaluate(x))
    return x, error / (np.maximum(np.abs(x), 1) if function.gated else 1)


def softmax_errors(scores: NDArray[Any], spec: NonlinearSpec) -> tuple[NDArray[Any], ...]:
    """Each exact probability above 1e-4, its relative error, and each row's error in its sum."""
    from scipy.special import softmax

    exact = softmax(scores.astype(np.float16).astype(np.float64), axis=-1)
    y = evaluate("softmax", scores, spec).astype(np.float64)
    seen = exact > 1e-4
    return exact[seen], np.abs(y[seen] / exact[seen] - 1), np.abs(y.sum(axis=-1) - 1)


def synthetic_scores(length: int) -> NDArray[Any]:
    """Half a million values in rows from flat to peaked, up to half of each masked."""
    rng, count = np.random.default_rng(length), (1 << 19) // length
    scores = rng.normal(size=(count, length)) * rng.choice([0, 0.3, 1, 3, 6], (count, 1))
    scores[:, 1:][rng.random((count, length - 1)) < rng.choice([0, 0.5], (count, 1))] = -np.inf
    return scores


def accuracy() -> Iterator[Row]:
    for label, spec in VARIANTS.items():
        found = [softmax_errors(synthetic_scores(length), spec) for length in (1, 33, 8192)]
        relative, in_sum = (100 * max(errors[k].max() for errors in found) for k in (1, 2))
        yield Row(f"softmax, {label}: relative error", relative, "%", "SoftEx", SOFTEX_ERROR)
        yield Row(f"softmax, {label}: error of a row's sum", in_sum, "%")
        for function in ELEMENTWISE:
            worst = elementwise_errors(function, spec)[1].max()
            yield Row(f"{function.name}, {label}: largest error", worst, "")


def cost(spec: NonlinearSpec, library: Library, **options: Any) -> dict[str, Any]:
    """The synthesis record, with `rate` in G values/s/mm2."""
    design = emit(NONLINEAR, spec)
    found = synthesize(design.verilog, design.top, library, **options).cost
    return found | {"rate": spec.lanes * 1e6 / found["area_um2"] / found["delay_ns"]}


def hardware(library: Library) -> Iterator[Row]:
    small = {"ROM": SOFTMAX_ALONE}
    small["loaded, plain lookup"] = replace(SOFTMAX_ALONE, tables="loaded", interpolate=False)
    for label, spec in small.items():
        name, found = f"softmax, 8 lanes, {label}", cost(spec, library, map_memories=True)
        yield Row(f"{name}: area with buffers", found["area_um2"], "um2")
        yield Row(f"{name}: delay", found["delay_ns"], "ns")
        yield Row(f"{name}: rate", found["rate"], "G values/s/mm2", "SoftEx", SOFTEX_RATE)
    for label, spec in {"default": OURS, "the paper's": PAPER}.items():
        found = cost(spec, library)
        yield Row(f"nonlinear, {label}: area without RAM", found["area_um2"], "um2")
        yield Row(f"nonlinear, {label}: RAM", found["memory_bits"], "bits")
        yield Row(f"nonlinear, {label}: delay", found["delay_ns"], "ns")


def real_activations(scores: NDArray[Any], gates: NDArray[Any]) -> Iterator[Row]:
    for label, spec in VARIANTS.items():
        worst = 100 * softmax_errors(scores, spec)[1].max()
        yield Row(f"softmax, {label}: relative error on attention scores", worst, "%")
    for name, x in {"softmax": scores, "silu": gates}.items():
        for delay in ((1, 1), (10, 40)):
            y, timing = simulate_function(name, x, PAPER, delay)
            if not np.array_equal(y, evaluate(name, x, PAPER)):
                raise VerificationError(f"loaded tables gave a wrong {name}")
            what = f"{name}, loaded tables, memory delay {delay[0]} to {delay[1]}"
            yield Row(f"{what}: stalls", 100 * timing.stall_cycles / timing.cycles, "% of cycles")
        yield Row(f"{name}, loaded tables: traffic", timing.table_bits / x.size, "bits a value")
