"""Reads a lab's text file of times and responses, however its columns are written."""

import csv
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from blockspike.golden.ttfs.device import Floats, plain_micro
from blockspike.golden.ttfs.fit import MIN_POINTS, Trace
from blockspike.support.errors import InputError

MAX_BYTES = 64 << 20
#: In order of preference: a comma may also be a decimal mark, so it comes last.
_SEPARATORS = ("\t", ";", "|", " ", ",")
_SAMPLE_LINES = 200
# A spreadsheet's error value also starts with #, but it is a damaged cell.
_COMMENT = re.compile(r"\s*(?!#(N/A|[A-Z/0]+[!?]))(#|%|//|!|\*)+\s*")
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+|\.)?|[.,]\d+)([eE][-+]?0?\d{1,2})?", re.ASCII)
_MISSING = {"", "nan", "na", "n/a", "#n/a", "-", "--", "null"}
_WORD = re.compile(r'"[^"]*"|\S+(?:\s+(?:\([^)]*\)|\[[^]]*\]))?')
_TIME_NAME = re.compile(r"time|zeit|elapsed|^t\d*(?![a-z])")
_OTHER_NAME = re.compile(r"^(|#|n|no\.?|index|idx|point|sample|run|trial)$|^temp|^bias|^volt|^v\b")
_TIME_UNIT = re.compile(r"(?<![a-z])(?:([pnum]?)s(?:ec(?:ond)?s?)?|(min|h))(?![a-z])")


@dataclass(frozen=True)
class Measurement:
    traces: list[Trace]
    time_unit: str | None


@dataclass(frozen=True)
class _Table:
    path: Path
    #: Rows by columns, with NaN for an empty cell and throughout a column of text.
    values: Floats
    lines: list[int]
    names: list[str] | None

    def column(self, choice: str) -> int:
        """A column by its number from 1, or by its name or the start of it."""
        wanted, names = plain_micro(choice.strip()), self.names or []
        found = [k for k, name in enumerate(names) if name == wanted]
        found = found or [k for k, name in enumerate(names) if name.startswith(wanted)]
        if wanted.isdecimal():
            found = [int(wanted) - 1]
        if len(found) != 1 or found[0] not in self.numeric():
            choices = ", ".join(map(self.title, self.numeric()))
            raise InputError(f"{self.path} has no single column {choice!r}; it has {choices}")
        return found[0]

    def numeric(self) -> list[int]:
        return np.flatnonzero(~np.isnan(self.values).all(0)).tolist()

    def named(self, pattern: re.Pattern[str]) -> list[int]:
        return [k for k in self.numeric() if self.names and pattern.search(self.names[k])]

    def title(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]})" if self.names else "")


def read_measurement(
    path: Path, time_column: str | None = None, response_columns: Sequence[str] = ()
) -> Measurement:
    """Every response column is a run, and so is every stretch after which time starts again."""
    table = _read_table(path)
    candidates = [k for k in table.numeric() if k not in table.named(_OTHER_NAME)]
    clocks = table.named(_TIME_NAME) or (candidates or table.numeric())[:1]
    if time_column:
        clocks = [table.column(time_column)]
    responses = [table.column(choice) for choice in response_columns]
    if not responses:
        responses = [k for k in candidates if k not in clocks]
        responses = responses or [k for k in table.numeric() if k not in clocks]
        varying = [
            k for k in responses if np.nanmin(cells := table.values[:, k]) < np.nanmax(cells)
        ]
        responses = varying or responses
    if not responses:
        raise InputError(f"{path} has no response column; choose one with --response-column")
    traces, units = [], set()
    for response in responses:
        clock = max((k for k in clocks if k < response), default=clocks[0])
        traces += _runs(table, clock, response)
        unit = _TIME_UNIT.search(table.names[clock]) if table.names else None
        units.add(unit and (unit[2] or f"{unit[1]}s"))
    if len(units) > 1:
        raise InputError(f"the time columns of {path} differ in unit; convert them to one")
    return Measurement(traces, units.pop())


def _runs(table: _Table, clock: int, response: int) -> list[Trace]:
    rows = np.flatnonzero(~np.isnan(table.values[:, response]))
    if len(timeless := rows[np.isnan(table.values[rows, clock])]):
        raise InputError(
            f"{table.path}, line {table.lines[timeless[0]]}: a response has no time in "
            f"{table.title(clock)}; fill it in, or choose --time-column"
        )
    if np.all(np.diff(table.values[rows, clock]) <= 0):
        rows = rows[::-1]
    parts = np.split(rows, np.flatnonzero(np.diff(table.values[rows, clock]) < 0) + 1)
    name = f"{table.path}, {table.title(response)}"
    for index, part in enumerate(parts):
        starts_late = table.values[part[0], clock] > np.median(table.values[parts[0], clock])
        if len(parts) > 1 and (len(part) < MIN_POINTS or starts_late):
            raise InputError(
                f"{table.path}, line {table.lines[parts[max(index, 1)][0]]}: time goes back, but "
                "no new run starts; sort the rows by time, or choose --time-column"
            )
    return [
        Trace(
            name + (f", run {number}" if len(parts) > 1 else ""),
            table.values[part, clock],
            table.values[part, response],
        )
        for number, part in enumerate(parts, 1)
    ]


def _read_table(path: Path) -> _Table:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB; export fewer points")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = text.replace("\u2212", "-").replace("\xa0", " ").split("\n")
    sample = [line for line in lines if not _COMMENT.match(line) and line.strip()]
    sample = sample[:: len(sample) // _SAMPLE_LINES + 1]
    separator = max(_SEPARATORS, key=lambda s: sum(_is_data(_cells(line, s)) for line in sample))
    rows = {
        number: _cells(line, separator)
        for number, line in enumerate(lines, 1)
        if not _COMMENT.match(line)
    }
    data = {number: cells for number, cells in rows.items() if _is_data(cells)}
    if len(data) < MIN_POINTS:
        raise InputError(
            f"{path} has fewer than {MIN_POINTS} rows with a time and a response; save it as "
            "UTF-8 text, with numbers separated by commas, tabs, semicolons or spaces"
        )
    tally = np.bincount([k for row in data.values() for k, c in enumerate(row) if _is_number(c)])
    numeric = np.flatnonzero(tally >= max(MIN_POINTS, len(data) / 20)).tolist()
    clean = [number for number, cells in data.items() if _stray(cells, numeric) is None]
    if not numeric[1:] or not clean:
        raise InputError(f"{path} has no two columns of plain numbers; keep units in the header")
    first, width = clean[0], numeric[-1] + 1
    # A line with a number between the header and the first whole row is data, not a title.
    header = rows.get(first - 2, [])
    if len(header) == len(rows.get(first - 1, [])) >= width and all(header[k] for k in numeric):
        has_number = [any(map(_is_number, rows[first - back])) for back in (2, 1)]
        first -= has_number == [False, True]
    body = {
        number: cells
        for number, cells in rows.items()
        if first <= number <= clean[-1] and any(_is_number(cells[k]) for k in numeric if cells[k:])
    }
    values = _numbers(path, body, numeric)
    return _Table(path, values, list(body), _names(lines[: first - 1], separator, width))


def _numbers(path: Path, body: dict[int, list[str]], numeric: list[int]) -> Floats:
    values = np.full((len(body), numeric[-1] + 1), math.nan)
    marks: dict[str, int] = {}
    for row, (number, cells) in zip(values, body.items(), strict=True):
        if stray := _stray(cells, numeric):
            raise InputError(
                f"{path}, line {number}: {stray!r} is not a number; correct it, without "
                "thousands separators or units, or comment the line out with #"
            )
        for k in numeric:
            if cells[k:] and _is_number(cell := cells[k]):
                marks.setdefault("," if "," in cell else "." if "." in cell else "", number)
                row[k] = float(cell.replace(",", "."))
    if "," in marks and "." in marks:
        raise InputError(
            f"{path} has a decimal point on line {marks['.']} and a comma in a number on line "
            f"{marks[',']}; use one decimal mark and no thousands separators"
        )
    return values


def _stray(cells: list[str], numeric: list[int]) -> str | None:
    """The first cell of a numeric column that is neither a number nor empty."""
    found = (cells[k] for k in numeric if k < len(cells))
    return next((c for c in found if not _is_number(c) and c.lower() not in _MISSING), None)


def _names(above: list[str], separator: str, width: int) -> list[str] | None:
    """Column names from the last line above the data; a line of units joins the names above it."""
    lines = [_COMMENT.sub("", line, 1) if _COMMENT.match(line) else line for line in above]
    rows = [_cells(plain_micro(line), separator) for line in lines if re.search(r"\w", line)]
    rows = [row[:width] for row in rows[-2:] if len(row) >= width and sum(map(bool, row)) > 1]
    if len(rows) == 2 and any(_TIME_UNIT.fullmatch(cell.strip("()[]")) for cell in rows[1]):
        return [" ".join(pair).strip() for pair in zip(*rows, strict=True)]
    return rows[-1] if rows else None


def _cells(line: str, separator: str) -> list[str]:
    line = line.partition(" #")[0]
    if separator == " ":
        return [cell.strip('"') for cell in _WORD.findall(line)]
    if '"' in line and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_data(cells: list[str]) -> bool:
    return sum(map(_is_number, cells)) >= 2
