"""A language model's quantised weights. Importing this file loads no PyTorch."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import Format
from blockspike.golden.store import load_tensors, save_tensors
from blockspike.golden.tensor import BlockTensor
from blockspike.models.keys import weights_key
from blockspike.models.loading import load_model, load_tokenizer, model_folder
from blockspike.models.settings import Emulation
from blockspike.models.text import token_windows
from blockspike.support.cache import cached_folder, code_digest, digest

CALIBRATION_WINDOWS = 32

#: Hears what is being counted, how many are done, and of how many.
Progress = Callable[[str, int, int], object]

_FILE = "weights.safetensors"
# Neighbouring windows share a subject, so calibration takes them up to this far apart.
_SPACING = 32
# More, shorter windows show more first tokens, whose errors reach every later token.
_LONGEST_WINDOW = 256


def calibration_batch(
    folder: Path, text: str | Path | None, windows: int, context: int
) -> NDArray[np.int64] | None:
    """Up to so many windows of the text, if there is one."""
    if not text:
        return None
    length = min(context, _LONGEST_WINDOW)
    spread = token_windows(load_tokenizer(folder), Path(text), length, _SPACING * windows)
    return spread[:: max(len(spread) // windows, 1)][:windows]


def quantised_weights(
    model: str | Path,
    emulation: Emulation | Format | str,
    *,
    calibrate: str | Path | None = None,
    calibration_windows: int = CALIBRATION_WINDOWS,
    context: int = 512,
    progress: Progress = lambda what, done, total: None,
) -> dict[str, BlockTensor]:
    """The blocks of each linear layer, shaped out x in, by its name in `named_modules()`.

    `calibrate` names a text file on which they are rounded with error feedback; the result is
    then cached. `Emulation(head=True)` includes the output head, even if it is tied.

    Calibration may make a layer that follows a norm a `SmoothedWeights`, whose inputs must be
    divided by 2^input_shifts. All the layers after one norm have the same shifts, so dividing that
    norm's gains and bias does it. With `Emulation(smooth=False)` no layer has shifts.
    """
    settings = emulation if isinstance(emulation, Emulation) else Emulation(emulation)
    settings.check_uses(bool(calibrate), needs_blocks=True)
    folder = model_folder(model)

    def compute() -> dict[str, BlockTensor]:
        batch = calibration_batch(folder, calibrate, calibration_windows, context)
        network = load_model(folder)

        from blockspike.models.conversion import convert
        from blockspike.models.scoring import check_model

        if batch is not None:
            check_model(network, str(model), batch)
        report = partial(progress, "layers")
        return convert(network, settings, calibration=batch, progress=report).weights()

    if not calibrate:
        return compute()
    key = weights_key(folder, settings, context, calibrate, calibration_windows)
    key = digest(key, code_digest("golden/store.py"))
    entry = cached_folder("weights", key, lambda new: save_tensors(new / _FILE, compute()))
    return load_tensors(entry / _FILE)
