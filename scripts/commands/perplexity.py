from pathlib import Path
from typing import Any

import click
from rich.console import Console

from blockspike.golden.rounding import ROUNDINGS
from blockspike.golden.scales import SCALE_RULES
from blockspike.models.perplexity import perplexity
from blockspike.models.report import error_table, score_record, summary_lines
from blockspike.models.settings import FUNCTIONS, Emulation
from blockspike.models.weights import CALIBRATION_WINDOWS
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
@click.option("--block-size", type=int, help="Values in a block, if not the format's own.")
@click.option("--weights-block-size", type=int, help="The same for the weights alone.")
@click.option("--scale-rule", metavar=f"[{'|'.join(SCALE_RULES)}]", help="How scales are chosen.")
@click.option("--activations-scale-rule", metavar="RULE", help="The same for activations alone.")
@click.option("--rotate", is_flag=True, help="Rotate blocks of both operands before rounding.")
@click.option("--head", is_flag=True, help="Also quantise the output head.")
@click.option("--attention", is_flag=True, help="Also quantise attention's two products.")
@click.option("--skip", multiple=True, metavar="PATTERN", help="Leave these layers in float.")
@click.option("--nonlinear", metavar="F", help="Run softmax, SiLU and GELU on the unit's model.")
@click.option("--only", metavar=f"[{'|'.join(FUNCTIONS)}]", help="Give the unit just this one.")
@click.option("--interpolate/--no-interpolate", default=True, help="Off: the paper's plain lookup.")
@click.option("--clamp/--no-clamp", default=True, help="Off: masks set their block's exponent.")
@click.option("--chip", is_flag=True, help="Score all that the accelerator computes, bit for bit.")
@click.option("--calibrate", type=_FILE, help="Round weights with error feedback on this text.")
@click.option(
    "--calibration-windows", type=_COUNT, default=CALIBRATION_WINDOWS, help="At most, of that text."
)
@click.option("--smooth/--no-smooth", default=True, help="Off: calibration shifts no inputs.")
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
    chip: bool,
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
            chip=chip,
            measure_errors=layer_errors,
            save_weights=save_weights,
            **shared,
        )
        baseline = perplexity(model, text, **shared) if compare else None
    record = score_record(emulation, result, baseline, calibrated=bool(calibrate), chip=chip)
    if as_json:
        print_json({"model": model, **record})
        return
    if layer_errors:
        Console(width=140, markup=False).print(error_table(result))
    for label, value in summary_lines(record):
        click.echo(f"{label:<12}{value}")
