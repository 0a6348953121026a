"""`blockspike ttfs energy`."""

import json
import math
from collections import defaultdict
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from blockspike.golden.ttfs import energy
from blockspike.golden.ttfs.energy import GROUPS, MODELS, PARTS, Product, Rates, Scenario
from blockspike.models.ttfs.settings import REPORT_FILE, REPORT_VERSION
from blockspike.scripts.options import json_option, print_json
from blockspike.scripts.ttfs import common
from blockspike.scripts.ttfs.plots import plot_energy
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
_COUNT = click.IntRange(1, 1 << 20)


@click.command("energy")
@click.argument("source", required=False, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--hops",
    type=click.FloatRange(0, 1000),
    default=1,
    show_default=True,
    help="Mean hops from a neuron to the next.",
)
@click.option(
    "--sharing",
    type=_COUNT,
    default=16,
    show_default=True,
    help="Neurons that one analog read serves.",
)
@click.option("--dense-movement", is_flag=True, help="Let FP32 and quantised move dense arrays.")
@click.option("--batch", type=_COUNT, default=1, help="Rows of text to cost.")
@click.option("--length", type=_COUNT, help="Tokens in a row. Default: the measured mean.")
@click.option("--channels", type=_COUNT, help="Override the model's width.")
@click.option("--hidden", type=_COUNT, help="Override its feed-forward width.")
@click.option("--heads", type=_COUNT, help="Override its attention heads.")
@click.option("--weight-bits", type=click.IntRange(1, 8), help="Override its weight bits.")
@click.option("--kv-bits", type=click.IntRange(1, 8), help="Override its key and value bits.")
@click.option(
    "--spike-rate",
    type=click.FloatRange(0, 1 / 15),
    help="Override every layer's TTFS spikes for each input and step.",
)
@click.option(
    "--density", type=click.FloatRange(0, 1), help="Override the share of non-zero inputs."
)
@click.option(
    "--mean-magnitude",
    type=click.FloatRange(0, 15),
    help="Override the rate code's spikes for each input.",
)
@click.option("--constants", type=common.EXISTING_FILE, help="A TOML file of changed constants.")
@click.option("--print-constants", is_flag=True, help="Print the built-in file of constants.")
@common.plot_option("Draw energy against hops.")
@json_option
def command(
    source: Path | None,
    hops: float,
    sharing: int,
    dense_movement: bool,
    batch: int,
    length: int | None,
    constants: Path | None,
    print_constants: bool,
    plot: Path | None,
    as_json: bool,
    **overrides: Any,
) -> None:
    """Estimate a student's energy against FP32, quantised and rate-coded networks.

    SOURCE is a student's folder, or the saved output of `ttfs eval --json`. Without it, BERT-base
    is costed with assumed rates.
    """
    if print_constants:
        click.echo(energy.default_constants_text(), nl=False)
        return
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if any(map(math.isnan, (hops, *overrides.values()))):
        raise InputError("an option is NaN; give a number")
    scenario = Scenario(energy.load_constants(constants), hops, sharing, dense_movement)
    products, tokens = _products(source, length, overrides)
    products = [replace(p, neurons=p.neurons * batch, written=p.written * batch) for p in products]
    variants = energy.variants(scenario)
    record = {
        "unit": "uJ",
        "rates": "measured"
        if source and not overrides.keys() & asdict(ASSUMED_RATES)
        else "assumed",
        "length": tokens,
        "batch": batch,
        **asdict(scenario),
        "nodes": sorted({c.node for c in scenario.constants.values() if c.node}),
        "energy": energy.breakdown(products, scenario),
        "totals": energy.totals(products, scenario),
        "variants": {name: energy.totals(products, variant) for name, variant in variants.items()},
    }
    if plot:
        titles = {False: "all move sparse events", True: "FP32 and quantised move dense arrays"}
        curves = {
            title: {
                half / 2: energy.totals(
                    products, replace(scenario, hops=half / 2, dense_movement=dense)
                )
                for half in range(17)
            }
            for dense, title in titles.items()
        }
        plot_energy(plot, curves)
    (print_json if as_json else _print)(record)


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


def _print(record: dict[str, Any]) -> None:
    click.echo(
        f"Estimated uJ for {record['batch']} x {record['length']:.4g} tokens: {record['rates']} "
        f"rates, hops {record['hops']:g}, sharing {record['sharing']}\n"
    )
    rows = []
    for model, groups in record["energy"].items():
        parts = [sum(group[part] for group in groups.values()) for part in PARTS]
        figures = [*parts, *(sum(groups[group].values()) for group in GROUPS), sum(parts)]
        rows.append([model, *(f"{figure:,.1f}" for figure in figures)])
    common.print_table(["network", *PARTS, *GROUPS, "total"], rows)
    scenarios = {"as above": record["totals"], **record["variants"]}
    common.print_table(
        ["with", *MODELS, "lowest"],
        (
            [name, *(f"{row[model]:,.1f}" for model in MODELS), min(row, key=row.get)]
            for name, row in scenarios.items()
        ),
    )
    common.print_table(
        ["constant", "pJ", "node", "source"],
        (
            [name, c["value"], c["node"] or "", c["source"]]
            for name, c in record["constants"].items()
        ),
    )
    if len(record["nodes"]) > 1:
        click.echo(f"These constants mix process nodes: {' and '.join(record['nodes'])}.")
    click.echo(
        "The equations are a reconstruction of the paper's. Nothing here was measured on a chip."
    )
