"""Cache keys, which name all that calibrated weights and a perplexity depend on."""

from dataclasses import replace
from importlib.metadata import PackageNotFoundError
from pathlib import Path

from blockspike.models.loading import model_digest, require_extra
from blockspike.models.settings import Emulation
from blockspike.models.text import read_text
from blockspike.support.cache import code_digest, digest

_GOLDEN = "elements emulation formats ranges rotation rounding rows scales smoothing tensor"
_MODELS = (
    "activations attention calibration conversion feedback gptq loading operators perplexity "
    "projections scoring settings tensors text weights"
)
#: The code behind every figure. A test holds it to what that code imports.
CODE = (
    *(f"golden/{name}.py" for name in _GOLDEN.split()),
    *(f"models/{name}.py" for name in _MODELS.split()),
)
NONLINEAR_CODE = ("golden/nonlinear", "golden/floats.py")
SCHEME_CODE = ("golden/baselines", "models/baselines.py")
_PACKAGES = ("numpy", "tokenizers", "torch", "transformers")


def weights_key(
    folder: Path, emulation: Emulation, context: int, calibrate: str | Path | None, windows: int
) -> str:
    """The same however the settings were spelled."""
    settings = [
        [fmt and replace(fmt, name="") for fmt in (emulation.weights, emulation.activations)],
        [emulation.weights_rule(bool(calibrate)), emulation.activations_rule],
        [emulation.rounding, emulation.exponent_offset, emulation.skip, emulation.head, context],
    ]
    calibration = [f"{windows} {emulation.smooth}", read_text(Path(calibrate))] if calibrate else []
    try:
        code = code_digest(*CODE, packages=_PACKAGES)
    except PackageNotFoundError:
        require_extra()
        raise
    return digest(code, model_digest(folder), repr(settings), *calibration)


def scores_key(
    folder: Path,
    text: Path,
    emulation: Emulation,
    context: int,
    calibrate: str | Path | None,
    windows: int,
) -> str:
    parts = [read_text(text), weights_key(folder, emulation, context, calibrate, windows)]
    if emulation.scheme:
        parts += [code_digest(*SCHEME_CODE), str(emulation.scheme)]
    if unit := emulation.unit:
        parts += [code_digest(*NONLINEAR_CODE), repr([unit, emulation.functions, emulation.clamp])]
    return digest(*parts, str(emulation.attention))
