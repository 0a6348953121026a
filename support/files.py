"""Outputs that are written whole or not at all and never over an input, and scratch folders."""

import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import combinations, product
from pathlib import Path
from typing import Any

from blockspike.support.errors import InputError

#: Paths by the option that gave them. None stands for an option that was not given.
NamedPaths = Mapping[str, str | Path | Iterable[str | Path] | None]


def check_outputs(outputs: NamedPaths, inputs: NamedPaths) -> None:
    """Refuse an output that would overwrite an input or another output, through links too.

    A folder stands for all that it holds. A new file in an input folder overwrites nothing.
    """
    written, read = _each(outputs), [pair for pair in _each(inputs) if pair[1].exists()]
    clashes = [
        (output, source)
        for output, source in product(written, read)
        if output[1].exists() and _overlap(output[1], source[1])
    ]
    clashes += [
        (one, other) for one, other in combinations(written, 2) if _overlap(one[1], other[1])
    ]
    if clashes:
        (option, path), (other_option, other) = clashes[0]
        raise InputError(
            f"{option} {path} would overwrite {other_option} {other}; give {option} another path"
        )


def _each(paths: NamedPaths) -> list[tuple[str, Path]]:
    return [
        (option, Path(path))
        for option, given in paths.items()
        for path in ([given] if isinstance(given, str | Path) else given or ())
    ]


def _overlap(one: Path, other: Path) -> bool:
    return not _is_device(one) and (_holds(one, other) or _holds(other, one))


def _holds(outer: Path, path: Path) -> bool:
    if _real(path).is_relative_to(_real(outer)):
        return True
    # A folder's files may be links to somewhere else, as a downloaded model's are.
    members = [outer, *outer.iterdir()] if outer.is_dir() else [outer]
    return path.exists() and any(member.exists() and member.samefile(path) for member in members)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_device(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` if the block succeeds.

    A link is written through. A replaced file keeps its permissions, and a new one gets the usual
    ones, whatever writes it.
    """
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder; give a file name")
    name = f".{uuid.uuid4().hex}{path.suffix}"
    if _is_device(path):  # such as /dev/null, which must not be replaced by a file
        with scratch_folder() as folder:
            yield folder / name
            path.write_bytes((folder / name).read_bytes())
        return
    target = _real(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(name)
    try:
        scratch.touch(0o600 if target.exists() else 0o666)
        mode = (target if target.exists() else scratch).stat().st_mode
        yield scratch
        scratch.chmod(mode)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, whose files all arrive in `path` if the block succeeds, or else none.

    Files of other names that `path` already holds are kept.
    """
    target = _real(path)
    if target.exists() and not target.is_dir():
        raise InputError(f"cannot write the folder {path}: it is a file; give a folder's name")
    home = next(folder for folder in (target, *target.parents) if folder.exists())
    scratch = home / f".{uuid.uuid4().hex}"
    scratch.mkdir()
    try:
        yield scratch
        if target.exists():
            with ExitStack() as replacements:
                for file in [file for file in scratch.rglob("*") if file.is_file()]:
                    final = target / file.relative_to(scratch)
                    shutil.move(file, replacements.enter_context(atomic_path(final)))
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            scratch.rename(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, record: Any) -> None:
    write_text(path, json.dumps(record, indent=2) + "\n")


def scratch_root() -> str:
    """$TMPDIR, unless its path has a space or quote: ABC, Icarus and make pass it on unquoted."""
    root = os.path.realpath(tempfile.gettempdir())
    return root if re.fullmatch(r"[\w/.+-]+", root, re.ASCII) else "/tmp"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """An empty folder with a path that any tool can take, removed afterwards."""
    with tempfile.TemporaryDirectory(prefix="blockspike-", dir=scratch_root()) as name:
        yield Path(name)
