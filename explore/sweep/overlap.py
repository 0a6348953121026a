"""BBAL's Algorithm 1: the overlap with the least weighted sum of area and perplexity."""

import json
from collections.abc import Sequence
from pathlib import Path

from blockspike.explore.costs import Flow, cost_points
from blockspike.explore.sweep.accuracy import Benchmark
from blockspike.explore.sweep.points import plan_points
from blockspike.explore.sweep.recipes import parse_recipes
from blockspike.golden.formats import bbfp
from blockspike.models.settings import Emulation
from blockspike.support.cache import Record
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_folder

FILES = ("overlap.png", "overlap.json")


def select_overlap(
    mantissa_bits: int,
    weight: float,
    model: str | Path,
    text: str | Path,
    *,
    windows: int = Benchmark.windows,
    context: int = Benchmark.context,
    unit: str = "mac",
    flow: Flow | None = None,
    jobs: int | None = None,
) -> Record:
    """Measure `unit` and the model in BBFP(mantissa_bits, o) for every o, and choose one."""
    if not 0 <= weight <= 1:
        raise InputError(f"--weight must be from 0 to 1, not {weight}")
    formats = [bbfp(mantissa_bits, overlap) for overlap in range(max(mantissa_bits, 1))]
    flow, benchmark = flow or Flow(), Benchmark(str(model), Path(text), windows, context)
    described = benchmark.describe()
    records = cost_points(plan_points(parse_recipes(formats), [unit])[0], flow, jobs)
    for record, fmt in zip(records, formats, strict=True):
        if record["total_um2"] is None:
            raise InputError(f"{unit} has no total area: {record['no_total']}")
        record |= benchmark.scores(Emulation(fmt))
    context_of_choice = {"library": flow.library.name, "benchmark": described}
    return {"version": 2, **choose_overlap(records, weight), **context_of_choice}


def write_overlap(choice: Record, out: Path) -> None:
    from blockspike.explore.charts import image
    from blockspike.explore.sweep.plots import overlap_choice

    with atomic_folder(out) as new:
        (new / FILES[0]).write_bytes(image(overlap_choice(choice), "png"))
        (new / FILES[1]).write_text(json.dumps(choice, indent=2) + "\n", encoding="utf-8")


def choose_overlap(points: Sequence[Record], weight: float) -> Record:
    """`points` holds the measurements for overlaps 0, 1 and so on. A tie goes to the smaller."""
    most_area = max(point["total_um2"] for point in points)
    most_perplexity = max(point["perplexity"] for point in points)
    candidates = []
    for overlap, point in enumerate(points):
        area, perplexity = point["total_um2"] / most_area, point["perplexity"] / most_perplexity
        candidates.append(
            {
                "overlap": overlap,
                **{key: point[key] for key in ("format", "perplexity", "area_um2", "total_um2")},
                "area_share": area,
                "perplexity_share": perplexity,
                "score": weight * area + (1 - weight) * perplexity,
            }
        )
    best = min(candidates, key=lambda candidate: candidate["score"])
    return {
        "overlap": best["overlap"],
        "format": best["format"],
        "weight": weight,
        "unit": points[0]["unit"],
        "candidates": candidates,
    }
