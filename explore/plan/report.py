"""The files that a plan writes."""

import json
from pathlib import Path

from blockspike.explore.pages import cached_page, picture, render, table
from blockspike.explore.plan.advice import COLUMNS, export_command, rows, sentences
from blockspike.support.cache import Record
from blockspike.support.files import atomic_folder

FILES = ("plan.json", "plan.html")
_FURTHER = ("chain", "stages", "input_blocks", "output_words", "decode_use", "decode_mb")


def write_plan(plan: Record, out: str | Path) -> list[Path]:
    """Write plan.json and plan.html: both or neither."""
    text = json.dumps(plan, indent=2, allow_nan=False) + "\n"
    page = cached_page(text, lambda: _html(plan))
    with atomic_folder(Path(out)) as new:
        for name, content in zip(FILES, (text.encode(), page), strict=True):
            (new / name).write_bytes(content)
    return [Path(out, name) for name in FILES]


def _html(plan: Record) -> str:
    from blockspike.explore.plan import plots

    keys = (*COLUMNS[:4], *_FURTHER[:4], *COLUMNS[4:11], *_FURTHER[4:], *COLUMNS[11:])
    scores = ("recipe", "perplexity", "rise_percent", "rise_low_percent", "rise_high_percent")
    return render(
        "plan/report.html.j2",
        plan,
        sentences=sentences(plan),
        command=export_command(plan["best"]),
        fronts=picture(plots.fronts(plan)),
        roofline=picture(plots.roofline(plan)),
        by_part=picture(plots.by_part(plan["best"])),
        front_table=table(rows(plan["front"][::-1]), keys),
        format_table=table(rows(plan["by_format"]), keys),
        loss_table=table(plan["formats"], scores),
    )
