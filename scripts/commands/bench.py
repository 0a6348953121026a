from dataclasses import asdict
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from blockspike.scripts.bench.manual import subjects, write_picture, write_table
from blockspike.scripts.bench.record import BenchInputs, Picture, Table, figure
from blockspike.scripts.options import json_option, print_json
from blockspike.support.errors import InputError
from blockspike.support.files import check_outputs, write_json

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.option("--only", metavar="S,S,...", help=f"Some of: {', '.join(subjects())}.")
@click.option("--liberty", type=Path, help="IHP's library, or `sg13g2`; peers were measured on it.")
@click.option("--text", type=_FILE, help="WikiText-2's raw test split, for the model figures.")
@click.option("--calibration-text", type=_FILE, help="Its validation split.")
@click.option(
    "--glue",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder with GLUE's SST-2, MRPC, RTE and STS-B, for the spiking transformer's figures.",
)
@click.option("--model", default=BenchInputs.model, show_default=True)
@click.option("--tiny", is_flag=True, help="Only check that each subject runs, at small sizes.")
@click.option("--write-docs", is_flag=True, help="Put the tables in docs/, measured on sg13g2.")
@click.option("--out", type=Path, metavar="FILE", help="Also save the figures as JSON.")
@json_option
def command(
    only: str | None, write_docs: bool, out: Path | None, as_json: bool, **given: Any
) -> None:
    """Measure the figures in the docs again, and print each beside its peer's."""
    chosen = (only or "").lower().replace(",", " ").split() or subjects()
    if unknown := set(chosen) - set(subjects()):
        raise InputError(f"unknown benchmark {min(unknown)!r}; use {', '.join(subjects())}")
    read = {f"--{name.replace('_', '-')}": given[name] for name in given if name != "tiny"}
    check_outputs({"--out": out}, read)
    if write_docs and (given["tiny"] or given["model"] != BenchInputs.model):
        raise InputError("the docs hold the full-size figures; leave out --tiny and --model")
    if write_docs:
        given["liberty"] = given["liberty"] or Path("sg13g2")
    elif not given["liberty"]:
        click.echo("Areas are on the built-in library; the peers' are on sg13g2.", err=True)
    found: dict[str, list[Any]] = {"rows": [], "tables": []}
    for subject in chosen:
        for item in import_module(f"blockspike.scripts.bench.{subject}").rows(BenchInputs(**given)):
            if isinstance(item, Picture):
                if write_docs:
                    write_picture(item, Path("docs"))
                continue
            if isinstance(item, Table):
                text = f"\n{item.markdown()}\n"
            else:
                peer = f"  ({item.peer}: {figure(item.peer_value)})" if item.peer_value else ""
                text = f"{item.figure:<72}{figure(item.value):>12} {item.unit}{peer}"
            click.echo(text, err=as_json)
            kind = "tables" if isinstance(item, Table) else "rows"
            found[kind].append({"subject": subject, **asdict(item)})
            if write_docs and isinstance(item, Table):
                write_table(item, Path("docs"))
            if out:
                write_json(out, {"bench_version": 1, **found})
    if as_json:
        print_json(found)
