"""Self-contained HTML reports."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from blockspike.explore.sweep.columns import present
from blockspike.support.cache import Record, cached_folder, code_digest, digest


def cached_page(content: str, draw: Callable[[], str]) -> bytes:
    """The page that `draw` makes of `content`. Drawing takes seconds, so a repeat skips it."""
    folder = cached_folder(
        "reports",
        digest(code_digest("explore"), content),
        lambda new: (new / "page.html").write_bytes(draw().encode()),
    )
    return (folder / "page.html").read_bytes()


def render(template: str, record: Record, **values: Any) -> str:
    """Fill a template under explore/. All text is escaped."""
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("blockspike.explore", ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(record, **values)


def table(records: Sequence[Record], keys: Iterable[str]) -> Record:
    """What the templates' `sortable` takes."""
    return {"columns": present(records, keys), "records": records}


def picture(figure: Any) -> str:
    from blockspike.explore.charts import image

    return f"data:image/svg+xml;base64,{b64encode(image(figure, 'svg')).decode()}"
