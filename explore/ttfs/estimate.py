"""The record of `ttfs energy`: a student's measured rates, or assumed ones, through the model."""

import json
import math
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from blockspike.explore.ttfs import energy
from blockspike.explore.ttfs.energy import MOVEMENTS, Product, Rates, Scenario
from blockspike.explore.ttfs.plots import plot_energy
from blockspike.models.ttfs.settings import REPORT_FILE, REPORT_VERSION
from blockspike.support.errors import InputError

#: What is costed without a student: BERT-base at the paper's widths, with half its inputs firing.
BERT_BASE = {
    "channels": 768,
    "spare_lines": 0,
    "hidden": 3072,
    "heads": 12,
    "blocks": 12,
    "weight_bits": 1,
    "kv_bits": 1,
}
ASSUMED_LENGTH = 128
ASSUMED_RATES = Rates(spike_rate=0.5 / 15, density=0.5, mean_magnitude=2.0)


def estimate(
    source: Path | None = None,
    scenario: Scenario | None = None,
    *,
    batch: int = 1,
    length: float | None = None,
    plot: Path | None = None,
    **overrides: float,
) -> dict[str, Any]:
    """`source` is a student's folder or a saved record of `ttfs eval`.

    `overrides` replace fields of its architecture, or of every layer's `Rates`.
    """
    scenario = scenario or Scenario(energy.load_constants())
    if unknown := overrides.keys() - BERT_BASE.keys() - asdict(ASSUMED_RATES).keys():
        raise InputError(f"there is no {min(unknown)} to override")
    if any(map(math.isnan, (scenario.hops, *overrides.values()))):
        raise InputError("an option is NaN; give a number")
    products, tokens = _products(source, length, overrides)
    products = [replace(p, neurons=p.neurons * batch, written=p.written * batch) for p in products]

    def totals(**changes: Any) -> dict[str, float]:
        return energy.totals(products, replace(scenario, **changes))

    if plot:
        hops = [half / 2 for half in range(17)]
        ways = dict.fromkeys((scenario.movement, "cheapest", "sparse"))
        plot_energy(
            plot, {MOVEMENTS[w]: {h: totals(hops=h, movement=w) for h in hops} for w in ways}
        )
    measured = source and not overrides.keys() & asdict(ASSUMED_RATES)
    variants = energy.variants(scenario).items()
    return {
        "unit": "uJ",
        "rates": "measured" if measured else "assumed",
        "length": tokens,
        "batch": batch,
        **asdict(scenario),
        "dense_movement": scenario.movement == "dense",
        "nodes": sorted({c.node for c in scenario.constants.values() if c.node}),
        "energy": energy.breakdown(products, scenario),
        "totals": totals(),
        "paper_totals": totals(movement="sparse"),
        "variants": {name: energy.totals(products, variant) for name, variant in variants},
    }


def _products(
    source: Path | None, length: float | None, overrides: dict[str, Any]
) -> tuple[list[Product], float]:
    changes = {name: overrides[name] for name in asdict(ASSUMED_RATES) if name in overrides}
    if source is None:
        length = length or ASSUMED_LENGTH
        assumed: dict[str, Rates] = defaultdict(lambda: replace(ASSUMED_RATES, **changes))
        return list(energy.encoder_products(BERT_BASE | overrides, length, assumed)), length
    path = source / REPORT_FILE if source.is_dir() else source
    try:
        report = json.loads(path.read_bytes())
        if report["version"] != REPORT_VERSION:
            raise InputError(f"it has version {report['version']}, not {REPORT_VERSION}")
        length = length or float(report["mean_length"])
        rates = {name: Rates(**layer | changes) for name, layer in report["layers"].items()}
        shape = report["architecture"] | overrides
        return list(energy.encoder_products(shape, length, rates)), length
    except (ValueError, KeyError, TypeError, FileNotFoundError) as error:
        raise InputError(
            f"{source} holds no spike rates ({error}); give a student's folder, or the output of "
            "`blockspike ttfs eval --json`"
        ) from None
