"""The one cache. An entry's key names all that it depends on, so no entry is ever out of date.

Build each key as `digest(code_digest(...), *inputs)`. An entry lists its files' checksums, and one
that no longer matches its list counts as missing.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import platformdirs

import blockspike

Record = dict[str, Any]

_CHECKSUMS = ".checksums.json"
_RECORD = "record.json"


def digest(*parts: str | bytes) -> str:
    """A name for some content, for use as a cache key."""
    state = hashlib.sha256()
    for part in parts:
        state.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return state.hexdigest()[:24]


@cache
def code_digest(*parts: str, packages: tuple[str, ...] = ()) -> str:
    """Names these files or folders of blockspike, and the installed versions of `packages`."""
    from importlib import metadata

    paths = [Path(blockspike.__file__).parent / part for part in parts]
    files = (file for path in paths for file in (_files(path) if path.is_dir() else [path]))
    sources = (file.read_bytes() for file in files if "__pycache__" not in file.parts)
    return digest(*sources, *map(metadata.version, packages))


def cache_dir(topic: str) -> Path:
    """A folder under $BLOCKSPIKE_CACHE, or else under the user's cache folder."""
    root = os.environ.get("BLOCKSPIKE_CACHE") or platformdirs.user_cache_dir("blockspike")
    folder = Path(root).absolute() / topic
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached_folder(topic: str, key: str, fill: Callable[[Path], object]) -> Path:
    """The cache's folder for `key`, which `fill` populates once, however many processes ask."""
    folder = cache_dir(topic) / key
    if not _is_whole(folder):
        with _lock(folder):
            if not _is_whole(folder):
                _build(folder, fill)
    return folder


def cached_record(topic: str, key: str, compute: Callable[[], Record]) -> Record:
    """The JSON record for `key`, which `compute` gives once."""
    folder = cached_folder(topic, key, lambda new: _write_record(new, compute()))
    return json.loads((folder / _RECORD).read_bytes())


def stored_record(topic: str, key: str) -> Record | None:
    """The record for `key`, if the cache holds it whole."""
    folder = cache_dir(topic) / key
    with suppress(OSError):  # another process may be replacing it
        if _is_whole(folder):
            return json.loads((folder / _RECORD).read_bytes())
    return None


def store_record(topic: str, key: str, record: Record) -> None:
    """Keep `record` in place of any other, as for a result that grows."""
    folder = cache_dir(topic) / key
    with _lock(folder):
        _build(folder, lambda new: _write_record(new, record))


def _write_record(folder: Path, record: Record) -> None:
    (folder / _RECORD).write_text(json.dumps(record), encoding="utf-8")


def _lock(folder: Path) -> AbstractContextManager[object]:
    from filelock import FileLock

    return FileLock(f"{folder}.lock")


def _build(folder: Path, fill: Callable[[Path], object]) -> None:
    scratch = folder.with_name(f".partial-{folder.name}")
    shutil.rmtree(scratch, ignore_errors=True)  # what a killed run left
    scratch.mkdir()
    try:
        fill(scratch)
        sums = {str(file.relative_to(scratch)): _checksum(file) for file in _files(scratch)}
        (scratch / _CHECKSUMS).write_text(json.dumps({"files": sums}), encoding="utf-8")
        if folder.is_dir():
            shutil.rmtree(folder)
        folder.unlink(missing_ok=True)
        scratch.rename(folder)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _is_whole(folder: Path) -> bool:
    try:
        sums = json.loads((folder / _CHECKSUMS).read_bytes())["files"]
        return all(_checksum(folder / name) == sums[name] for name in sums)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
