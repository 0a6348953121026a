import click

from blockspike.golden.formats import NAMED_FORMATS
from blockspike.hdl.catalogue import UNITS
from blockspike.scripts.options import json_option, print_json
from blockspike.scripts.reference import reference_page

_FORMATS = {
    "bbfpM_O": "BBFP(M,O): 2 <= M <= 12, 0 <= O < M",
    "bfpM": "Block floating point: 2 <= M <= 12",
    "eXmY": "A float of 3 to 8 bits whose codes are all finite",
    "F_sN": "Any of those with N mantissa bits in its scale: 1 <= N <= 10",
    "intN": "Group-scaled integers, the same as bfp(N-1)_s10: 3 <= N <= 13",
    **{
        name: "NVIDIA's FP4, with two levels of scale"
        if fmt.scale.two_level
        else "OCP Microscaling"
        for name, fmt in NAMED_FORMATS.items()
    },
}


@click.command()
@click.option("--reference", is_flag=True, help="Print every option and port, as Markdown.")
@json_option
def command(reference: bool, as_json: bool) -> None:
    """List the units and number formats."""
    if as_json:
        units = {
            name: {"summary": unit.summary, "parameters": unit.spec().parameters()}
            for name, unit in UNITS.items()
        }
        print_json({"units": units, "formats": _FORMATS})
        return
    if reference:
        click.echo(reference_page(), nl=False)
        return
    page = click.HelpFormatter(max_width=100)
    with page.section("Units"):
        page.write_dl([(name, unit.summary) for name, unit in UNITS.items()])
    with page.section("Formats"):
        page.write_dl(list(_FORMATS.items()))
    click.echo(page.getvalue(), nl=False)
