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
from blockspike.scripts.bench.peers import ITA_SOFTMAX, SOFTEX
from blockspike.scripts.bench.record import BenchInputs, Row, Table, best_seconds
from blockspike.sim_tests.harness.nonlinear import simulate_function
from blockspike.support.errors import VerificationError
from blockspike.synth.area import synthesize
from blockspike.synth.library import Library, load_library

TOKENS, LAYERS = 256, (0, 11, 20)
ELEMENTWISE = (SIGMOID, SILU, GELU)
OURS, PLAIN = NonlinearSpec(), NonlinearSpec(interpolate=False)
PAPER = replace(PLAIN, tables="loaded")
SOFTMAX_ALONE = NonlinearSpec(function="softmax", lanes=8, max_row=64)
VARIANTS = {"default": OURS, "BFP10": NonlinearSpec(format="bfp10"), "plain lookup": PLAIN}
_TINY = NonlinearSpec(function="softmax", lanes=2, max_row=4, format="bfp4", address_bits=2)


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    x = np.random.default_rng(0).normal(0, 3, (8 if inputs.tiny else 8192, 512)).astype(np.float16)
    seconds = best_seconds(lambda: evaluate("softmax", x))
    yield Row("softmax, golden model", x.size / seconds / 1e6, "M values/s")
    library = load_library(*filter(None, [inputs.liberty]))
    yield against_peers(library, inputs.tiny)
    yield with_macros(library, inputs.tiny)
    if inputs.text:
        from blockspike.models.capture import capture

        tokens, layers = (16, (0,)) if inputs.tiny else (TOKENS, LAYERS)
        kept = capture(inputs.model, inputs.text, tokens=tokens, layers=["*.layers.0.*"])
        scores, gates = (
            np.stack([of[k] for k in layers]) for of in (kept.scores, kept.activation_inputs)
        )
        yield accuracy(scores, inputs.tiny)
        if not inputs.tiny:  # its simulator takes a minute to compile
            yield table_traffic(scores, gates)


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


def accuracy(attention_scores: NDArray[Any], tiny: bool) -> Table:
    limits = {
        "Softmax, relative, where p > 1e-4, %": 1.5,
        "The same on attention scores, %": None,
        "Softmax, a row's sum, %": 0.5,
        "Sigmoid, absolute": 2.0**-9,
        "SiLU, over max(1, abs(x))": 2.0**-8,
        "GELU, likewise": 2.0**-8,
    }
    variants, columns = dict(list(VARIANTS.items())[: 1 if tiny else None]), []
    for spec in variants.values():
        found = [softmax_errors(synthetic_scores(length), spec) for length in (1, 33, 8192)]
        relative, in_sum = (100 * max(errors[k].max() for errors in found) for k in (1, 2))
        real = 100 * softmax_errors(attention_scores, spec)[1].max()
        worst = [elementwise_errors(function, spec)[1].max() for function in ELEMENTWISE]
        columns.append([relative, real, in_sum, *worst])
    table = list(zip(limits, limits.values(), *columns, strict=True))
    return Table("nonlinear-errors", ["Largest error", "Limit in the tests", *variants], table)


def cost(spec: NonlinearSpec, library: Library, **options: Any) -> dict[str, Any]:
    design = emit(NONLINEAR, spec)
    return synthesize(design.verilog, design.top, library, by_parts=False, **options).cost


def against_peers(library: Library, tiny: bool) -> Table:
    """By the peers' own measure: ABC's area and delay, with buffers built from flip-flops."""
    designs = {
        "Ours, 8 lanes, rows of up to 64": SOFTMAX_ALONE,
        "Ours, 8 lanes, rows of up to 512": replace(SOFTMAX_ALONE, max_row=512),
        "The paper's loaded tables, 8 lanes, rows of up to 64, if it never stalled": replace(
            SOFTMAX_ALONE, tables="loaded", interpolate=False
        ),
    }
    figures = {}
    for label, spec in ({"Ours, tiny": _TINY} if tiny else designs).items():
        found = cost(spec, library, map_memories=True)
        area, delay = found["abc_area_um2"], found["delay_ns"]
        figures[label] = area, delay, spec.lanes * 1e6 / area / delay
    for peer in (SOFTEX, ITA_SOFTMAX):
        assert peer.giga_per_s_mm2
        figures[f"{peer.name} ({peer.source})"] = peer.area_um2, peer.delay_ns, peer.giga_per_s_mm2
    rates = [figures[label][2] for label in list(figures)[-2:]]
    table: list[Any] = [[n, *row, *(row[2] / rate for rate in rates)] for n, row in figures.items()]
    header = ["Softmax", "Area um2", "Delay ns", "G values/s/mm2", "Over SoftEx", "Over ITA"]
    return Table("nonlinear-peers", header, table)


def with_macros(library: Library, tiny: bool) -> Table:
    designs = {
        "16 lanes, rows of up to 8,192 (the defaults)": OURS,
        "4 lanes, rows of up to 2,048": NonlinearSpec(lanes=4, max_row=2048),
        "4 lanes, rows of up to 512": NonlinearSpec(lanes=4, max_row=512),
    }
    table = []
    for label, spec in ({"Tiny": _TINY} if tiny else designs).items():
        found = cost(spec, library)
        rate = found["total_um2"] and spec.lanes * 1e6 / found["total_um2"] / found["period_ns"]
        table.append([label, found["area_um2"], found["sram_um2"], found["period_ns"], rate])
    header = ["All four functions", "Logic um2", "RAMs um2", "Period ns", "G values/s/mm2"]
    return Table("nonlinear-costs", header, table)


def table_traffic(scores: NDArray[Any], gates: NDArray[Any]) -> Table:
    table = []
    for name, x in {"softmax": scores, "silu": gates}.items():
        stalls = []
        for delay in ((1, 1), (10, 40)):
            y, timing = simulate_function(name, x, PAPER, delay)
            if not np.array_equal(y, evaluate(name, x, PAPER)):
                raise VerificationError(f"loaded tables gave a wrong {name}")
            stalls.append(100 * timing.stall_cycles / timing.cycles)
        table.append([f"`{name}`", timing.table_bits / x.size, *stalls])
    header = ["Function", "Table bits read a value", "Stalled cycles at a memory delay of 1, %"]
    return Table("nonlinear-traffic", [*header, "At a delay of 10 to 40, %"], table)
