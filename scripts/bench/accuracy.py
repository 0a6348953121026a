"""Accuracy on language models: quick figures for `make bench`, and the long tables.

python -m blockspike.scripts.bench.accuracy --help
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import click

from blockspike.golden.formats import MX_FORMATS, Format
from blockspike.models.loading import load_model, load_tokenizer
from blockspike.models.perplexity import perplexity
from blockspike.models.results import Perplexity
from blockspike.models.settings import FLOAT, Emulation
from blockspike.models.text import token_windows
from blockspike.scripts.bench.record import BenchInputs, Row
from blockspike.support.progress import progress_bars

#: Each model's name on the hub, and its activation.
MODELS = {
    "SmolLM2-135M": ("HuggingFaceTB/SmolLM2-135M", "silu"),
    "GPT-2": ("openai-community/gpt2", "gelu"),
}
CONTEXT, QUICK_WINDOWS, WINDOWS = 512, 8, 64
_OURS = ("bbfp3_1", "bbfp4_2", "bbfp4_3", "bbfp6_3", "bbfp6_4", "bfp4", "bfp5", "bfp6", "bfp7")
FORMATS = sorted([*_OURS, *MX_FORMATS], key=lambda name: -Format.parse(name).bits_per_value)


@dataclass(frozen=True)
class Run:
    emulation: Emulation
    calibrated: bool = False
    activation_only: bool = False


def tables() -> dict[str, dict[str, Run]]:
    formats = {FLOAT: Run(Emulation())}
    for name in FORMATS:
        formats[f"{name}, {Format.parse(name).bits_per_value:.2f}"] = Run(Emulation(name))
    rounding = {
        "Default (max-2)": Run(Emulation("bbfp4_2")),
        "Offset +1 (max-1)": Run(Emulation("bbfp4_2", exponent_offset=1)),
        "Offset -1 (max-3)": Run(Emulation("bbfp4_2", exponent_offset=-1)),
        "Truncated": Run(Emulation("bbfp4_2", rounding="truncate")),
        "Calibrated": Run(Emulation("bbfp4_2"), calibrated=True),
    }
    nonlinear: dict[str, Run] = {}
    for name in ("bbfp10_5", "bfp10"):
        nonlinear |= {
            f"{name}, softmax": Run(Emulation(nonlinear=name, only="softmax")),
            f"{name}, SiLU or GELU": Run(Emulation(nonlinear=name), activation_only=True),
            f"{name}, both": Run(Emulation(nonlinear=name)),
            f"{name}, both, no clamp": Run(Emulation(nonlinear=name, clamp=False)),
        }
    return {"Format, bits a value": formats, "bbfp4_2": rounding, "Nonlinear unit": nonlinear}


def rows(inputs: BenchInputs) -> Iterator[Row]:
    if inputs.text is None:
        return
    model, text = MODELS["SmolLM2-135M"][0], inputs.text
    for name in (FLOAT, "bbfp4_2"):
        found = perplexity(model, text, name, windows=QUICK_WINDOWS).perplexity
        yield Row(f"SmolLM2-135M, {QUICK_WINDOWS} windows, {name}", found, "perplexity")
    if calibrate := inputs.calibration_text:
        found = perplexity(
            model, text, "bbfp4_2", windows=QUICK_WINDOWS, calibrate=calibrate
        ).perplexity
        yield Row(f"SmolLM2-135M, {QUICK_WINDOWS} windows, calibrated", found, "perplexity")
    plain = _window_seconds(model, text, None)
    for label, emulation in (
        ("float", Emulation()),
        ("bbfp4_2", Emulation("bbfp4_2")),
        ("the nonlinear unit", Emulation(nonlinear="bbfp10_5")),
    ):
        seconds = _window_seconds(model, text, emulation)
        yield Row(f"SmolLM2-135M, one window, {label}", seconds, "CPU s", "unconverted", plain)


def _window_seconds(model: str, text: Path, emulation: Emulation | None) -> float:
    network = load_model(model)

    import torch

    from blockspike.models.conversion import convert
    from blockspike.models.scoring import window_loss

    if emulation:
        convert(network, emulation)
    times = []
    for window in token_windows(load_tokenizer(model), text, CONTEXT, 3):
        start = time.process_time()
        with torch.no_grad():
            window_loss(network, window)
        times.append(time.process_time() - start)
    return min(times)


def cell(result: Perplexity, baseline: Perplexity) -> str:
    if result == baseline:
        return "{:.2f} ({:.1f} to {:.1f})".format(result.perplexity, *result.interval or ())
    change = 100 * (result.perplexity / baseline.perplexity - 1)
    low, high = (100 * (ratio - 1) for ratio in result.ratio_interval(baseline) or ())
    style = f"z,.{2 if high < 1 else 1 if high < 100 else 0}f"
    rise = f"{'+' * (change >= 0.005)}{change:{style}}% ({low:{style}} to {high:{style}})"
    return f"{result.perplexity:,.2f}, {rise}"


@click.command()
@click.option("--text", type=Path, required=True, help="WikiText-2's wiki.test.raw.")
@click.option("--calibration-text", type=Path, required=True, help="Its wiki.valid.raw.")
@click.option("--windows", type=click.IntRange(min=2), default=WINDOWS, show_default=True)
def main(text: Path, calibration_text: Path, windows: int) -> None:
    """Print the tables of docs/accuracy.md. A run that is stopped resumes where it was."""
    score = partial(perplexity, text=text, windows=windows, context=CONTEXT)
    for title, runs in tables().items():
        click.echo(f"\n| {title} | {' | '.join(MODELS)} |\n|---{'|---' * len(MODELS)}|")
        for label, run in runs.items():
            cells = []
            for model, activation in MODELS.values():
                emulation = run.emulation
                if run.activation_only:
                    emulation = replace(emulation, only=activation)
                calibrate = calibration_text if run.calibrated else None
                with progress_bars() as progress:
                    result = score(
                        model, emulation=emulation, calibrate=calibrate, progress=progress
                    )
                    cells.append(cell(result, score(model, progress=progress)))
            click.echo(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
