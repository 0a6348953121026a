"""Finds the benchmark's subjects, and puts their tables and pictures in the manual."""

import re
from pathlib import Path

from blockspike.scripts.bench.record import Picture, Table
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_path, write_text


def subjects() -> list[str]:
    """The modules here that define `rows`, found without importing any."""
    modules = sorted(Path(__file__).parent.glob("*.py"))
    return [path.stem for path in modules if "\ndef rows(" in path.read_text(encoding="utf-8")]


def write_picture(picture: Picture, docs: Path) -> None:
    from blockspike.explore.charts import image

    with atomic_path(docs / "img" / f"{picture.name}.png") as scratch:
        scratch.write_bytes(image(picture.figure, "png"))


def write_table(table: Table, docs: Path) -> None:
    """Replace the table wherever a page of `docs`, or the README beside it, has its markers."""
    start, end = f"<!-- table: {table.name} -->", "<!-- end -->"
    pages = [*docs.glob("*.md"), *docs.parent.glob("README.md")]
    texts = {page: text for page in pages if start in (text := page.read_text(encoding="utf-8"))}
    if not texts:
        raise InputError(f"no page in {docs} has the lines {start} and {end}; add them")
    for page, text in texts.items():
        marked = f"{start}\n{table.markdown()}\n{end}"
        pattern = rf"{re.escape(start)}\n(?:\|.*\n|\n)*{end}"
        parts = re.split(pattern, text)
        if len(parts) == 1:
            raise InputError(f"in {page}, only a table may stand between {start} and {end}")
        write_text(page, marked.join(parts))
