"""Atomic writes and the cache folder."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from blockspike.support.errors import InputError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, which replaces `path` if the block succeeds.

    A replaced file keeps its permissions, and a new one gets the usual ones, whatever writes it.
    """
    if path.is_dir():
        raise InputError(f"cannot write {path}: it is a folder; give a file name")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        scratch.touch(0o600 if path.exists() else 0o666)
        mode = (path if path.exists() else scratch).stat().st_mode
        yield scratch
        scratch.chmod(mode)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, record: Any) -> None:
    write_text(path, json.dumps(record, indent=2) + "\n")


def digest(*parts: str | bytes) -> str:
    """A name for some content, for use as a cache key."""
    state = hashlib.sha256()
    for part in parts:
        state.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return state.hexdigest()[:24]


def cache_dir(topic: str) -> Path:
    """A folder under $BLOCKSPIKE_CACHE, or else under the user's cache folder."""
    root = os.environ.get("BLOCKSPIKE_CACHE") or platformdirs.user_cache_dir("blockspike")
    folder = Path(root).absolute() / topic
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached_folder(topic: str, key: str, fill: Callable[[Path], object]) -> Path:
    """The cache's folder for `key`, which `fill` populates once, however many processes ask."""
    from filelock import FileLock

    folder = cache_dir(topic) / key
    if not folder.exists():
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                scratch = Path(tempfile.mkdtemp(dir=folder.parent, prefix=".partial-"))
                try:
                    fill(scratch)
                    scratch.rename(folder)
                finally:
                    shutil.rmtree(scratch, ignore_errors=True)
    return folder
