"""A whole language model on the chip: its perplexity, and the tool's own time and memory."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.models.chip import ChipModel
from blockspike.models.chip_checkpoint import Checkpoint
from blockspike.models.loading import load_model, load_tokenizer
from blockspike.models.perplexity import perplexity
from blockspike.models.settings import Emulation
from blockspike.models.text import token_windows
from blockspike.runtime.decoder.image import build_image
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.scripts.bench.record import BenchInputs, Row, Table, peak_megabytes

#: Each one's options, and whether it is calibrated. The last was chosen on the validation split.
_RUNS: dict[str, tuple[dict[str, Any], bool]] = {
    "--format bbfp4_2": ({"format": "bbfp4_2"}, False),
    "--format bfp5_s2 --rotate --calibrate": ({"format": "bfp5_s2", "rotate": True}, True),
}


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    if inputs.text is None:
        return
    context, counts = (32, (1, 2)) if inputs.tiny else (512, (8, 32))
    score = partial(perplexity, inputs.model, inputs.text, context=context)
    plain = [score(windows=count) for count in counts]
    lines: list[list[Any]] = [["Float", *(f"{found.perplexity:.2f}" for found in plain), None]]
    for label, (options, calibrated) in _RUNS.items():
        if calibrated and inputs.calibration_text is None:
            continue
        text = inputs.calibration_text if calibrated else None
        few, many = (
            score(Emulation(**options), windows=n, calibrate=text, chip=True) for n in counts
        )
        low, high = many.ratio_interval(plain[1]) or (1, 1)
        change = (
            f"{many.perplexity / plain[1].perplexity - 1:+.1%} ({low - 1:+.1%} to {high - 1:+.1%})"
        )
        lines.append([f"`{label}`", f"{few.perplexity:.2f}", f"{many.perplexity:.2f}", change])
    header = ["Options", *(f"{count} windows" for count in counts), "Change (95% interval)"]
    yield Table("generation-accuracy", header, lines)
    yield Table(
        "generation-speed", ["Figure", "Value", "Beside", "Value"], [*_speeds(inputs, context)]
    )


def _speeds(inputs: BenchInputs, context: int) -> Iterator[list[Any]]:
    import torch

    from blockspike.models.scoring import window_loss

    assert inputs.text
    window = token_windows(load_tokenizer(inputs.model), inputs.text, context, 1)[0]
    with torch.no_grad():
        plain = _cpu_seconds(partial(window_loss, load_model(inputs.model), window))
    for label, (options, _) in _RUNS.items():
        spec = AcceleratorSpec(**options)
        tensors = Checkpoint(inputs.model, spec)
        seconds = _cpu_seconds(partial(ChipModel(spec, tensors, context).window_loss, window))
        name = label.removesuffix(" --calibrate")
        yield [f"CPU seconds a window, `--chip {name}`", seconds, "The float model", plain]
    memory = MemoryMap(spec, tensors.shape, context)
    peak = peak_megabytes(partial(build_image, memory, tensors, lambda *news: None))
    yield ["Peak MB of arrays while the image is built", peak, "The image", memory.end / 1e6]


def _cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(2):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)
