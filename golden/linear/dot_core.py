"""A block's exact integer dot product."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from blockspike.golden.linear.operands import ProductSpec, block_sums, operand_corners, operand_rows
from blockspike.golden.spec import option
from blockspike.golden.traffic import Traffic

MOST_LANES = 256


@dataclass(frozen=True, kw_only=True)
class DotCoreSpec(ProductSpec):
    lanes: int = option(32, "Products in a sum.", limits=(1, MOST_LANES))

    @property
    def latency(self) -> int:
        return 0


def model(spec: DotCoreSpec, inputs: Traffic) -> Traffic:
    return {"o": {"y": block_sums(spec, inputs["i"]["a"], inputs["i"]["b"])}}


def stimulus(spec: DotCoreSpec, rng: np.random.Generator) -> Traffic:
    a, b = operand_rows(spec, spec.lanes, rng, random_rows=max(200, 2000 // spec.lanes))
    return {"i": {"a": a, "b": b}}


def corners(spec: DotCoreSpec, inputs: Traffic) -> dict[str, Any]:
    return operand_corners(spec, inputs["i"]["a"], inputs["i"]["b"])
