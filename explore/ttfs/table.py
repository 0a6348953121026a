"""Finds the one table of numbers in a lab's text file. No row in it or next to it is dropped."""

import csv
import math
import re
from collections import Counter
from dataclasses import dataclass
from itertools import groupby, zip_longest
from pathlib import Path

import numpy as np

from blockspike.golden.ttfs.device import Floats, plain_micro
from blockspike.golden.ttfs.fit import MIN_POINTS
from blockspike.support.errors import InputError

MAX_BYTES = 64 << 20
TIME_NAME = re.compile(r"(?<!life)time|zeit|elapsed|^t\d*(?![a-z])", re.IGNORECASE)
#: In order of preference: a comma may also be a decimal mark, so it comes last.
_SEPARATORS = ("\t", ";", "|", " ", ",")
_SAMPLE_LINES = 200
# A spreadsheet's error value also starts with #, but it is a damaged cell.
_COMMENT = re.compile(r"\s*(?!#(N/A|[A-Z/0]+[!?]))(#|%|//|!|\*)+\s*")
# Instruments write 9.9E37 for an overload.
_NUMBER = re.compile(
    r"[-+]?(?!9[.,]9\d*[eE]\+?0?37)(\d{1,99}([.,]\d+|\.)?|[.,]\d+)([eE][-+]?0?\d{1,2})?", re.ASCII
)
_MISSING = {"", "nan", "na", "n/a", "#n/a", "-", "--", "null"}
_WORD = re.compile(r'"[^"]*"|\S+(?:\s+(?:\([^)]{0,40}\)|\[[^]]{0,40}\]))?')
_TIME_UNIT = re.compile(
    r"(?:^|[(\[/_,]|(?<![\d)])[ -])(?:([pnum]?)s(?:ec(?:ond)?s?)?|(min|h))(?![a-z])"
)

Rows = dict[int, list[str]]


@dataclass(frozen=True)
class Table:
    path: Path
    #: The columns of numbers, by their place from 0, with NaN for an empty cell.
    columns: dict[int, Floats]
    #: Empty where the file gives none.
    names: dict[int, str]
    lines: list[int]

    def title(self, column: int) -> str:
        return f"column {column + 1}" + (f" ({self.names[column]})" if self.names[column] else "")


def time_unit_in(name: str) -> str | None:
    unit = _TIME_UNIT.search(plain_micro(name))
    return unit and (unit[2] or f"{unit[1]}s")


def read_table(path: Path, encoding: str, least_columns: int) -> Table:
    lines = _lines(path, encoding)
    separator = _separator(lines, least_columns)
    rows: Rows = {}
    comments: Rows = {}
    for number, line in enumerate(lines, 1):
        mark = _COMMENT.match(line)
        if any(cells := _cells(line[mark.end() if mark else 0 :], separator)):
            (comments if mark else rows)[number] = cells
    layout = _layout(rows, least_columns)
    whole = [number for number, cells in rows.items() if layout.is_whole(cells)]
    if len(whole) < MIN_POINTS or len(layout.numeric) < least_columns:
        raise InputError(
            f"{path} has fewer than {MIN_POINTS} rows with a time and a response; separate plain "
            "numbers by commas, tabs, semicolons or spaces, or give --time-step if it has no times"
        )
    header, first = _top(layout, rows, comments, whole[0])
    body = _body(layout, {n: cells for n, cells in rows.items() if n >= first}, header)
    names = [" ".join(parts).strip() for parts in zip_longest(*header, fillvalue="")]
    named = {k: "".join(names[k : k + 1]) for k in layout.numeric}
    return Table(path, _numbers(path, layout, body, len(names)), named, list(body))


@dataclass(frozen=True)
class _Layout:
    """What the table's rows look like."""

    numeric: list[int]
    least: int
    #: The word that starts every row, as in the files of some parameter analysers.
    tag: str | None

    def cells(self, row: list[str]) -> list[str]:
        return [row[k] if k < len(row) else "" for k in self.numeric]

    def stray(self, row: list[str]) -> str | None:
        """The first cell that no row of the table may hold."""
        if self.tag and row[0] != self.tag:
            return row[0]
        strays = (c for c in self.cells(row) if not _is_number(c) and c.lower() not in _MISSING)
        return next(strays, None)

    def numbers(self, row: list[str]) -> int:
        return sum(map(_is_number, self.cells(row)))

    def is_whole(self, row: list[str]) -> bool:
        return self.numbers(row) >= self.least and self.stray(row) is None

    def starts_as_row(self, row: list[str]) -> bool:
        return row[0] == self.tag if self.tag else _is_number(self.cells(row)[0])

    def is_wide(self, row: list[str]) -> bool:
        return sum(map(bool, self.cells(row))) >= min(len(self.numeric), 2)

    def names_time(self, row: list[str]) -> bool:
        # Runs may be named by numbers, but a single number is a setting's value.
        named = any(map(TIME_NAME.search, self.cells(row)))
        return named and self.is_wide(row) and self.numbers(row) != 1


def _layout(rows: Rows, least: int) -> _Layout:
    data = [cells for cells in rows.values() if _count_numbers(cells) >= least]
    starts = Counter(cells[0] for cells in data if cells[0].isalpha())
    tag = next((word for word, count in starts.items() if 2 * count > len(data)), None)
    data = [cells for cells in data if tag in (None, cells[0])]
    tally = Counter(k for cells in data for k, cell in enumerate(cells) if _is_number(cell))
    enough = max(MIN_POINTS, len(data) / 20)
    return _Layout(sorted(k for k, count in tally.items() if count >= enough), least, tag)


def _top(layout: _Layout, rows: Rows, comments: Rows, first: int) -> tuple[list[list[str]], int]:
    """The header's lines, and the line of the first row, which may be a damaged one."""
    above = sorted((n, cells) for n, cells in (rows | comments).items() if n < first)
    while above:
        number, cells = above.pop()
        if layout.names_time(cells):
            return [cells], first
        if layout.stray(cells) is None or any(map(_NUMBER.match, layout.cells(cells))):
            near = number == first - 1 or layout.starts_as_row(cells)
            first = number if near and number in rows else first
        elif above and layout.names_time(names := above[-1][1]):
            if any(map(time_unit_in, cells)):
                return [names, cells], first
            return [names], number if number in rows and layout.is_wide(cells) else first
        elif layout.is_wide(cells):
            return [cells], first
    return [], first


def _body(layout: _Layout, rows: Rows, header: list[list[str]]) -> Rows:
    """The rows, without the notes that stand apart below them or above a repeat of the header."""
    body: Rows = {}
    for is_header, group in groupby(rows, lambda number: rows[number] in header):
        numbers = [] if is_header else list(group)
        last = max((number for number in numbers if layout.is_whole(rows[number])), default=0)
        for number in numbers:
            adjoins = number - 1 in body and layout.is_wide(rows[number])
            if number <= last or adjoins or layout.starts_as_row(rows[number]):
                body[number] = rows[number]
    return body


def _numbers(path: Path, layout: _Layout, body: Rows, named: int) -> dict[int, Floats]:
    values = np.full((len(body), len(layout.numeric)), math.nan)
    marks: dict[str, int] = {}
    for row, (number, cells) in zip(values, body.items(), strict=True):
        if (stray := layout.stray(cells)) is not None:
            raise InputError(
                f"{path}, line {number}: {stray[:40]!r} is not a number; write it without "
                "thousands separators or units, or as nan, or comment the line out with #"
            )
        if _count_numbers(cells[max(named, layout.numeric[-1] + 1) :]):
            raise InputError(
                f"{path}, line {number} has more numbers than the table has columns; remove any "
                "thousands separator, or comment the line out with #"
            )
        for place, cell in enumerate(layout.cells(cells)):
            if _is_number(cell):
                marks.setdefault("," if "," in cell else "." if "." in cell else "", number)
                row[place] = float(cell.replace(",", "."))
    if "," in marks and "." in marks:
        raise InputError(
            f"{path} has a decimal point on line {marks['.']} and a comma in a number on line "
            f"{marks[',']}; use one decimal mark and no thousands separators"
        )
    return dict(zip(layout.numeric, values.T, strict=True))


def _lines(path: Path, encoding: str) -> list[str]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MB; export fewer points")
    try:
        text = path.read_text(encoding=encoding)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text; save it as UTF-8, or name its encoding, such as "
            "--encoding cp1252 or --encoding utf-16"
        ) from None
    except LookupError:
        raise InputError(f"--encoding {encoding!r} is unknown; try cp1252 or utf-16") from None
    return text.removeprefix("\ufeff").replace("\u2212", "-").replace("\xa0", " ").split("\n")


def _separator(lines: list[str], least: int) -> str:
    """The first that makes about as many rows of numbers as any: damage must not change it."""
    sample = [line for line in lines if line.strip() and not _COMMENT.match(line)]
    sample = sample[:: len(sample) // _SAMPLE_LINES + 1]
    counts = {s: sum(_count_numbers(_cells(x, s)) >= least for x in sample) for s in _SEPARATORS}
    if 2 * sum(", " in line or " ," in line for line in sample) > len(sample):
        counts[" "] = 0
    # Alone on a line, 3,5 is one number, unless commas also separate the names.
    if least == 1 and re.match(r"[^\d\t;|][^\t;|]*,\s*[^\d\s]", "".join(sample[:1])):
        return ","
    return next(s for s, count in counts.items() if 2 * count >= max(counts.values()))


def _cells(line: str, separator: str) -> list[str]:
    line = re.split(r" #(?= |$)", line, maxsplit=1)[0]
    if separator == " ":
        return [cell.strip('"') for cell in _WORD.findall(line)]
    if '"' in line and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    else:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _count_numbers(cells: list[str]) -> int:
    return sum(map(_is_number, cells))
