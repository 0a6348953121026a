"""The perplexity of an emulated language model.

Each window's loss is cached by content as soon as it is known. So a run that was stopped resumes,
a longer run extends a shorter one, and a repeated run does not even load PyTorch.
"""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.formats import Format
from blockspike.golden.store import save_tensors
from blockspike.golden.tensor import BlockTensor
from blockspike.models.chip import CODE as CHIP_CODE
from blockspike.models.chip import ChipModel, chip_for
from blockspike.models.chip_checkpoint import Checkpoint, emulation_of
from blockspike.models.keys import scores_key
from blockspike.models.loading import load_model, load_tokenizer, model_files, model_folder
from blockspike.models.results import Perplexity
from blockspike.models.settings import Emulation
from blockspike.models.text import token_windows
from blockspike.models.weights import (
    CALIBRATION_WINDOWS,
    Progress,
    calibration_batch,
    quantised_weights,
)
from blockspike.support.cache import code_digest, digest, store_record, stored_record
from blockspike.support.errors import InputError
from blockspike.support.files import check_outputs

if TYPE_CHECKING:
    from blockspike.models.conversion import Conversion

_TOPIC = "perplexity"


@dataclass
class _Record:
    losses: list[float] = field(default_factory=list)
    #: Whether the text has no further window.
    exhausted: bool = False
    layers: list[str] = field(default_factory=list)
    functions: list[str] = field(default_factory=list)
    in_float: list[str] = field(default_factory=list)

    def covers(self, windows: int | None) -> bool:
        return self.exhausted or (windows is not None and windows <= len(self.losses))

    def result(self, windows: int | None, context: int, errors: dict[str, Any]) -> Perplexity:
        layers, functions, in_float = map(tuple, (self.layers, self.functions, self.in_float))
        losses = tuple(self.losses[:windows])
        return Perplexity(losses, context, layers, functions, in_float, errors)


#: Gives a window's loss, and notes in the record what was emulated.
_Scorer = Callable[[NDArray[np.int64], _Record], float]


def perplexity(
    model: str | Path,
    text: str | Path,
    emulation: Emulation | Format | str | None = None,
    *,
    windows: int | None = None,
    context: int = 512,
    calibrate: str | Path | None = None,
    calibration_windows: int = CALIBRATION_WINDOWS,
    chip: bool = False,
    measure_errors: bool = False,
    save_weights: str | Path | None = None,
    progress: Progress = lambda what, done, total: None,
) -> Perplexity:
    """Score a causal model on the first `windows` of a text file, or on all of it.

    `emulation` may be just a format, for weights and activations alike; None is the float model.
    `calibrate` names another text file, on which weights are rounded with error feedback.
    `chip` scores the accelerator's own arithmetic for the whole model, bit for bit.
    """
    if not isinstance(emulation, Emulation):
        emulation = Emulation(emulation)
    if context < 2 or calibration_windows < 1 or (windows is not None and windows < 1):
        raise InputError("a window takes at least 2 tokens, and a run at least 1 window")
    emulation.check_uses(bool(calibrate), bool(save_weights), measure_errors)
    spec = chip_for(emulation, context) if chip else None
    if spec:
        if measure_errors:
            raise InputError("--layer-errors measures the emulation; leave out --chip")
        emulation = replace(emulation_of(spec), smooth=emulation.smooth)
    folder = model_folder(model)
    check_outputs(
        {"--save-weights": save_weights},
        {"--text": text, "--calibrate": calibrate, "the model's file": model_files(folder)},
    )
    key = scores_key(folder, Path(text), emulation, context, calibrate, calibration_windows)
    if spec:
        key = digest(key, code_digest(*CHIP_CODE), repr(spec.parameters()))
    record = _Record(**stored_record(_TOPIC, key) or {})
    if record.covers(windows) and not (measure_errors or save_weights):
        return record.result(windows, context, {})

    tokens = token_windows(load_tokenizer(folder), Path(text), context, windows)
    batch = weights = None
    if emulation.scheme:
        batch = calibration_batch(folder, calibrate, calibration_windows, context)
    elif calibrate or save_weights:
        weights = quantised_weights(
            model,
            emulation,
            calibrate=calibrate,
            calibration_windows=calibration_windows,
            context=context,
            progress=progress,
        )
    if spec:
        scorer = _chip_scorer(folder, spec, weights, context)
    else:
        network = load_model(folder)

        from blockspike.models.conversion import convert
        from blockspike.models.scoring import check_model

        check_model(network, str(model), tokens)
        report = partial(progress, "layers") if weights is None else lambda done, total: None
        conversion = convert(
            network,
            emulation,
            calibration=batch,
            weights=weights,
            measure_errors=measure_errors,
            progress=report,
        )
        scorer = partial(_score_emulation, conversion)
    for index in range(0 if measure_errors else len(record.losses), len(tokens)):
        progress("windows", index, len(tokens))
        if not math.isfinite(loss := scorer(tokens[index], record)):
            raise InputError(
                f"{model} gives a NaN or an infinity in window {index + 1}; "
                "check its weights, or try a wider format"
            )
        if index == len(record.losses):
            record.losses.append(loss)
            store_record(_TOPIC, key, asdict(record))
    progress("windows", len(tokens), len(tokens))
    record.exhausted |= len(tokens) != windows
    store_record(_TOPIC, key, asdict(record))
    if save_weights and weights:
        save_tensors(save_weights, weights)
    return record.result(windows, context, conversion.errors() if measure_errors else {})


def _chip_scorer(
    folder: Path, spec: AcceleratorSpec, weights: dict[str, BlockTensor] | None, context: int
) -> _Scorer:
    checkpoint = Checkpoint(folder, spec, weights)
    chip, shape = ChipModel(spec, checkpoint, context), checkpoint.shape

    def score(window: NDArray[np.int64], record: _Record) -> float:
        layers = range(shape.layers)
        record.layers = [f"layers.{i}.{name}" for i in layers for name in shape.matrices] + ["head"]
        record.functions, record.in_float = ["softmax", shape.function], ["the embedding look-up"]
        return chip.window_loss(window)

    return score


def _score_emulation(conversion: "Conversion", window: NDArray[np.int64], record: _Record) -> float:
    from blockspike.models.scoring import window_loss

    loss = window_loss(conversion.model, window)
    record.layers = conversion.layers
    record.functions, record.in_float = _functions_used(conversion), _in_float(conversion)
    return loss


def _functions_used(conversion: "Conversion") -> list[str]:
    """What the nonlinear unit computed. Refuses a figure that left out something asked for."""
    emulation, calls = conversion.emulation, conversion.calls
    if emulation.attention and not calls["attention"]:
        raise InputError("this model computes no attention products; leave out --attention")
    used = [name for name in emulation.functions if calls[name]]
    if emulation.nonlinear and not used:
        wanted = " or ".join(emulation.functions)
        raise InputError(f"this model computes no {wanted}; change --nonlinear or --only")
    return used


def _in_float(conversion: "Conversion") -> list[str]:
    emulation, calls = conversion.emulation, conversion.calls
    head = cast("Any", conversion.model).get_output_embeddings()
    parts = {
        "embeddings, norms, biases, residual and gate arithmetic": True,
        "the linear layers' weights": not (emulation.weights or emulation.scheme),
        "the linear layers' inputs": not (emulation.activations or emulation.scheme),
        f"the linear layers in {' and '.join(emulation.skip)}": bool(emulation.skip),
        "attention's products": not emulation.attention,
        "softmax": not calls["softmax"],
        "activation functions": not (calls["silu"] or calls["gelu"]),
        "the output head": all(layer.module is not head for layer in conversion.projections),
    }
    return [name for name, stays in parts.items() if stays]
