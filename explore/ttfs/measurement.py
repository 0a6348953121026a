"""A lab's files of times and responses, as runs of a decay and the device that fits them."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from blockspike.explore.ttfs.table import TIME_NAME, Table, read_table, time_unit_in
from blockspike.golden.ttfs.device import Floats, plain_micro, split_duration
from blockspike.golden.ttfs.fit import MIN_POINTS, Fit, Trace, fit_device
from blockspike.support.errors import InputError

_INDEX_NAME = re.compile(r"#|n|no\.?|index|idx|point|sample|run|trial", re.IGNORECASE)
#: What may differ between the names of two runs.
_RUN_MARK = re.compile(r"\.?\d+|(?<=run )[a-z]\b|(?<=trial )[a-z]\b")
#: A new run starts at least this share of the last one's fall above where that one ended.
_RECOVERY = 0.25


@dataclass(frozen=True, kw_only=True)
class Reading:
    """How to read a file. A column is given by its number from 1, its name, or the start of it."""

    time_column: str | None = None
    response_columns: Sequence[str] = ()
    #: The time between rows, such as 2us, in place of a time column.
    time_step: str | None = None
    time_unit: str | None = None
    encoding: str = "utf-8"


@dataclass(frozen=True)
class Run:
    trace: Trace
    time_unit: str | None
    #: The file, columns and lines that it came from.
    source: dict[str, Any]


def fit_files(
    paths: Sequence[Path], reading: Reading, start: float = -math.inf, end: float = math.inf
) -> tuple[Fit, list[Run]]:
    runs = [run for path in paths for run in read_runs(path, reading)]
    units = sorted(filter(None, {reading.time_unit, *(run.time_unit for run in runs)}))
    if units[1:]:
        named = " and ".join(units)
        raise InputError(f"time is given in both {named}; the files and --time-unit must agree")
    return fit_device([run.trace for run in runs], next(iter(units), None), start, end), runs


def read_runs(path: Path, reading: Reading) -> list[Run]:
    """Every response column is a run, and so is every stretch after which time starts again."""
    if reading.time_step and reading.time_column:
        raise InputError("give --time-column or --time-step, not both")
    table = read_table(path, reading.encoding, least_columns=1 if reading.time_step else 2)
    named = any(table.names.values())
    # A blank name that comes first is a data frame's index.
    plain = [
        k
        for k, name in table.names.items()
        if not _INDEX_NAME.fullmatch(name) and (name or k or not named)
    ]
    clocks = [k for k, name in table.names.items() if TIME_NAME.search(name)]
    if reading.time_column:
        clocks = [_column(table, reading.time_column)]
    elif not reading.time_step:
        clocks = clocks or (plain if plain[1:] else list(table.columns))[:1]
    responses = [_column(table, choice) for choice in reading.response_columns]
    responses = responses or _responses(table, [k for k in plain if k not in clocks])
    runs: list[Run] = []
    for response in responses:
        clock = None
        if not reading.time_step:
            clock = max((k for k in clocks if k < response), default=clocks[0])
        runs += _runs(table, clock, response, reading.time_step or "")
    return runs


def _column(table: Table, choice: str) -> int:
    wanted = plain_micro(choice.strip())
    names = {k: plain_micro(name) for k, name in table.names.items()}
    found = [k for k in names if wanted == str(k + 1)]
    found = found or [k for k, name in names.items() if name == wanted]
    found = found or [k for k, name in names.items() if name.startswith(wanted)]
    if len(found) != 1:
        choices = ", ".join(map(table.title, names))
        raise InputError(f"{table.path} has no single column {choice!r}; it has {choices}")
    return found[0]


def _responses(table: Table, candidates: list[int]) -> list[int]:
    """The columns that vary. Several are runs only if they are unnamed or named alike."""
    columns = table.columns
    chosen = [k for k in candidates if len(np.unique(columns[k][~np.isnan(columns[k])])) > 1]
    chosen = chosen or candidates[:1]
    kinds = {_RUN_MARK.sub("", plain_micro(table.names[k])).replace(" ", "") for k in chosen}
    if len(kinds) != 1:
        raise InputError(
            f"it is not clear what decays in {table.path}; choose with --response-column from "
            + ", ".join(map(table.title, chosen or columns))
        )
    return chosen


def _runs(table: Table, clock: int | None, response: int, time_step: str) -> Iterator[Run]:
    values = table.columns[response]
    if clock is None:
        step, unit = split_duration(time_step, "time step")
        times = step * np.arange(len(values), dtype=np.float64)
    else:
        times, unit = table.columns[clock], time_unit_in(table.names[clock])
    timing = f"a step of {time_step}" if clock is None else table.title(clock)
    for rows in _stretches(table, times, values, timing):
        first, last = sorted(table.lines[row] for row in rows[[0, -1]])
        name = f"{table.path}, lines {first} to {last}, {table.title(response)} against {timing}"
        source = {
            "file": str(table.path),
            "time_column": None if clock is None else clock + 1,
            "time_name": None if clock is None else table.names[clock],
            "response_column": response + 1,
            "response_name": table.names[response],
            "lines": [first, last],
            "points": len(rows),
        }
        yield Run(Trace(name, times[rows], values[rows]), unit, source)


def _stretches(table: Table, times: Floats, values: Floats, timing: str) -> list[Any]:
    """The rows of each run, in time order."""
    rows = np.flatnonzero(~np.isnan(values))
    if not len(rows):
        raise InputError(f"{table.path} has an empty column; choose with --response-column")
    if len(timeless := rows[np.isnan(times[rows])]):
        raise InputError(
            f"{table.path}, line {table.lines[timeless[0]]}: a response has no time in {timing}; "
            "fill it in, or choose --time-column"
        )
    if np.all(np.diff(times[rows]) <= 0):
        rows = rows[::-1]
    parts = np.split(rows, np.flatnonzero(np.diff(times[rows]) < 0) + 1)
    for before, after in pairwise(parts):
        fall, rise = values[[before[0], after[0]]] - values[before[-1]]
        recovers = rise * np.sign(fall) > _RECOVERY * abs(fall)
        starts_late = times[after[0]] > np.median(times[before])
        if min(len(before), len(after)) < MIN_POINTS or starts_late or not recovers:
            raise InputError(
                f"{table.path}, line {table.lines[after[0]]}: time goes back in {timing}, but no "
                "new run starts; sort the rows, or give another --time-column or a --time-step"
            )
    return parts
