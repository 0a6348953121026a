"""The points of a sweep: formats by units by parameters."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os.path import isfile
from typing import Any

from blockspike.explore.sweep.recipes import Recipe, split_list
from blockspike.golden.spec import Option, Spec
from blockspike.hdl.catalogue import find_unit
from blockspike.hdl.unit import Unit
from blockspike.support.cache import Record
from blockspike.support.errors import InputError

MAX_POINTS = 10_000
_TRUTHS = dict.fromkeys(("yes", "y", "true", "t", "on", "1"), True)
_TRUTHS |= dict.fromkeys(("no", "n", "false", "f", "off", "0"), False)


@dataclass(frozen=True)
class Point:
    unit: str
    spec: Spec
    #: None for a unit that takes no swept format.
    recipe: Recipe | None = None
    #: The other swept parameters, as in `rows=32 style=fused`.
    settings: str = ""

    def __str__(self) -> str:
        return " ".join(filter(None, (self.unit, str(self.recipe or ""), self.settings)))

    def labels(self) -> Record:
        """The keys by which a record names its point."""
        return _labels(self.unit, self.recipe, self.settings)


def _labels(unit: str, recipe: Recipe | None, settings: str) -> Record:
    named = {"recipe": str(recipe), "rotate": recipe.rotate} if recipe else {}
    return {"unit": unit, "format": recipe.weights if recipe else "", **named, "settings": settings}


def plan_points(
    recipes: Sequence[Recipe], unit_names: Iterable[str], assignments: Iterable[str] = ()
) -> tuple[list[Point], list[Record]]:
    """Every combination, and apart from them those whose unit cannot take their format.

    An assignment is `NAME=V,V` for every unit that has the option, or `UNIT.NAME=V,V` for one.
    """
    units = {unit.name: unit for unit in map(find_unit, unit_names)}
    if not units:
        raise InputError("--units is empty; give names such as dot_core,encoder")
    points: dict[tuple[Spec, Recipe | None], Point] = {}
    skipped = []
    for name, axes in _axes(units, assignments).items():
        for values in itertools.product(*axes.values()):
            made, refused = _over_formats(
                units[name], recipes, dict(zip(axes, values, strict=True))
            )
            points |= {(point.spec, point.recipe): point for point in made}
            skipped += refused
            if len(points) > MAX_POINTS:
                raise InputError(f"a sweep has at most {MAX_POINTS} points; give fewer values")
    if not points:
        raise InputError(skipped[0]["reason"])
    return list(points.values()), skipped


def _over_formats(
    unit: Unit[Any], recipes: Sequence[Recipe], chosen: Mapping[str, Any]
) -> tuple[list[Point], list[Record]]:
    settings = " ".join(f"{name}={value}" for name, value in sorted(chosen.items()))
    points, refused = [], []
    for recipe in recipes if unit.linear else [None]:
        try:
            spec = unit.spec(**{**(recipe.options(unit.name) if recipe else {}), **chosen})
            points.append(Point(unit.name, spec, recipe, settings))
        except InputError as error:
            refused.append(_labels(unit.name, recipe, settings) | {"reason": str(error)})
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
    read = _TRUTHS.__getitem__ if option.kind is bool else option.kind
    try:
        return [read(item.lower()) for item in split_list(listed)]
    except (KeyError, ValueError):
        wanted = "yes or no" if option.kind is bool else "whole numbers"
        raise InputError(f"--set {name} takes {wanted}, not {listed!r}") from None
