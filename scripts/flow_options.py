"""Command-line options that `area`, `sweep` and `select-overlap` share."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from blockspike.explore.sweep.jobs import Flow
from blockspike.support.errors import InputError
from blockspike.synth.fpga import FAMILIES
from blockspike.synth.library import load_library
from blockspike.synth.macros import load_macros
from blockspike.synth.mapping import ABC_SCRIPTS
from blockspike.synth.yosys import DEFAULT_TIMEOUT

Action = Callable[..., None]
_COUNT = click.IntRange(min=1)


def _together(*options: Callable[[Action], Action]) -> Callable[[Action], Action]:
    def decorate(action: Action) -> Action:
        for option in reversed(options):
            action = option(action)
        return action

    return decorate


synthesis_options = _together(
    click.option(
        "--liberty",
        multiple=True,
        metavar="FILE",
        help="A .lib or .lib.gz file, or sg13g2 to download IHP's. Repeat it for a library in "
        "several files. [default: the built-in library]",
    ),
    click.option(
        "--dont-use", multiple=True, metavar="PATTERN", help="Leave out cells such as '*_1'."
    ),
    click.option("--sram", type=Path, metavar="CSV", help="A table of the process's SRAM macros."),
    click.option(
        "--script",
        type=click.Choice(list(ABC_SCRIPTS)),
        default="default",
        help="ABC's script: `area` gives up speed for size.",
    ),
    click.option("--map-memories", is_flag=True, help="Build RAMs from flip-flops, in the area."),
    click.option(
        "--timeout",
        type=click.IntRange(1, 1_000_000),
        default=int(DEFAULT_TIMEOUT),
        metavar="SECONDS",
        show_default=True,
        help="Stop a tool that runs longer than this.",
    ),
)

flow_options = _together(
    synthesis_options,
    click.option("--jobs", type=_COUNT, metavar="N", help="Designs at once. [default: the cores]"),
)

extra_cost_options = _together(
    click.option(
        "--fpga",
        type=click.Choice(list(FAMILIES), case_sensitive=False),
        multiple=True,
        help="Also count this family's resources. May be repeated.",
    ),
    click.option("--route", is_flag=True, help="With --fpga ecp5, place and route for a clock."),
    click.option("--sta", is_flag=True, help="Also time with OpenSTA, which must be installed."),
)

window_options = _together(
    click.option("--windows", type=_COUNT, default=8, show_default=True, help="Windows to score."),
    click.option("--context", type=_COUNT, default=512, show_default=True, help="Tokens a window."),
)


def model_options(required: bool) -> Callable[[Action], Action]:
    return _together(
        click.option("--model", required=required, help="A causal model's folder or hub name."),
        click.option("--text", type=Path, required=required, metavar="FILE", help="What it reads."),
    )


def make_flow(
    liberty: tuple[str, ...],
    dont_use: tuple[str, ...],
    sram: Path | None,
    fpga: tuple[str, ...] = (),
    **settings: Any,
) -> Flow:
    """The flow for the values of `synthesis_options` and `extra_cost_options`."""
    macros = load_macros(sram) if sram else None
    library = load_library(*liberty, dont_use=dont_use)
    return Flow(library, macros, fpgas=tuple(sorted(set(fpga))), **settings)


def check_writable(folder: Path) -> None:
    """Refuse an output folder before the long work, without making it yet."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write in {folder}: {nearest} is not a writable folder")
