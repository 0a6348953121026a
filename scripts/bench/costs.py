"""The cost models against OpenSTA, and the built-in library against a real one."""

from collections.abc import Iterator
from typing import Any

from blockspike.explore.costs import Flow, cost_unit
from blockspike.golden.workload import synthetic_operands
from blockspike.scripts.bench.record import BenchInputs, Row, Table
from blockspike.synth.library import load_library
from blockspike.synth.opensta import has_opensta

DESIGNS: dict[str, dict[str, Any]] = {
    "mac": {},
    "int8_mac": {},
    "fp16_mac": {},
    "encoder": {},
    "dot": {},
    "array": {"columns": 2},
    "nonlinear": {"lanes": 4},
    "vector": {},
    "ttfs_neuron": {},
    "ttfs_layer": {},
}
_COMPARED = {"Area": "area_um2", "Period": "period_ns", "Energy": "energy_pj"}


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    library, count = load_library(inputs.liberty), 1 if inputs.tiny else None
    timed = []
    for name in list(DESIGNS)[:count]:
        cost = cost_unit(name, Flow(library, verify=False, sta=has_opensta()), **DESIGNS[name])
        period, checked = cost["period_ns"], cost.get("sta_period_ns")
        added = _percent(cost["area_um2"], cost["abc_area_um2"])
        error = checked and _percent(period, checked)
        timed.append([_label(name), cost["delay_ns"], period, checked, error, added])
    header = ["ABC's delay ns", "Period ns", "OpenSTA ns", "Difference", "Area that repair adds"]
    yield Table("costs-timing", ["Unit", *header], timed)

    operands = synthetic_operands()
    flows = [Flow(cells, verify=False, operands=operands) for cells in (load_library(), library)]
    errors = []
    for name in list(DESIGNS)[:count]:
        ours, real = (cost_unit(name, flow, **DESIGNS[name]) for flow in flows)
        errors.append([_label(name), *(_percent(ours[k], real[k]) for k in _COMPARED.values())])
    yield Table("costs-built-in", ["Unit", *_COMPARED], errors)


def _label(name: str) -> str:
    return " ".join([f"`{name}`", *(f"with {n} {what}" for what, n in DESIGNS[name].items())])


def _percent(value: float, reference: float) -> str:
    return f"{value / reference - 1:+.1%}"
