"""The files that a sweep writes."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path

from blockspike.explore.pages import cached_page, picture, render, table
from blockspike.explore.sweep.columns import COLUMNS
from blockspike.explore.sweep.results import advice_sentences, failures, groups, loss_key
from blockspike.support.cache import Record
from blockspike.support.files import atomic_folder
from blockspike.synth.fpga import FAMILIES

FILES = ("results.json", "results.csv", "report.html")
_MOST_PICTURED = 24  # groups; further ones have their tables only
_ACCURACY = ("bits_per_value", "product_error_percent", "perplexity", "rise_percent")
_INTERVAL = ("rise_low_percent", "rise_high_percent")
_COSTS = (
    *("total_um2", "period_ns", "sta_period_ns", "giga_per_s_mm2", "energy_pj"),
    *(key for key in COLUMNS if key.startswith(tuple(FAMILIES))),
)


def write_sweep(results: Record, out: str | Path) -> list[Path]:
    """Write results.json, results.csv and report.html: all of them or none."""
    text = json.dumps(results, indent=2, allow_nan=False) + "\n"
    page = cached_page(text, lambda: _html(results))
    with atomic_folder(Path(out)) as new:
        contents = (text.encode(), to_csv(results["points"]).encode(), page)
        for name, content in zip(FILES, contents, strict=True):
            (new / name).write_bytes(content)
    return [Path(out, name) for name in FILES]


def _html(results: Record) -> str:
    loss = loss_key(results)
    keys = ("recipe", "bits_per_value", loss, "lane_um2", "encoder_lane_um2", "lane_pj", *_COSTS)
    sections = [
        {
            "name": name,
            "table": table([{"recipe": p["format"], **p} for p in points], (*keys, "pareto")),
            **(_pictures(results, name, points) if index < _MOST_PICTURED else {}),
        }
        for index, (name, points) in enumerate(groups(results).items())
    ]
    others = [point for point in results["points"] if not point["format"] and "error" not in point]
    by_limit = (results.get("advice") or {}).get("by_limit", [])
    return render(
        "sweep/report.html.j2",
        results,
        sentences=advice_sentences(results),
        by_limit=table(by_limit, ("limit_percent", keys[0], "settings", *keys[1:])),
        sections=sections,
        accuracy=table(results["formats"], ("format", *_ACCURACY, *_INTERVAL)),
        others=table(others, ("unit", "settings", "operation", *_COSTS)),
        failures=failures(results),
        measured=sum("error" not in point for point in results["points"]),
    )


def _pictures(results: Record, name: str, points: list[Record]) -> dict[str, str]:
    from blockspike.explore.sweep import plots

    loss = loss_key(results)
    if not (scored := [point for point in points if loss in point and "lane_um2" in point]):
        return {}
    return {
        "trade_offs": picture(plots.trade_offs(f"{name} on {results['library']}", scored, loss)),
        "throughput": picture(plots.throughput(scored, loss)),
    }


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
