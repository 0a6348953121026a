"""The points of a sweep: formats by units by parameters."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os.path import isfile
from typing import Any

from blockspike.golden.formats import Format
from blockspike.golden.spec import Option, Spec
from blockspike.hdl.catalogue import find_unit
from blockspike.hdl.unit import Unit
from blockspike.support.errors import InputError

STANDARD_FORMATS = (
    *("bbfp8_4", "bbfp6_3", "bbfp6_4", "bbfp6_5", "bbfp4_2", "bbfp4_3", "bbfp3_1", "bbfp3_2"),
    *("bfp8", "bfp6", "bfp5", "bfp4", "mxint8", "mxfp6_e2m3", "mxfp6_e3m2", "mxfp4"),
)
STANDARD_UNITS = ("dot_core", "encoder", "mac", "int8_mac", "fp16_mac")
MAX_POINTS = 10_000
_TRUTHS = dict.fromkeys(("yes", "y", "true", "t", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("no", "n", "false", "f", "off", "0"), False)


@dataclass(frozen=True)
class Point:
    unit: str
    spec: Spec
    #: The swept format; empty for a unit that has none.
    format: str = ""
    #: The other swept parameters, as in `rows=32 style=fused`.
    settings: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.unit, self.format, self.settings)))


def split_list(text: str) -> list[str]:
    """Items between commas, semicolons or spaces. `BBFP(4, 2)` is one item."""
    return re.findall(r"(?:\s*\([^)]*\)|[^,;\s])+", text)


def parse_formats(names: Iterable[str]) -> list[Format]:
    if not (formats := list(dict.fromkeys(map(Format.parse, names)))):
        raise InputError("--formats is empty; give names such as bbfp4_2,bfp6")
    return formats


def plan_points(
    formats: Sequence[Format], unit_names: Iterable[str], assignments: Iterable[str] = ()
) -> tuple[list[Point], list[dict[str, str]]]:
    """Every combination, and apart from them those whose unit cannot take their format.

    An assignment is `NAME=V,V` for every unit that has the option, or `UNIT.NAME=V,V` for one.
    """
    units = {unit.name: unit for unit in map(find_unit, unit_names)}
    if not units:
        raise InputError("--units is empty; give names such as dot_core,encoder")
    points: dict[tuple[str, Spec], Point] = {}
    skipped = []
    for name, axes in _axes(units, assignments).items():
        for values in itertools.product(*axes.values()):
            made, refused = _over_formats(
                units[name], formats, dict(zip(axes, values, strict=True))
            )
            points |= {(name, point.spec): point for point in made}
            skipped += refused
            if len(points) > MAX_POINTS:
                raise InputError(f"a sweep has at most {MAX_POINTS} points; give fewer values")
    if not points:
        raise InputError(skipped[0]["reason"])
    return list(points.values()), skipped


def _over_formats(
    unit: Unit[Any], formats: Sequence[Format], chosen: Mapping[str, Any]
) -> tuple[list[Point], list[dict[str, str]]]:
    settings = " ".join(f"{name}={value}" for name, value in sorted(chosen.items()))
    points, refused = [], []
    for fmt in [fmt.name for fmt in formats] if unit.linear else [""]:
        try:
            spec = unit.spec(**chosen, **({"format": fmt} if fmt else {}))
            points.append(Point(unit.name, spec, fmt, settings))
        except InputError as error:
            refused.append(
                {"unit": unit.name, "format": fmt, "settings": settings, "reason": str(error)}
            )
    if not points and chosen:
        raise InputError(f"{unit.name} with {settings}: {refused[0]['reason']}")
    return points, refused


def _axes(
    units: Mapping[str, Unit[Any]], assignments: Iterable[str]
) -> dict[str, dict[str, list[Any]]]:
    axes: dict[str, dict[str, list[Any]]] = {name: {} for name in units}
    for assignment in assignments:
        target, _, listed = assignment.partition("=")
        owner, _, name = target.strip().lower().lstrip("-").replace("-", "_").rpartition(".")
        if not split_list(listed):
            raise InputError(f"--set takes NAME=VALUE,VALUE, as in stages=1,2, not {assignment!r}")
        takers = [
            unit
            for unit in units.values()
            if owner in ("", unit.name) and name in unit.spec.options()
            if not (unit.linear and name == "format")
        ]
        if not takers:
            raise InputError(
                f"--set {target}: no unit of the sweep ({', '.join(units)}) has that option; "
                "see `blockspike area UNIT --help`, and give linear units' formats to --formats"
            )
        for unit in takers:
            axes[unit.name][name] = _values(name, unit.spec.options()[name], listed.strip())
    return axes


def _values(name: str, option: Option, listed: str) -> list[Any]:
    if option.kind is str and not option.choices and not name.endswith("format"):
        # A file's name or a time may hold a space.
        items = [listed] if isfile(listed) else re.split("[,;]", listed)  # noqa: PTH113
        return [item.strip() for item in items if item.strip()]
    read = {bool: _TRUTHS.__getitem__}.get(option.kind, option.kind)
    try:
        return [read(item.lower()) for item in split_list(listed)]
    except (KeyError, ValueError):
        wanted = "yes or no" if option.kind is bool else "whole numbers"
        raise InputError(f"--set {name} takes {wanted}, not {listed!r}") from None
