"""Records cached by the content of all that they depend on."""

import json
from collections.abc import Callable
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

import blockspike
from blockspike.golden.traffic import Traffic
from blockspike.support.files import cache_dir, cached_folder, digest, write_json

Record = dict[str, Any]


def cached_record(topic: str, key: str, compute: Callable[[], Record]) -> Record:
    folder = cached_folder(topic, key, lambda new: write_json(new / "record.json", compute()))
    return json.loads((folder / "record.json").read_bytes())


def stored_record(topic: str, key: str) -> Record | None:
    path = cache_dir(topic) / key / "record.json"
    return json.loads(path.read_bytes()) if path.exists() else None


@cache
def source_digest(*parts: str) -> str:
    """Names the Python code in these files or folders of the package."""
    paths = [Path(blockspike.__file__).parent / part for part in parts]
    files = (file for path in paths for file in sorted(path.rglob("*.py")) or [path])
    return digest(*(file.read_bytes() for file in files))


@cache
def generator_digest() -> str:
    """Names all the code between a spec and its record, so a hit need not emit the design."""
    code = source_digest("golden", "hdl", "synth", "support", "sim_tests/harness", "explore/sweep")
    return digest(code, *map(metadata.version, ("amaranth", "pyosys", "cocotb")))


def traffic_digest(traffic: Traffic) -> str:
    return digest(
        *(
            part
            for stream, beats in traffic.items()
            for field, values in beats.items()
            for part in (stream, field, np.asarray(values, np.int64).tobytes())
        )
    )
