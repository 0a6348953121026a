import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table

from blockspike.golden.rounding import ROUNDINGS
from blockspike.models.perplexity import CALIBRATION_WINDOWS, perplexity
from blockspike.models.results import Perplexity
from blockspike.models.settings import FLOAT, FUNCTIONS, Emulation
from blockspike.scripts.options import json_option, print_json
from blockspike.support.progress import progress_bars

_FILE = click.Path(dir_okay=False, path_type=Path)
_COUNT = click.IntRange(min=1)


@click.command(context_settings={"show_default": True})
@click.argument("model")
@click.option("--text", type=_FILE, required=True, help="UTF-8 text to score.")
@click.option("--context", type=click.IntRange(min=2), default=512, help="Tokens in a window.")
@click.option("--windows", type=_COUNT, help="Score at most this many windows, not the whole text.")
@click.option("--format", metavar="F", help="Format of weights and activations; else float.")
@click.option("--weights-format", metavar="F", help="Format of the weights, or float.")
@click.option("--activations-format", metavar="F", help="Format of the activations, or float.")
@click.option("--rounding", metavar=f"[{'|'.join(ROUNDINGS)}]", default=ROUNDINGS[0])
@click.option("--exponent-offset", default=0, help="Add this to every shared exponent.")
@click.option("--exponent-bits", type=int, metavar="[5|8]", help="Width of the shared exponent.")
@click.option("--block-size", type=int, help="Values in a block, if not 32.")
@click.option("--attention", is_flag=True, help="Also quantise attention's two products.")
@click.option("--skip", multiple=True, metavar="PATTERN", help="Leave these layers in float.")
@click.option("--nonlinear", metavar="F", help="Run softmax, SiLU and GELU on the unit's model.")
@click.option("--only", metavar=f"[{'|'.join(FUNCTIONS)}]", help="Give the unit just this one.")
@click.option("--interpolate/--no-interpolate", default=True, help="Off: the paper's plain lookup.")
@click.option("--clamp/--no-clamp", default=True, help="Off: masks set their block's exponent.")
@click.option("--calibrate", type=_FILE, help="Round weights with error feedback on this text.")
@click.option(
    "--calibration-windows", type=_COUNT, default=CALIBRATION_WINDOWS, help="At most, of that text."
)
@click.option("--save-weights", type=_FILE, help="Write the quantised weights as safetensors.")
@click.option("--layer-errors", is_flag=True, help="Report the error in each layer.")
@click.option("--compare", is_flag=True, help="Also run the float model and report the change.")
@json_option
def command(
    model: str,
    text: Path,
    context: int,
    windows: int | None,
    calibrate: Path | None,
    calibration_windows: int,
    save_weights: Path | None,
    layer_errors: bool,
    compare: bool,
    as_json: bool,
    **settings: Any,
) -> None:
    """Measure what a format does to MODEL, a causal language model's folder or hub name."""
    emulation = Emulation(**settings)
    with progress_bars() as progress:
        shared: dict[str, Any] = {"windows": windows, "context": context, "progress": progress}
        result = perplexity(
            model,
            text,
            emulation,
            calibrate=calibrate,
            calibration_windows=calibration_windows,
            measure_errors=layer_errors,
            save_weights=save_weights,
            **shared,
        )
        baseline = perplexity(model, text, **shared) if compare else None
    record = {
        "model": model,
        "perplexity": result.perplexity,
        "interval": result.interval,
        "tokens": result.tokens,
        "windows": result.windows,
        "context": context,
        "weights_format": str(emulation.weights or FLOAT),
        "activations_format": str(emulation.activations or FLOAT),
        "rounding": emulation.rounding,
        "exponent_offset": emulation.exponent_offset,
        "attention": emulation.attention,
        "calibrated": calibrate is not None,
        "nonlinear": emulation.unit.format if emulation.unit else None,
        "nonlinear_functions": result.functions,
        "layers": result.layers,
        "window_losses": result.losses,
    }
    if baseline:
        record["float_perplexity"] = baseline.perplexity
        record["ratio_interval"] = result.ratio_interval(baseline)
    if layer_errors:
        record["layer_errors"] = result.errors
    if as_json:
        print_json(record)
        return
    if layer_errors:
        Console(width=140, markup=False).print(_error_table(result))
    for label, value in _summary(record, result, baseline):
        click.echo(f"{label:<12}{value}")


def _summary(
    record: dict[str, Any], result: Perplexity, baseline: Perplexity | None
) -> Iterator[tuple[str, str]]:
    if result.layers:
        yield "weights", record["weights_format"] + ", calibrated" * record["calibrated"]
        yield "activations", record["activations_format"] + ", attention too" * record["attention"]
        yield "rounding", f"{record['rounding']}, exponent offset {record['exponent_offset']}"
    yield "quantised", f"{len(result.layers)} linear layers"
    for pattern in dict.fromkeys(re.sub(r"\.\d+(?=\.)", ".*", name) for name in result.layers):
        yield "", pattern
    if result.functions:
        yield "nonlinear", f"{' and '.join(result.functions)} in {record['nonlinear']}"
    yield "tokens", f"{result.tokens:,} predicted, from {result.windows} x {result.context}"
    if baseline:
        change = f"{result.perplexity / baseline.perplexity - 1:+.2%}"
        if ratios := record["ratio_interval"]:
            change += f" (95% interval {ratios[0] - 1:+.2%} to {ratios[1] - 1:+.2%})"
        yield "float", f"{baseline.perplexity:.3f}"
        yield "change", change
    spread = "one window gives no interval"
    if result.interval:
        spread = "95% interval {:.3f} to {:.3f}".format(*result.interval)
    yield "perplexity", f"{result.perplexity:.3f} ({spread})"


def _error_table(result: Perplexity) -> Table:
    columns = {
        "sqnr_db": ("SQNR dB", ".1f"),
        "predicted_sqnr_db": ("predicted dB", ".1f"),
        "error_variance": ("variance", ".2e"),
        "predicted_variance": ("predicted", ".2e"),
        "flagged": ("flagged", ".1%"),
        "saturated": ("saturated", ".2%"),
    }
    table = Table("layer", "operand", box=None)
    for heading, _ in columns.values():
        table.add_column(heading, justify="right")
    for name, operands in result.errors.items():
        for operand, figures in operands.items():
            cells = (
                "-" if figures[key] is None else format(figures[key], style)
                for key, (_, style) in columns.items()
            )
            table.add_row(name, operand, *cells)
    return table
