"""Labelled sentences or sentence pairs, from a TSV or CSV file in one of GLUE's layouts."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from blockspike.support.errors import InputError

TEXT_COLUMNS = [
    ("sentence1", "sentence2"),
    ("#1 string", "#2 string"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("premise", "hypothesis"),
    ("text1", "text2"),
    ("sentence",),
    ("text",),
]
LABEL_COLUMNS = ["label", "gold_label", "is_duplicate", "quality", "score"]
#: CoLA's files have no header.
COLA_HEADER = ["source", "label", "mark", "sentence"]
HEADER_SEARCH_LINES = 20
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"\t\n]|"")*"(?![^\t\n])')


@dataclass(frozen=True)
class Dataset:
    path: Path
    texts: list[tuple[str, ...]]
    labels: list[str]
    lines: list[int]

    def targets(self, classes: Sequence[str] | None) -> list[float]:
        """Each row's class number, or with no classes its score. Classes go by name or number."""
        numbers = {_key(name): float(index) for index, name in enumerate(classes or ())}
        if not any(_number(name) is not None for name in numbers):
            numbers |= {str(index): float(index) for index in range(len(numbers))}
        targets = []
        for line, label in zip(self.lines, self.labels, strict=True):
            target = _number(label) if classes is None else numbers.get(_key(label))
            if target is None:
                wanted = "a number" if classes is None else f"one of {', '.join(numbers)}"
                raise InputError(
                    f"{self.path}, line {line}: the label {label!r} is not {wanted}; correct it, "
                    "or train with --labels to name the teacher's classes in order"
                )
            targets.append(target)
        return targets

    def classes(self) -> list[str] | None:
        """The classes that the labels suggest, or None if they are scores."""
        names = sorted({_key(label) for label in self.labels})
        numbers = [number for name in names if (number := _number(name)) is not None]
        if len(numbers) < len(names):
            return names
        if all(number.is_integer() for number in numbers):
            return sorted(names, key=float)
        return None


def read_dataset(path: Path) -> Dataset:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 TSV or CSV") from None
    try:
        header, rows = _table(path, text)
        records = [(line, row) for line, row in rows if any(row)]
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}; check its quotes") from None
    names = next(names for names in TEXT_COLUMNS if set(names) <= set(header))
    label_name = next((name for name in LABEL_COLUMNS if name in header), None)
    if label_name is None:
        raise InputError(f"{path} has no label column; name one {' or '.join(LABEL_COLUMNS)}")
    if not records:
        raise InputError(f"{path} has a header but no rows")
    columns = {name: header.index(name) for name in (*names, label_name)}
    for line, row in records:
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(row)} fields under {len(header)} column names; "
                "quote text that holds the separator"
            )
        for name, column in columns.items():
            if column >= len(row) or not row[column]:
                raise InputError(f"{path}, line {line}: no {name}; fill it in or remove the row")
    return Dataset(
        path,
        [tuple(row[columns[name]] for name in names) for _, row in records],
        [row[columns[label_name]] for _, row in records],
        [line for line, _ in records],
    )


def _table(path: Path, text: str) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The column names, and the numbered rows below them."""
    for skipped, line in enumerate(islice(io.StringIO(text), HEADER_SEARCH_LINES)):
        for separator in "\t,;|":
            header = [
                name.strip().lower() for name in next(csv.reader([line], delimiter=separator))
            ]
            if any(set(names) <= set(header) for names in TEXT_COLUMNS):
                # GLUE's own files are not quoted, and their sentences hold stray quotes. In one
                # that a spreadsheet saved, every quote belongs to a quoted cell.
                quoted = separator != "\t" or '"' in line or '"' not in _QUOTED_CELL.sub("", text)
                return header, _rows(text, separator, quoted, skipped + 1)
    first = text.lstrip().partition("\n")[0]
    cells = first.split("\t")
    if len(cells) == len(COLA_HEADER) and cells[1] in ("0", "1"):
        return COLA_HEADER, _rows(text, "\t", False, 0)
    layouts = ", ".join(" + ".join(names) for names in TEXT_COLUMNS)
    raise InputError(
        f"{path} has no text column: it starts with {first[:60]!r}. Give it a header with a "
        f"label column and one of: {layouts}"
    )


def _rows(text: str, separator: str, quoted: bool, skip: int) -> Iterator[tuple[int, list[str]]]:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    lines = islice(io.StringIO(text), skip, None)
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
    for row in reader:
        yield skip + reader.line_num, [cell.strip() for cell in row]


def _number(label: str) -> float | None:
    try:
        number = float(label.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _key(label: str) -> str:
    """One spelling for Positive and positive, and for 1 and 1.0."""
    number = _number(label)
    return label.lower() if number is None else f"{number:.15g}"
