"""The perplexity of an emulated language model.

Each window's loss is cached by content as soon as it is known. So a run that was stopped resumes,
a longer run extends a shorter one, and a repeated run does not even load PyTorch.
"""

import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from filelock import FileLock

from blockspike.golden.formats import Format
from blockspike.golden.store import save_tensors
from blockspike.models.loading import (
    load_model,
    load_tokenizer,
    model_digest,
    model_files,
    model_folder,
)
from blockspike.models.results import Perplexity
from blockspike.models.settings import Emulation
from blockspike.models.text import read_text, token_windows
from blockspike.support.errors import InputError
from blockspike.support.files import cache_dir, digest, write_json

if TYPE_CHECKING:
    from blockspike.models.conversion import Conversion

#: Part of the cache's keys. Raise the first when the record or the way of scoring changes, and
#: the second when calibration does. Changes to the golden arithmetic are noticed without help.
_VERSION, _CALIBRATION_VERSION = 1, 5

CALIBRATION_WINDOWS = 32

#: Hears what is being counted, how many are done, and of how many.
Progress = Callable[[str, int, int], object]


@dataclass
class _Record:
    losses: list[float] = field(default_factory=list)
    #: Whether the text has no further window.
    exhausted: bool = False
    layers: list[str] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)

    @staticmethod
    def read(path: Path) -> "_Record":
        return _Record(**json.loads(path.read_text("utf-8"))) if path.exists() else _Record()

    def covers(self, windows: int | None) -> bool:
        return self.exhausted or (windows is not None and windows <= len(self.losses))

    def result(self, windows: int | None, context: int, errors: dict[str, Any]) -> Perplexity:
        losses = tuple(self.losses[:windows])
        return Perplexity(losses, context, tuple(self.layers), tuple(self.functions), errors)


def perplexity(
    model: str | Path,
    text: str | Path,
    emulation: Emulation | Format | str | None = None,
    *,
    windows: int | None = None,
    context: int = 512,
    calibrate: str | Path | None = None,
    calibration_windows: int = CALIBRATION_WINDOWS,
    measure_errors: bool = False,
    save_weights: str | Path | None = None,
    progress: Progress = lambda what, done, total: None,
) -> Perplexity:
    """Score a causal model on the first `windows` of a text file, or on all of it.

    `emulation` may be just a format, for weights and activations alike; None is the float model.
    `calibrate` names another text file, on which weights are rounded with error feedback.
    """
    if not isinstance(emulation, Emulation):
        emulation = Emulation(emulation)
    if context < 2 or calibration_windows < 1 or (windows is not None and windows < 1):
        raise InputError("a window takes at least 2 tokens, and a run at least 1 window")
    if (calibrate or save_weights) and emulation.weights is None:
        raise InputError("calibrating and saving weights need a format for them; give --format")
    if measure_errors and emulation.weights is emulation.activations is None:
        raise InputError("measuring the layers' errors needs a format; give --format")
    key = [f"{_VERSION} {context}", read_text(Path(text)), _fingerprint(emulation)]
    if calibrate:
        key += [f"{_CALIBRATION_VERSION} {calibration_windows}", read_text(Path(calibrate))]
    folder = model_folder(model)
    if save_weights and Path(save_weights).resolve() in map(Path.resolve, model_files(folder)):
        raise InputError(f"{save_weights} is part of the model; save the weights elsewhere")
    path = cache_dir("perplexity") / f"{digest(model_digest(folder), *key)}.json"
    if (record := _Record.read(path)).covers(windows) and not (measure_errors or save_weights):
        return record.result(windows, context, {})

    tokenizer = load_tokenizer(folder)
    tokens = token_windows(tokenizer, Path(text), context, windows)
    batch = None
    if calibrate:
        # Neighbouring windows share a subject, so they are taken some way apart.
        batch = token_windows(tokenizer, Path(calibrate), context, 16 * calibration_windows)
        batch = batch[:: max(len(batch) // calibration_windows, 1)][:calibration_windows]
    network = load_model(folder)

    import torch

    from blockspike.models.conversion import convert
    from blockspike.models.scoring import check_model, window_loss

    check_model(network, str(model), tokens)
    conversion = convert(
        network,
        emulation,
        calibration=None if batch is None else torch.from_numpy(batch),
        measure_errors=measure_errors,
        progress=partial(progress, "layers"),
    )
    with FileLock(f"{path}.lock"):
        record = _Record.read(path)
        record.layers = conversion.layers
        for index in range(0 if measure_errors else len(record.losses), len(tokens)):
            progress("windows", index, len(tokens))
            loss = window_loss(network, tokens[index])
            record.functions = _functions_used(conversion)
            if not math.isfinite(loss):
                raise InputError(
                    f"{model} gives a NaN or an infinity in window {index + 1}; "
                    "check its weights, or try a wider format"
                )
            if index == len(record.losses):
                record.losses.append(loss)
                write_json(path, asdict(record))
        progress("windows", len(tokens), len(tokens))
        record.exhausted |= len(tokens) != windows
        write_json(path, asdict(record))
    if save_weights:
        save_tensors(save_weights, conversion.weights())
    return record.result(windows, context, conversion.errors() if measure_errors else {})


def _functions_used(conversion: "Conversion") -> list[str]:
    """What the nonlinear unit computed. Refuses a figure that left out something asked for."""
    emulation, calls = conversion.emulation, conversion.operators.calls
    if emulation.attention and not calls["attention"]:
        raise InputError(
            "cannot find this model's attention products, as it does not call PyTorch's "
            "scaled_dot_product_attention; leave out --attention"
        )
    used = [name for name in conversion.operators.nonlinear if calls[name]]
    if emulation.nonlinear and not used:
        wanted = " or ".join(conversion.operators.nonlinear)
        raise InputError(f"this model computes no {wanted}; change --nonlinear or --only")
    return used


def _fingerprint(emulation: Emulation) -> str:
    """The settings, however they were spelled, and what their arithmetic makes of a probe."""
    weights, activations = emulation.weights, emulation.activations
    ramp = np.arange(1 << 14, dtype=np.float32).reshape(64, -1)
    probe = np.ldexp(ramp * 389 % 4099 - 2049, np.arange(64, dtype=np.int32)[:, None] % 12 - 17)
    results = [emulation.round(fmt, probe) for fmt in (weights, activations) if fmt]
    functions = emulation.nonlinear_functions()
    results += [function(probe) for function in functions.values()]
    settings = [
        [(f.name, f.block_size, f.exponent_bits) if f else None for f in (weights, activations)],
        [emulation.rounding, emulation.exponent_offset, emulation.attention],
        emulation.skip,
        list(functions),
        [unit.format, unit.interpolate, emulation.clamp] if (unit := emulation.unit) else None,
    ]
    return digest(json.dumps(settings), *((result + 0).tobytes() for result in results))
