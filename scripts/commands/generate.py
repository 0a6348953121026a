from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.store import load_tensors
from blockspike.models.generation import generate
from blockspike.runtime.cycles import DEFAULT_LATENCY
from blockspike.runtime.decoder.session import Usage
from blockspike.scripts.options import given, json_option, print_json, spec_options
from blockspike.support.progress import progress_bars

_FILE = click.Path(dir_okay=False, path_type=Path)
_COUNT = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.option("--prompt", multiple=True, required=True, help="Give several to run a batch.")
@click.option("--max-tokens", type=_COUNT, default=20, help="New tokens for each prompt.")
@click.option("--backend", type=click.Choice(["golden", "rtl"]), default="golden")
@click.option("--latency", type=_COUNT, default=DEFAULT_LATENCY, help="Of the memory, in cycles.")
@click.option("--clock-mhz", type=_COUNT, default=200, help="The clock that times assume.")
@click.option("--calibrate", type=_FILE, help="Round weights with error feedback on this text.")
@click.option("--weights", type=_FILE, help="Or take them from `perplexity --save-weights`.")
@click.option("--temperature", type=click.FloatRange(min=0), default=0, help="0 is greedy.")
@click.option("--seed", type=click.IntRange(min=0), default=0, help="For sampling.")
@json_option
def command(
    model: str, backend: str, clock_mhz: int, weights: Path | None, as_json: bool, **values: Any
) -> None:
    """Continue a prompt with MODEL, a folder or hub name, running on the accelerator."""
    values |= given(values, AcceleratorSpec.options())
    if backend == "rtl":
        from blockspike.sim_tests.harness.accelerator import RtlBackend

        values["backend"] = RtlBackend
    with ExitStack() as bars:
        report, started = bars.enter_context(progress_bars()), list[bool]()

        def stream(text: str) -> None:
            bars.close()  # bars would overwrite the text
            click.echo(text if started else values["prompt"][0] + text, nl=False)
            started.append(True)

        if not as_json:
            values["stream"] = stream
        values["progress"] = lambda *news: started or report(*news)
        result = generate(model, weights=load_tensors(weights) if weights else None, **values)
    phases = {name: getattr(result, name) for name in ("prefill", "decode")}
    figures = {name: _figures(usage, result.spec, clock_mhz) for name, usage in phases.items()}
    if as_json:
        keys = ("text", "tokens", "texts", "sequences")
        settings = {"backend": backend, "clock_mhz": clock_mhz, "latency": values["latency"]}
        record = {key: getattr(result, key) for key in keys} | figures | settings
        print_json(record | {"parameters": result.spec.parameters()})
        return
    click.echo()
    for prompt, text in zip(values["prompt"][1:], result.texts[1:], strict=True):
        click.echo(f"\n{prompt}{text}")
    source = "Counted by the Verilog" if backend == "rtl" else "Predicted by the cycle model"
    click.echo(f"\n{source}, with times at {clock_mhz} MHz:", err=True)
    for name, found in figures.items():
        if tokens := found["tokens"]:
            click.echo(
                f"{name:<8}{tokens:,} tokens in {found['cycles']:,} cycles; "
                f"{1e3 * found['seconds_per_token']:.3g} ms and "
                f"{found['bus_bytes'] / tokens / 1e6:.3g} MB a token; "
                f"array {found['utilisation']:.0%} used, bus {found['bus_use']:.0%}",
                err=True,
            )


def _figures(usage: Usage, spec: AcceleratorSpec, clock_mhz: int) -> dict[str, Any]:
    cycles = max(usage.cycles, 1)
    return asdict(usage) | {
        "utilisation": usage.macs / (cycles * spec.rows * spec.columns),
        "bus_use": usage.read_bytes / (cycles * spec.bus_bytes),
        "seconds_per_token": usage.cycles / max(usage.tokens, 1) / clock_mhz / 1e6,
    }


command.params += spec_options(AcceleratorSpec)
