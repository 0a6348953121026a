"""`blockspike ttfs energy`."""

from functools import partial
from pathlib import Path
from typing import Any

import click
from click import FloatRange

from blockspike.explore.ttfs import energy
from blockspike.explore.ttfs.energy import GROUPS, MODELS, MOVEMENTS, PARTS, Scenario
from blockspike.explore.ttfs.estimate import estimate
from blockspike.scripts import ttfs_options as common
from blockspike.scripts.options import given, json_option, print_json
from blockspike.support.files import check_outputs

_count = partial(common.option, low=1, high=1 << 20)


@click.command("energy")
@click.argument("source", required=False, type=click.Path(exists=True, path_type=Path))
@click.option("--hops", type=FloatRange(0, 1000), help="Mean hops between neurons. [default: 1]")
@_count("--sharing", default=16, help="Neurons that one analog read serves.")
@click.option(
    "--sparse-movement", is_flag=True, help="Let every network move events, as the paper does."
)
@click.option("--dense-movement", is_flag=True, help="Let only FP32 and quantised move arrays.")
@_count("--batch", help="Rows of text to cost.")
@_count("--length", help="Tokens in a row. Default: the measured mean.")
@_count("--channels", help="Override the model's width.")
@_count("--hidden", help="Override its feed-forward width.")
@_count("--heads", help="Override its attention heads.")
@_count("--weight-bits", high=8, help="Override its weight bits.")
@_count("--kv-bits", high=8, help="Override its key and value bits.")
@click.option("--spike-rate", type=FloatRange(0, 1 / 15), help="Override spikes / input / step.")
@click.option("--density", type=FloatRange(0, 1), help="Override the share of non-zero inputs.")
@click.option(
    "--mean-magnitude", type=FloatRange(0, 15), help="Override rate-coded spikes / input."
)
@click.option("--constants", type=common.EXISTING_FILE, help="A TOML file of changed constants.")
@click.option("--print-constants", is_flag=True, help="Print the built-in file of constants.")
@common.plot_option("Draw energy against hops.")
@json_option
def command(constants: Path | None, print_constants: bool, as_json: bool, **values: Any) -> None:
    """Estimate a student's energy against FP32, quantised and rate-coded networks.

    SOURCE is a student's folder, or the saved output of `ttfs eval --json`. Without it, BERT-base
    is costed with assumed rates. Each network moves data its cheaper way.
    """
    if print_constants:
        return click.echo(energy.default_constants_text(), nl=False)
    check_outputs(
        {"--plot": values["plot"]}, {"SOURCE": values["source"], "--constants": constants}
    )
    ways = [way for way in ("sparse", "dense") if values.pop(f"{way}_movement")] or ["cheapest"]
    if ways[1:]:
        raise click.UsageError("give --sparse-movement or --dense-movement, not both")
    network = given(values, ("hops", "sharing"))
    scenario = Scenario(energy.load_constants(constants), movement=ways[0], **network)
    (print_json if as_json else _print)(estimate(scenario=scenario, **given(values, list(values))))


def _print(record: dict[str, Any]) -> None:
    click.echo(
        f"Estimated uJ for {record['batch']} x {record['length']:.4g} tokens: {record['rates']} "
        f"rates, hops {record['hops']:g}, sharing {record['sharing']}\n"
        f"Movement: {MOVEMENTS[record['movement']]}. The last column is {MOVEMENTS['sparse']}.\n"
    )
    rows = []
    for model, groups in record["energy"].items():
        parts = [sum(group[part] for group in groups.values()) for part in PARTS]
        figures = [*parts, *(sum(groups[group].values()) for group in GROUPS), sum(parts)]
        rows.append([model, *(f"{f:,.1f}" for f in (*figures, record["paper_totals"][model]))])
    common.print_table(["network", *PARTS, *GROUPS, "total", "paper's"], rows)
    rows = [
        [name, *(f"{row[model]:,.1f}" for model in MODELS), min(row, key=row.get)]
        for name, row in {"as above": record["totals"], **record["variants"]}.items()
    ]
    common.print_table(["with", *MODELS, "lowest"], rows)
    rows = [[n, c["value"], c["node"] or "", c["source"]] for n, c in record["constants"].items()]
    common.print_table(["constant", "pJ", "node", "source"], rows)
    if len(record["nodes"]) > 1:
        click.echo(f"These constants mix process nodes: {' and '.join(record['nodes'])}.")
    click.echo("The equations reconstruct the paper's. Nothing here was measured on a chip.")
