from pathlib import Path

import click

from blockspike.hdl.emit import emit
from blockspike.scripts.options import Chosen, json_option, print_json, unit_group


@unit_group
@click.option("--out", type=Path, required=True, metavar="DIR", help="Where the files go.")
@json_option
def command(chosen: Chosen, out: Path, as_json: bool) -> None:
    """Write UNIT.v and its manifest UNIT.json."""
    designs = {unit.name: emit(unit, spec) for unit, spec in chosen}
    records = {}
    for name, design in designs.items():
        paths = design.write(out)
        records[name] = design.manifest | {"files": list(map(str, paths))}
        if not as_json:
            click.echo(f"{paths[0]}: module {design.top}, latency {design.manifest['latency']}")
    if as_json:
        print_json(records if len(records) > 1 else records[chosen[0][0].name])
