"""Finding and loading Hugging Face models. Importing this file loads no PyTorch."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from blockspike.support.cache import digest
from blockspike.support.errors import InputError, ToolError

#: The files that define a model and its tokenizer. Pickles and Python files are never fetched.
_MODEL_FILES = ("*.json", "model*.safetensors", "vocab.txt", "merges.txt", "*.model")


@contextmanager
def _needing_extra() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ToolError(
            f"this needs PyTorch and transformers, which the extra `models` brings ({error}); "
            "run: pip install 'blockspike[models]'"
        ) from None


def require_extra() -> None:
    """Import PyTorch and transformers, or say how to install them."""
    with _needing_extra():
        import torch  # noqa: F401
        import transformers  # noqa: F401


def model_folder(model: str | Path) -> Path:
    """The folder of a model given by folder or by its name on the hub, fetched if need be."""
    folder = Path(model)
    if not folder.is_dir():
        with _needing_extra():
            from huggingface_hub import snapshot_download
            from huggingface_hub.utils.tqdm import disable_progress_bars
        if folder.exists():
            raise InputError(f"{model} is a file; give the model's folder or its name on the hub")
        try:
            with disable_progress_bars():
                found = snapshot_download(
                    str(model), allow_patterns=list(_MODEL_FILES), ignore_patterns="*/*"
                )
        except Exception as error:  # the hub's client has no common base for its failures
            raise InputError(
                f"unknown model {str(model)!r}: it is no folder here, and the Hugging Face hub did "
                f"not supply it ({_first_line(error)}); check the name and the connection"
            ) from None
        folder = Path(found)
    if not (folder / "config.json").is_file():
        raise InputError(f"{model} has no config.json; give a folder written by save_pretrained")
    if not any(folder.glob("model*.safetensors")):
        raise InputError(
            f"{model} has no model.safetensors, and pickled weights are never loaded; "
            "save the model as safetensors first"
        )
    return folder


def model_files(folder: Path) -> list[Path]:
    return sorted({path for pattern in _MODEL_FILES for path in folder.glob(pattern)})


def model_digest(folder: Path) -> str:
    """A name for the content of a model's weights, settings and tokenizer."""
    parts: list[str | bytes] = []
    for path in model_files(folder):
        status = path.stat()
        parts += [path.name, _file_digest(path.absolute(), status.st_ctime_ns, status.st_size)]
    return digest(*parts)


@cache
def _file_digest(path: Path, *_version: int) -> bytes:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def load_model(model: str | Path, kind: str = "AutoModelForCausalLM", **options: Any) -> Any:
    """The model in float32, ready for inference. `kind` names a class of transformers."""
    folder = model_folder(model)
    with _loading(f"the model {model}") as transformers:
        import torch

        network, report = getattr(transformers, kind).from_pretrained(
            folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
            **options,
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{model} lacks weights that a {type(network).__name__} needs, such as {missing[0]}; "
            "give a model trained for this task"
        )
    return network.eval()


def load_tokenizer(model: str | Path) -> Any:
    folder = model_folder(model)
    with _loading(f"the tokenizer of {model}") as transformers:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Without its files, transformers builds a tokenizer that knows special tokens only.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{model} has no tokenizer files; save the tokenizer beside the model")
    return tokenizer


@contextmanager
def _loading(what: str) -> Iterator[Any]:
    require_extra()
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # damaged files surface as almost any exception
        raise InputError(f"cannot load {what}: {_first_line(error)}") from None


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
