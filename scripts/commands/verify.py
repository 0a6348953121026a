from dataclasses import asdict
from pathlib import Path

import click

from blockspike.scripts.options import Chosen, json_option, print_json, unit_group
from blockspike.sim_tests.harness.launch import wave_suffix
from blockspike.sim_tests.harness.simulators import SIMULATORS
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.errors import VerificationError


@unit_group
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@click.option("--simulator", "--sim", type=click.Choice(SIMULATORS), default="icarus")
@click.option("--waves", type=Path, metavar="DIR", help="Write each unit's waveform here.")
@click.option("--timeout", type=click.FloatRange(0, 1e6, min_open=True), default=1800, help="In s.")
@json_option
def command(
    chosen: Chosen, seed: int, simulator: str, waves: Path | None, timeout: float, as_json: bool
) -> None:
    """Run the cocotb testbench on a unit's Verilog, against its golden model."""
    records, failures = {}, []
    for unit, spec in chosen:
        trace = waves / f"{unit.name}{wave_suffix(simulator)}" if waves else None
        try:
            verdict = verify(
                unit, spec, seed=seed, simulator=simulator, waves=trace, timeout=timeout
            )
        except VerificationError as error:
            failures.append(str(error))
            records[unit.name] = {"passed": False, "seed": seed, "problem": str(error)}
        else:
            records[unit.name] = {"passed": True, **asdict(verdict)}
            click.echo(
                f"PASS {verdict.top}: {verdict.input_beats} beats in, {verdict.output_beats} out, "
                f"{len(verdict.corners)} corner cases, latency {verdict.latency}",
                err=as_json,
            )
        if trace:
            click.echo(f"Waveform: {trace}", err=as_json)
    if as_json:
        print_json(records if len(records) > 1 else records[chosen[0][0].name])
    if failures:
        raise VerificationError("\n\n".join(failures))
