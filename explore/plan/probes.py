"""The small accelerators that are synthesised, and each part's figures in them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from blockspike.explore.plan.space import built
from blockspike.explore.sweep.recipes import Recipe
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.support.cache import Record

#: A probe has these sizes, but for those that it varies. The quickest macros hold its RAMs.
SIZES = {"columns": 4, "chain": 2, "lanes": 4, "bus_bits": 256, "stages": 2}
_BUFFERS = {"input_blocks": 1024, "output_words": 128, "weight_tiles": None, "max_row": 2048}
_REST = "bus and control"
#: The parts that a plan reports, each with its instances in the top module.
PARTS = {
    "array": ("array",),
    "accumulators": ("accumulators",),
    "matrix feed": ("matrix_feed", "drain"),
    "nonlinear unit": ("nonlinear", "function_feed", "table_reader"),
    "vector unit": ("vector_feed", "x_reader", "y_reader", "vector"),
    "encoders": ("store",),
    _REST: (),
}
_MATRIX = ("array", "accumulators", "matrix feed")
#: The parts that grow with each size.
GROWS = {
    "columns": _MATRIX,
    "chain": _MATRIX,
    "lanes": tuple(part for part in PARTS if part not in _MATRIX),
    "bus_bits": tuple(part for part in PARTS if part != "array"),
    "stages": ("array",),
}
#: The other values at which sizes are measured. Those that share a probe share no part.
_VARIED = (
    {"columns": 16, "lanes": 8},
    {"chain": 1, "lanes": 2},
    {"bus_bits": 512, "stages": 3},
    {"bus_bits": 64},
)


@dataclass
class Part:
    area_um2: float = 0.0
    period_ns: float = 0.0
    #: For each of the workload's MACs: what work costs, and what the clock and leakage do.
    working_pj: float = 0.0
    idle_pj: float = 0.0


def size_probe(**size: int) -> AcceleratorSpec:
    return AcceleratorSpec(**{**SIZES, **_BUFFERS, **size})  # type: ignore[arg-type]


def format_probe(recipe: Recipe, fixed: Mapping[str, Any]) -> AcceleratorSpec:
    """It has every option that the user gave but the sizes."""
    own = {name: value for name, value in fixed.items() if name not in SIZES | _BUFFERS}
    sizes = SIZES | ({"stages": None} if own.get("style") == "systolic" else {})
    return built(recipe, {**sizes, **_BUFFERS, **own})


def needed_sizes(fixed: Mapping[str, Any]) -> list[dict[str, int]]:
    """What each further probe varies. A size that is held as in SIZES needs none."""
    moves = {name for name, size in SIZES.items() if fixed.get(name, 0) not in (size, None)}
    return [sizes for sizes in _VARIED if moves & set(sizes)]


def parts_of(record: Record) -> dict[str, Part]:
    """A probe's logic, without its RAMs."""
    parts: dict[str, Part] = defaultdict(Part)
    for found in record["parts"]:
        part = parts[next((key for key in PARTS if found["part"] in PARTS[key]), _REST)]
        part.area_um2 += found["area_um2"]
        part.period_ns = max(part.period_ns, found["period_ns"] or 0)
        part.working_pj += sum(found.get(f"{c}_pj", 0) for c in ("switching", "glitch", "wire"))
        part.idle_pj += sum(found.get(f"{cause}_pj", 0) for cause in ("clock", "leakage"))
    return parts
