"""Command-line options made from unit specs, and options that commands share."""

import json
from collections.abc import Callable, Collection
from typing import Any

import click

from blockspike.golden.formats import Format
from blockspike.golden.spec import Spec
from blockspike.hdl.catalogue import UNITS, find_unit
from blockspike.hdl.unit import Unit

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

Chosen = list[tuple[Unit[Any], Spec]]


def print_json(record: Any) -> None:
    click.echo(json.dumps(record, indent=2, allow_nan=False))


def spec_options(spec: type[Spec], only: Collection[str] | None = None) -> list[click.Option]:
    """One option for each of a spec's fields. An option that is not given has the value None."""
    options = []
    for name, declared in spec.options().items():
        if only is not None and name not in only:
            continue
        flag, default = "--" + name.replace("_", "-"), spec.__dataclass_fields__[name].default
        text = declared.help if default is None else f"{declared.help} [default: {default}]"
        if declared.kind is bool:
            options.append(click.Option([f"{flag}/--no{flag[1:]}"], default=None, help=text))
        else:
            choices = f"[{'|'.join(map(str, declared.choices))}]" if declared.choices else None
            kind = declared.kind
            options.append(click.Option([flag], type=kind, metavar=choices, help=text))
    return options


def given(values: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """Take these options out of `values`, and return those that the user gave."""
    taken = {name: values.pop(name) for name in names if name in values}
    return {name: value for name, value in taken.items() if value is not None}


def unit_group(action: Callable[..., None]) -> click.Group:
    """Turn `action(chosen, **its own options)` into a command that takes UNIT and its options.

    Decorate `action` with its own click options first. `chosen` lists units with their specs:
    one, or every unit for `all`, where `--format` applies to the linear ones.
    """
    own = click.command()(action)

    def one_unit(unit: Unit[Any]) -> click.Command:
        def run(**values: Any) -> None:
            action([(unit, unit.spec(**given(values, unit.spec.options())))], **values)

        params = [*spec_options(unit.spec), *own.params]
        return click.Command(unit.name, callback=run, params=params, help=unit.summary)

    @click.command("all")
    @click.option("--format", "linear_format", default="bbfp4_2", help="For the linear units.")
    @click.option("--units", metavar="U,U,...", help="Only these.")
    def all_units(linear_format: str, units: str | None, **values: Any) -> None:
        """Every unit with its defaults; --format sets the linear ones."""
        named = {"format": Format.parse(linear_format).name}
        wanted = [find_unit(name) for name in (units or "").replace(",", " ").split()]
        chosen = [(u, u.spec(**named if u.linear else {})) for u in wanted or UNITS.values()]
        action(chosen, **values)

    all_units.params += own.params

    class UnitGroup(click.Group):
        def list_commands(self, ctx: click.Context) -> list[str]:
            return [*UNITS, "all"]

        def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
            return all_units if cmd_name == "all" else one_unit(find_unit(cmd_name))

        def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
            with formatter.section("Units (each has its own --help)"):
                rows = [(n, str(self.get_command(ctx, n).help)) for n in self.list_commands(ctx)]
                formatter.write_dl(rows)

    return UnitGroup(help=own.help, subcommand_metavar="UNIT [OPTIONS]")
