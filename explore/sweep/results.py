"""A whole sweep as one record, which `results.json` holds and the report is made from."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version

from blockspike.explore.sweep.accuracy import Arithmetic, Benchmark, accuracy_records
from blockspike.explore.sweep.jobs import Flow
from blockspike.explore.sweep.operands import Operands
from blockspike.explore.sweep.points import Point
from blockspike.explore.sweep.runner import run_points
from blockspike.support.cache import Record
from blockspike.synth.area import ABC_SCRIPTS
from blockspike.synth.yosys import yosys_version

RESULTS_VERSION = 1
#: What accuracy is traded against, by the word that marks a point on that Pareto front.
COSTS = {"area": "area_um2", "energy": "energy_pj", "bits": "bits_per_value"}


def sweep(
    points: Sequence[Point],
    flow: Flow,
    operands: Operands,
    benchmark: Benchmark | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
) -> Record:
    """Every point's costs beside its accuracy. A point that fails has only an `error`."""
    described = benchmark.describe() if benchmark else None
    costs = run_points(points, replace(flow, operands=operands), jobs=jobs, scheduler=scheduler)
    kinds = [Arithmetic.of(point) for point in points]
    accuracies = accuracy_records([kind for kind in kinds if kind], operands, benchmark)
    for cost, kind in zip(costs, kinds, strict=True):
        if kind and "error" not in cost:
            cost |= {k: v for k, v in accuracies[kind].items() if k not in ("format", "error")}
    results = {
        "version": RESULTS_VERSION,
        "tools": {"blockspike": version("blockspike"), "yosys": yosys_version()},
        "library": flow.library.name,
        "script": "; ".join(ABC_SCRIPTS[flow.script]),
        "map_memories": flow.map_memories,
        "operands": operands.source,
        "benchmark": described,
        "formats": list(accuracies.values()),
        "points": costs,
    }
    for rivals in groups(results).values():
        fronts = {word: pareto_front(rivals, key, loss_key(results)) for word, key in COSTS.items()}
        for point in rivals:
            point["pareto"] = ", ".join(word for word, front in fronts.items() if point in front)
    return results


def loss_key(results: Record) -> str:
    """The best measure of lost accuracy that these results have."""
    return "rise_percent" if results["benchmark"] else "product_error_percent"


def failures(results: Record) -> list[Record]:
    return [record for record in (*results["points"], *results["formats"]) if "error" in record]


def groups(results: Record) -> dict[str, list[Record]]:
    """The measured points, in sets that differ in nothing but their format."""
    found: dict[str, list[Record]] = {}
    for point in results["points"]:
        if point["format"] and "error" not in point:
            found.setdefault(f"{point['unit']} {point['settings']}".strip(), []).append(point)
    return found


def pareto_front(records: Sequence[Record], cost: str, loss: str) -> list[Record]:
    """The records that no other equals or beats on both figures, cheapest first."""
    pairs = [((r[cost], r[loss]), r) for r in records if cost in r and loss in r]
    return [
        record
        for own, record in sorted(pairs, key=lambda pair: pair[0])
        if not any(other != own and other[0] <= own[0] and other[1] <= own[1] for other, _ in pairs)
    ]


def to_csv(points: Sequence[Record]) -> str:
    """One row a point, with every figure that fits a cell."""
    rows = [
        {
            key: _inert(value) if isinstance(value, str) else value
            for key, value in point.items()
            if not isinstance(value, dict | list) and key not in ("version", "sta_path")
        }
        for point in points
    ]
    text = io.StringIO()
    names = dict.fromkeys(["unit", "format", "settings", *(key for row in rows for key in row)])
    writer = csv.DictWriter(text, list(names), lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
