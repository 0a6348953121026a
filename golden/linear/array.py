"""The weight-stationary array: each block of activations against a tile of weight blocks."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from blockspike.golden.formats import BLOCK_SIZES
from blockspike.golden.linear.dot import random_scales
from blockspike.golden.linear.mac import ADDERS, check_paper_formats
from blockspike.golden.linear.operands import (
    BlockSpec,
    block_sums,
    mostly_finite,
    nan_blocks,
    operand_corners,
    operand_rows,
    scale_products,
)
from blockspike.golden.spec import option
from blockspike.golden.traffic import Traffic
from blockspike.support.errors import InputError

MOST_COLUMNS = 128


@dataclass(frozen=True, kw_only=True)
class ArraySpec(BlockSpec):
    size_option = "rows"
    style: str = option("fused", "The paper's PEs, or our trees.", choices=("systolic", "fused"))
    rows: int = option(
        None, "Values in a block [default: 32; 16 for nvfp4].", kind=int, choices=BLOCK_SIZES
    )
    columns: int = option(8, "Weight blocks in a tile.", limits=(1, MOST_COLUMNS))
    stages: int | None = option(
        None, "Fused: register stages in a column [default: 3].", kind=int, limits=(1, 6)
    )
    adder: str | None = option(
        None, "Systolic: the adder in each PE [default: sparse].", kind=str, choices=ADDERS
    )

    def validate(self) -> None:
        super().validate()
        fused = self.style == "fused"
        used, default, unused = ("stages", 3, "adder") if fused else ("adder", "sparse", "stages")
        if getattr(self, unused) is not None:
            raise InputError(f"--{unused} does not apply to --style {self.style}; leave it out")
        self.settle(used, getattr(self, used) or default)
        if not fused:
            if self.multiplier == "dsp":
                raise InputError("--multiplier dsp needs --style fused")
            check_paper_formats("--style systolic", self.a, self.b)

    @property
    def array_latency(self) -> int:
        return 1 + self.stages if self.stages else self.rows + self.columns

    @property
    def tile_cycles(self) -> int:
        """The fewest cycles from one tile's first activations to the next tile's."""
        return 1 if self.style == "fused" else self.rows + self.columns - 1

    @property
    def latency(self) -> int:
        return self.array_latency

    @property
    def full_rate(self) -> bool:
        return self.tile_cycles == 1

    def facts(self) -> dict[str, Any]:
        return {"macs_per_cycle": self.rows * self.columns, "unit_bias": self.unit_bias}


def _operands(spec: ArraySpec, inputs: Traffic) -> tuple[Any, Any, Any]:
    """Activation and weight codes, shaped beats x columns x rows, and each beat's tile."""
    last = inputs["i"]["last"].astype(int)
    tiles = np.cumsum(last) - last
    weights = inputs["w"]["codes"].reshape(-1, spec.columns, spec.rows)[tiles]
    return np.broadcast_to(inputs["i"]["codes"][:, None], weights.shape), weights, tiles


def model(spec: ArraySpec, inputs: Traffic) -> Traffic:
    a, b, tiles = _operands(spec, inputs)
    a_scale, b_scales = inputs["i"]["exponent"][:, None], inputs["w"]["exponents"][tiles]
    factors, products = scale_products(spec, a_scale, b_scales)
    if spec.factor_bits:
        products = products << spec.factor_bits | factors
    nan = nan_blocks(spec.a, a, a_scale) | nan_blocks(spec.b, b, b_scales)
    return {"o": {"sums": block_sums(spec, a, b), "exponents": products, "nan": nan}}


def stimulus(spec: ArraySpec, rng: np.random.Generator) -> Traffic:
    """Extreme rows on tiles of one beat, then random tiles held for longer and longer."""
    a, b = operand_rows(spec, spec.rows, rng, random_rows=0)
    lengths = [1] * 10 + [1, 2, 3, 1, 5, 8, spec.tile_cycles, spec.tile_cycles + 1, 20]
    tiles = rng.integers(0, 1 << spec.b.element_bits, (len(lengths), spec.columns, spec.rows))
    codes = rng.integers(0, 1 << spec.a.element_bits, (sum(lengths), spec.rows))
    tiles, codes = mostly_finite(spec.b, tiles, rng), mostly_finite(spec.a, codes, rng)
    tiles[:10], codes[:10] = b[:10, None], a[:10]
    a_exponents = random_scales(spec.a, len(codes), rng)
    b_exponents = random_scales(spec.b, tiles.size // spec.rows, rng).reshape(len(tiles), -1)
    a_exponents[-1], b_exponents[-2, -1] = spec.a.scale.nan, spec.b.scale.nan
    last = np.isin(np.arange(1, len(codes) + 1), np.cumsum(lengths))
    return {
        "i": {"codes": codes, "exponent": a_exponents, "last": last},
        "w": {"codes": tiles.reshape(len(tiles), -1), "exponents": b_exponents},
    }


def corners(spec: ArraySpec, inputs: Traffic) -> dict[str, Any]:
    a, b, tiles = _operands(spec, inputs)
    found = operand_corners(spec, a, b)
    found.pop("every operand pair", None)  # dot_core and mac see to that
    if spec.a.range_bits + spec.b.range_bits > 4:
        del found["every pair of ranges"]
    return found | {
        "NaN activations": (inputs["i"]["exponent"] == spec.a.scale.nan).any(),
        "NaN weights": (inputs["w"]["exponents"] == spec.b.scale.nan).any(),
        "tile used once": (np.bincount(tiles) == 1).any(),
        "tile outlasts its loading": (np.bincount(tiles) > spec.tile_cycles).any(),
    }
