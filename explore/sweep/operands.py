"""The data that energy and rounding error are measured under: a model's, or synthetic."""

from pathlib import Path

import numpy as np

from blockspike.golden.rounding import Floats
from blockspike.golden.workload import (
    ARRAYS,
    DEPTH,
    OUTPUTS,
    TILES,
    TOKENS,
    Operands,
    synthetic_operands,
)
from blockspike.models.capture import capture
from blockspike.models.loading import model_digest, model_folder
from blockspike.models.text import read_text
from blockspike.support.cache import cached_folder, code_digest, digest
from blockspike.support.errors import InputError


def load_operands(model: str | None, text: Path | None) -> Operands:
    if (model is None) != (text is None):
        raise InputError("--model and --text go together; give both or neither")
    return model_operands(model, text) if model and text else synthetic_operands()


def model_operands(model: str, text: Path) -> Operands:
    """Tiles from layers spread evenly through a model, as it reads the start of a text."""
    code = code_digest("explore/sweep/operands.py", "models/capture.py")
    key = digest(read_text(text), model_digest(model_folder(model)), code)
    folder = cached_folder("operands", key, lambda new: _capture(model, text, new))
    arrays = (np.load(folder / f"{name}.npy") for name in ARRAYS)
    return Operands(f"tensors of {model_name(model)} on {text.name}", *arrays)


def model_name(model: str) -> str:
    """A hub name as given, but a folder without the path to it."""
    return Path(model).resolve().name if Path(model).is_dir() else model


def _capture(model: str, text: Path, folder: Path) -> None:
    # The later half of the tokens have at least TOKENS keys that are not masked.
    kept = capture(model, text, tokens=2 * TOKENS)
    names = list(kept.inputs)
    layers = [names[index] for index in np.linspace(0, len(names) - 1, TILES, dtype=int)]
    rng = np.random.default_rng(0)

    def rows(arrays: list[Floats], what: str) -> Floats:
        if not arrays:
            raise InputError(f"cannot find {what} in {model}; use another model, or none")
        joined = np.concatenate([_filled(x.reshape(-1, x.shape[-1]), None, TOKENS) for x in arrays])
        return joined[rng.integers(len(joined), size=TILES * TOKENS)]

    # A ReLU model has no SiLU or GELU, and its layers' inputs are the nearest thing.
    activations = kept.activation_inputs or list(kept.inputs.values())
    arrays = (
        [_filled(kept.weights[name], OUTPUTS, DEPTH) for name in layers],
        [_filled(kept.inputs[name][TOKENS:], TOKENS, DEPTH) for name in layers],
        rows([scores[:, TOKENS:] for scores in kept.scores], "a softmax"),
        rows(activations, "an activation"),
    )
    for name, array in zip(ARRAYS, arrays, strict=True):
        np.save(folder / f"{name}.npy", np.array(array, np.float32))


def _filled(matrix: Floats, rows: int | None, columns: int) -> Floats:
    """The top left corner, repeated if the matrix is smaller."""
    kept = matrix.take(np.arange(columns), axis=1, mode="wrap")
    return kept if rows is None else kept.take(np.arange(rows), axis=0, mode="wrap")
