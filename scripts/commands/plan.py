from pathlib import Path
from typing import Any

import click

from blockspike.explore.plan.advice import COLUMNS, export_command, rows, sentences
from blockspike.explore.plan.job import DRAM_PJ_PER_BIT
from blockspike.explore.plan.report import FILES, write_plan
from blockspike.explore.plan.run import GOALS, plan
from blockspike.explore.sweep.columns import print_table
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.runtime.cycles import DEFAULT_LATENCY
from blockspike.scripts.flow_options import check_writable, flow_options, make_flow, window_options
from blockspike.scripts.options import given, json_option, print_json, spec_options
from blockspike.support.files import check_outputs

_FLOW = ("liberty", "dont_use", "sram", "script", "map_memories", "timeout")


@click.command()
@click.argument("model")
@click.option("--area", type=float, metavar="MM2", help="The budget, RAMs included.")
@click.option("--maximise", type=click.Choice(GOALS), help="[default: prefill]")
@click.option("--batch", default=1, show_default=True, help="Sequences at once.")
@click.option("--dram-gbps", type=float, metavar="GB_PER_S", help="[default: as the bus asks]")
@click.option("--dram-pj-per-bit", default=DRAM_PJ_PER_BIT, show_default=True)
@click.option("--latency", default=DEFAULT_LATENCY, show_default=True, help="Memory's, in cycles.")
@click.option("--formats", metavar="F,F,...", help="Those to choose among, as for `sweep`.")
@click.option("--text", type=Path, metavar="FILE", help="Score each format's chip on this text.")
@click.option("--max-loss", type=float, metavar="PERCENT", help="The most perplexity may rise.")
@click.option("--calibrate", type=Path, metavar="FILE", help="A text to calibrate the weights on.")
@window_options
@flow_options
@click.option("--scheduler", metavar="ADDRESS", help="Synthesise on this Dask cluster.")
@click.option("--out", type=Path, metavar="DIR", help="Also write plan.json and plan.html.")
@json_option
def command(out: Path | None, as_json: bool, **values: Any) -> None:
    """Find the accelerator to build for MODEL: a hub name, a folder or just a config.json.

    An accelerator option that is given is held, and the rest are searched. With neither --area nor
    --maximise, that one configuration is costed.
    """
    if out:
        check_writable(out)
        read = {f"--{name}": values[name] for name in ("text", "calibrate", "liberty", "sram")}
        config = {"MODEL": values["model"] if Path(values["model"]).is_file() else None}
        check_outputs({"--out": [out / name for name in FILES]}, read | config)
    flow = make_flow(**{name: values.pop(name) for name in _FLOW})
    found = plan(**given(values, AcceleratorSpec.options()), **values, flow=flow)
    paths = write_plan(found, out) if out else []
    if as_json:
        return print_json(found)
    click.echo("\n".join([*sentences(found), "", f"    {export_command(found['best'])}", ""]))
    print_table(rows(found["front"][::-1]), COLUMNS)
    click.echo(f"Wrote {', '.join(map(str, paths))}" if paths else "--out DIR writes a report.")


command.params += spec_options(AcceleratorSpec)
