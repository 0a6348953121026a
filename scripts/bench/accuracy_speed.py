"""How long a window takes under emulation, against the float model."""

import time
from collections.abc import Iterator

from blockspike.models.loading import load_model, load_tokenizer
from blockspike.models.settings import Emulation
from blockspike.models.text import token_windows
from blockspike.scripts.bench.accuracy import CONTEXT, options
from blockspike.scripts.bench.record import BenchInputs, Row, Table

_RUNS = (Emulation("bbfp4_2"), Emulation("bfp5_s2", rotate=True))


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    if inputs.text is None:
        return
    untouched, plain = _window_seconds(inputs, None), _window_seconds(inputs, Emulation())
    seconds = {"Float, as transformers runs it": untouched, "Float, as `perplexity` runs it": plain}
    seconds |= {options(run): _window_seconds(inputs, run) for run in _RUNS}
    yield Table(
        "accuracy-speed",
        ["Model", "CPU seconds a window", "Against float"],
        [[name, value, value / plain] for name, value in seconds.items()],
    )


def _window_seconds(inputs: BenchInputs, emulation: Emulation | None) -> float:
    assert inputs.text is not None
    network = load_model(inputs.model)

    import torch

    from blockspike.models.conversion import convert
    from blockspike.models.scoring import window_loss

    if emulation:
        convert(network, emulation)
    times, context = [], 64 if inputs.tiny else CONTEXT
    for window in token_windows(load_tokenizer(inputs.model), inputs.text, context, 2):
        start = time.process_time()
        with torch.no_grad():
            window_loss(network, window)
        times.append(time.process_time() - start)
    return min(times)
