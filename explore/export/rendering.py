"""The templates of an export's files."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from blockspike.hdl.verilog.wires import bit_range


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("blockspike.explore.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["bit_range"] = lambda width: bit_range(0, width)
    return templates


def render(name: str, **values: Any) -> str:
    return _templates().get_template(f"{name}.j2").render(values)
