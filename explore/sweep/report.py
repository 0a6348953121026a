"""The files that a sweep writes."""

import json
from base64 import b64encode
from contextlib import ExitStack
from importlib.resources import files
from pathlib import Path
from typing import Any

from blockspike.explore.sweep.cache import Record, generator_digest
from blockspike.explore.sweep.columns import COLUMNS, present
from blockspike.explore.sweep.results import failures, groups, loss_key, to_csv
from blockspike.support.files import atomic_path, cached_folder, digest

_MOST_PICTURED = 24  # groups; further ones have their tables only
_ACCURACY = ("bits_per_value", "product_error_percent", "perplexity", "rise_percent")
_INTERVAL = ("rise_low_percent", "rise_high_percent")
_DETAILS = ("logic_um2", "product_error_percent", "rise_percent", *_INTERVAL)


def write_results(results: Record, out: Path) -> list[Path]:
    """Write results.json, results.csv and report.html: all of them or none."""
    text = json.dumps(results, indent=2, allow_nan=False) + "\n"
    template = files(__package__).joinpath("report.html.j2").read_text(encoding="utf-8")

    def render(folder: Path) -> None:
        (folder / "report.html").write_text(_html(results, template), encoding="utf-8")

    # Drawing takes seconds, which a sweep with nothing new should not spend again.
    drawn = cached_folder("reports", digest(text, template, generator_digest()), render)
    contents = {
        out / "results.json": text.encode(),
        out / "results.csv": to_csv(results["points"]).encode(),
        out / "report.html": (drawn / "report.html").read_bytes(),
    }
    with ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(atomic_path(path)).write_bytes(content)
    return list(contents)


def _html(results: Record, template: str) -> str:
    import jinja2

    def table(records: list[Record], keys: Any) -> Record:
        return {"columns": present(records, keys), "records": records}

    costs = [key for key in COLUMNS if key not in ("unit", "settings", *_DETAILS)]
    sections = [
        {
            "name": name,
            "table": table(points, costs),
            **(_pictures(results, name, points) if index < _MOST_PICTURED else {}),
        }
        for index, (name, points) in enumerate(groups(results).items())
    ]
    others = [point for point in results["points"] if not point["format"] and "error" not in point]
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    return environment.from_string(template).render(
        results,
        sections=sections,
        accuracy=table(results["formats"], ("format", *_ACCURACY, *_INTERVAL)),
        others=table(others, ("unit", "settings", *costs)),
        failures=failures(results),
        measured=sum("error" not in point for point in results["points"]),
    )


def _pictures(results: Record, name: str, points: list[Record]) -> dict[str, str]:
    from blockspike.explore.sweep import plots

    loss = loss_key(results)
    if not (scored := [point for point in points if loss in point]):
        return {}
    figures = {"trade_offs": plots.trade_offs(f"{name} on {results['library']}", scored, loss)}
    if "giga_per_s_mm2" in scored[0]:
        figures["throughput"] = plots.throughput(scored, loss)
    return {key: b64encode(plots.image(figure, "svg")).decode() for key, figure in figures.items()}
