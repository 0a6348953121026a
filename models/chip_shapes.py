"""Finding a model's shape without its weights. This file loads neither PyTorch nor transformers."""

from pathlib import Path

from blockspike.runtime.decoder.shape import ModelShape, read_config, shape_of
from blockspike.support.errors import InputError, ToolError


def model_shape(model: str | Path) -> ModelShape:
    """`model` is a config.json, a folder that holds one, or a name on the Hugging Face hub."""
    path = Path(model)
    if path.is_dir():
        path /= "config.json"
    elif not path.exists():
        path = _fetch_config(str(model))
    return shape_of(read_config(path))


def _fetch_config(name: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError:
        raise ToolError(
            f"{name} is no file or folder here, and fetching it needs the extra `models`; give a "
            "config.json, or run: pip install 'blockspike[models]'"
        ) from None
    try:
        return Path(hf_hub_download(name, "config.json"))
    except Exception as error:  # the hub's client has no common base for its failures
        raise InputError(
            f"unknown model {name!r}: it is no file or folder here, and the Hugging Face hub did "
            f"not supply it ({type(error).__name__}); check the name and the connection"
        ) from None
