"""The manual's reference page of units, generated from the catalogue."""

import inspect
from collections.abc import Iterator
from typing import Any

from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.ports import describe_ports
from blockspike.hdl.repeats import unelaborated
from blockspike.hdl.unit import Unit

_PREFACE = """\
# Units

Written by `blockspike list --reference`. Ports and latency are those of each unit's default
configuration; `UNIT.json` has them for yours. Every clocked unit also has `clk`, `rst`, and a
valid and a ready port for each stream. [using.md](using.md) explains the streams and the manifest.
"""


def reference_page() -> str:
    return "\n".join([_PREFACE, *(line for unit in UNITS.values() for line in _section(unit))])


def _section(unit: Unit[Any]) -> Iterator[str]:
    spec = unit.spec()
    component = unelaborated(unit.component(spec))
    names = f"`{type(component).__name__}({type(spec).__name__}(...))`"
    yield from (f"## {unit.name}\n", f"{inspect.getdoc(component)}\n")
    yield f"In Python: {names}, from `blockspike.hdl`. Latency: {spec.latency}.\n"
    if options := spec.options():
        yield from ("| Option | Values | Default | Meaning |", "|---|---|---|---|")
        for name, option in options.items():
            allowed = ", ".join(map(str, option.choices or ()))
            allowed = "{} to {}".format(*option.limits) if option.limits else allowed
            default = "" if getattr(spec, name) is None else getattr(spec, name)
            meaning = option.help.replace("|", "\\|")
            yield f"| `--{name.replace('_', '-')}` | {allowed} | {default} | {meaning} |"
        yield ""
    yield from ("| Port | Direction | Bits | Fields of an element |", "|---|---|---|---|")
    for name, port in describe_ports(component).items():
        if port.get("field") not in (None, "valid", "ready"):
            size = "{lanes} x {lane_bits}".format(**port) if "lanes" in port else port["width"]
            spans = [f"{field} {top}:{low}" for field, (top, low) in port["bits"].items()]
            fields = ", ".join(spans) if len(spans) > 1 else "signed" * port["signed"]
            yield f"| `{name}` | {port['direction']} | {size} | {fields} |"
    yield ""
