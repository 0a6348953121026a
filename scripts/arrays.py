"""The .npy files that `blockspike run` reads and writes, and its shared options."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from blockspike.golden.tensor import real_array
from blockspike.scripts.options import json_option
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_path


def run_options(action: Callable[..., None]) -> Callable[..., None]:
    """Adds `input_path`, `output_path`, `backend` and `as_json`."""
    for decorate in (
        json_option,
        click.option(
            "--backend",
            type=click.Choice(["golden", "rtl"]),
            default="golden",
            help="The NumPy model (default), or the emitted Verilog.",
        ),
        click.option("--output", "output_path", type=Path, required=True, metavar="Y.npy"),
        click.option("--input", "input_path", type=Path, required=True, metavar="X.npy"),
    ):
        action = decorate(action)
    return action


def load_array(path: Path) -> NDArray[Any]:
    """Real numbers in any byte order and layout, mapped rather than read. Never unpickles."""
    try:
        return real_array(np.lib.format.open_memmap(path, mode="r"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (ValueError, EOFError) as error:
        raise InputError(
            f"{path} is not a .npy file of plain numbers ({error}); write it with numpy.save"
        ) from None


def save_array(path: Path, values: NDArray[Any]) -> None:
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        np.save(file, values, allow_pickle=False)
