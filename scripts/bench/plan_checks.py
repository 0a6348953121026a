"""Planned designs beside the synthesis and the simulation of their own Verilog."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.explore.costs import Flow, cost_points
from blockspike.explore.plan.run import plan
from blockspike.explore.plan.space import built
from blockspike.explore.sweep.points import Point
from blockspike.explore.sweep.recipes import Recipe
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.tensor import BlockTensor, quantize
from blockspike.models.chip_shapes import model_shape
from blockspike.runtime.decoder.cost import model_cost
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.decoder.session import Session
from blockspike.runtime.decoder.shape import ModelShape
from blockspike.scripts.bench.plans import TINY
from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.sim_tests.harness.accelerator import RtlBackend
from blockspike.synth.library import load_library

_CONTEXT, _PROMPT, _VOCABULARY = 512, 32, 1024
#: With no budget, the plan is the published chip.
_REQUESTS: tuple[dict[str, Any], ...] = (
    {},
    {"area": 5},
    {"area": 7, "format": "mxint8"},
    {"area": 8, "maximise": "decode"},
    {"area": 20},
)
_HEADER = ("Plan", "Chip", "mm2 by `area`", "Error", "Period by `area`, ns", "Error")


@dataclass
class _RandomTensors:
    spec: AcceleratorSpec
    shape: ModelShape

    def floats(self, name: str, layer: int | None = None) -> NDArray[np.float32]:
        return np.ones(self.shape.hidden, np.float32)

    def blocks(self, name: str, layer: int | None = None) -> BlockTensor:
        size = self.shape.matrices.get(name, (self.shape.vocabulary, self.shape.hidden))
        return quantize(np.random.default_rng(0).normal(0, 0.04, size), self.spec.weights)

    def embeddings(self, tokens: NDArray[np.int64]) -> NDArray[np.float32]:
        size = len(tokens), self.shape.hidden
        return np.random.default_rng(1).standard_normal(size, np.float32)


def rows(inputs: BenchInputs) -> Iterator[Table]:
    flow = Flow(load_library(inputs.liberty), verify=False)
    lines = [check(inputs, flow, request) for request in ((TINY,) if inputs.tiny else _REQUESTS)]
    yield Table("plan-checks", [*_HEADER, "Prefill's error", "Decode's error"], lines)


def check(inputs: BenchInputs, flow: Flow, request: dict[str, Any]) -> list[str | float]:
    best = plan(inputs.model, flow=flow, **request)["best"]
    held = {name: request[name] for name in request.keys() & AcceleratorSpec.options()}
    held |= best["sizes"] | ({"max_row": _CONTEXT} if "area" in request else {})
    spec = built(Recipe.parse(best["recipe"]), held)
    (whole,) = cost_points([Point("accelerator", spec)], flow)
    shape = replace(model_shape(inputs.model), layers=1, vocabulary=_VOCABULARY)
    session = Session(
        MemoryMap(spec, shape, _PROMPT + 1), _RandomTensors(spec, shape), RtlBackend(spec)
    )
    cycles = [
        _error(
            model_cost(spec, shape, tokens, past=past).cycles,
            session.feed({0: np.zeros(tokens, np.int64)})[1].cycles,
        )
        for tokens, past in ((_PROMPT, 0), (1, _PROMPT))
    ]
    return [
        "`" + " ".join(f"--{name} {value}" for name, value in request.items()) + "`"
        if request
        else "Published",
        f"`{spec.format}`, {spec.columns} columns, {spec.lanes} lanes, {spec.bus_bits} bits",
        whole["total_um2"] / 1e6,
        _error(best["total_um2"], whole["total_um2"]),
        whole["period_ns"],
        _error(best["period_ns"], whole["period_ns"]),
        *cycles,
    ]


def _error(planned: float, measured: float) -> str:
    return f"{planned / measured - 1:+z.1%}"
