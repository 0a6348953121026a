"""Every unit, by name."""

from typing import Any

from blockspike.hdl.accelerator import units as accelerator
from blockspike.hdl.baselines import units as baselines
from blockspike.hdl.linear import units as linear
from blockspike.hdl.nonlinear import units as nonlinear
from blockspike.hdl.ttfs import units as ttfs
from blockspike.hdl.unit import Unit
from blockspike.hdl.vector import units as vector
from blockspike.support.errors import InputError

UNITS: dict[str, Unit[Any]] = {
    unit.name: unit
    for unit in (
        *linear.UNITS,
        *baselines.UNITS,
        *nonlinear.UNITS,
        *vector.UNITS,
        *accelerator.UNITS,
        *ttfs.UNITS,
    )
}


def find_unit(name: str) -> Unit[Any]:
    try:
        return UNITS[name.lower().replace("-", "_")]
    except KeyError:
        raise InputError(f"unknown unit {name!r}; use one of {', '.join(UNITS)}") from None
