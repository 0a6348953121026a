"""A whole language model on the chip: its perplexity, and the tool's own time and memory."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from blockspike.models.chip import ChipModel, chip_for
from blockspike.models.chip_checkpoint import Checkpoint
from blockspike.models.loading import load_model, load_tokenizer
from blockspike.models.perplexity import perplexity
from blockspike.models.results import Perplexity
from blockspike.models.settings import Emulation
from blockspike.models.text import token_windows
from blockspike.runtime.decoder.image import build_image
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.scripts.bench.accuracy import CONTEXT, WINDOWS, options
from blockspike.scripts.bench.record import BenchInputs, Row, Table, peak_megabytes

#: Each with whether it is calibrated. The last has the finest scales that 6.25 bits allow.
_RUNS = ((Emulation("bbfp4_2"), False), (Emulation("bfp5_s3", rotate=True), True))
_FEW = 8


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    if inputs.text is None:
        return
    context, windows = (32, 2) if inputs.tiny else (CONTEXT, WINDOWS)
    score = partial(perplexity, inputs.model, inputs.text, context=context, windows=windows)
    plain = score()

    def figures(found: Perplexity) -> list[str]:
        few = replace(found, losses=found.losses[:_FEW])
        return [f"{part.perplexity:.2f}" for part in (few, found)]

    lines = [["Float", *figures(plain), ""]]
    for emulation, calibrated in _RUNS:
        if calibrated and inputs.calibration_text is None:
            continue
        found = score(
            emulation, calibrate=inputs.calibration_text if calibrated else None, chip=True
        )
        ratios = (found.perplexity / plain.perplexity, *(found.ratio_interval(plain) or ()))
        change = "{:+.1%} ({:.1%} to {:.1%})".format(*(ratio - 1 for ratio in ratios))
        lines.append([options(emulation) + ", calibrated" * calibrated, *figures(found), change])
    header = ["Options", f"{_FEW} windows", f"{windows} windows", "Change (95% interval)"]
    yield Table("generation-accuracy", header, lines)
    speeds = list(_speeds(inputs, context))
    yield Table("generation-speed", ["Figure", "Value", "Beside", "Value"], speeds)


def _speeds(inputs: BenchInputs, context: int) -> Iterator[list[Any]]:
    import torch

    from blockspike.models.scoring import window_loss

    assert inputs.text
    window = token_windows(load_tokenizer(inputs.model), inputs.text, context, 1)[0]
    with torch.no_grad():
        plain = _cpu_seconds(partial(window_loss, load_model(inputs.model), window))
    for emulation, _ in _RUNS:
        spec = chip_for(emulation, context)
        tensors = Checkpoint(inputs.model, spec)
        seconds = _cpu_seconds(partial(ChipModel(spec, tensors, context).window_loss, window))
        yield [f"CPU seconds a window, {options(emulation)}", seconds, "The float model", plain]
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
