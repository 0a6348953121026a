"""Labelled sentences or sentence pairs, from a TSV or CSV file in one of GLUE's layouts."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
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
#: A file in which a larger share of the rows lacks a text or a label is damaged.
MOST_INCOMPLETE = 0.1
HEADER_SEARCH_LINES = 20
_QUOTED_CELL = re.compile(r'(?<![^\t\n])"(?:[^"\t\n]|"")*"(?![^\t\n])')


@dataclass(frozen=True)
class Dataset:
    path: Path
    texts: list[tuple[str, ...]]
    labels: list[str]
    lines: list[int]
    #: How many rows lacked a text or a label, or had a label on which no one agreed.
    left_out: int = 0

    def first(self, rows: int | None) -> "Dataset":
        kept = slice(rows)
        return replace(
            self, texts=self.texts[kept], labels=self.labels[kept], lines=self.lines[kept]
        )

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
        header, separator, records = _table(path, text)
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}; check its quotes") from None
    names = next(names for names in TEXT_COLUMNS if set(names) <= set(header))
    label_name = next((name for name in LABEL_COLUMNS if name in header), None)
    if label_name is None:
        raise InputError(f"{path} has no label column; name one {' or '.join(LABEL_COLUMNS)}")
    _refuse_swallowed_rows(path, records, separator, len(header), header.index(label_name))
    columns = {name: header.index(name) for name in (*names, label_name)}
    whole, faults = {}, []
    for line, row in records.items():
        if any(row[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(row)} fields under {len(header)} column names; "
                "quote text that holds the separator"
            )
        if lacking := [name for name, k in columns.items() if not any(row[k : k + 1])]:
            faults.append(f"line {line}: no {lacking[0]}")
        else:
            whole[line] = [row[k] for k in columns.values()]
    if len(faults) > MOST_INCOMPLETE * len(records):
        raise InputError(
            f"{path}, {faults[0]}, and {len(faults)} of its {len(records)} rows are incomplete; "
            "fill them in or remove them"
        )
    undecided = _undecided_label({row[-1] for row in whole.values()}, names)
    kept = {line: row for line, row in whole.items() if row[-1] != undecided}
    if not kept:
        raise InputError(f"{path} has a header but no rows with a label")
    texts, labels = [tuple(row[:-1]) for row in kept.values()], [row[-1] for row in kept.values()]
    return Dataset(path, texts, labels, list(kept), len(records) - len(kept))


def _undecided_label(labels: set[str], text_columns: tuple[str, ...]) -> str | None:
    """How this file marks a row on which its labellers did not agree, as SNLI and MNLI do."""
    if text_columns[1:] and labels == {"-1", "0", "1", "2"}:
        return "-1"
    return None if "+" in labels else "-"


def _refuse_swallowed_rows(
    path: Path, records: dict[int, list[str]], separator: str, width: int, label: int
) -> None:
    """A quoted cell may span lines, but not lines that read as rows: its quote was left open."""
    labels = {_key(row[label]) for row in records.values() if row[label:]} - {""}
    for line, row in records.items():
        for inner in (part for cell in row if "\n" in cell for part in cell.split("\n")):
            cells = [cell.strip() for cell in inner.split(separator)]
            if len(cells) >= width and {_key(cells[label]), _key(cells[label - width])} & labels:
                raise _open_quote(path, line)


def _open_quote(path: Path, line: int) -> InputError:
    return InputError(
        f"{path}, line {line}: a quote is not closed, so it takes in the rows below; close it, "
        'and write a quote inside a text as ""'
    )


def _table(path: Path, text: str) -> tuple[list[str], str, dict[int, list[str]]]:
    """The column names, the separator, and the rows by the line on which each starts."""
    for skipped, line in enumerate(islice(io.StringIO(text), HEADER_SEARCH_LINES)):
        for separator in "\t,;|":
            header = [
                name.strip().lower() for name in next(csv.reader([line], delimiter=separator))
            ]
            if any(set(names) <= set(header) for names in TEXT_COLUMNS):
                # GLUE's own files are not quoted, and their sentences hold stray quotes. In one
                # that a spreadsheet saved, every quote belongs to a quoted cell.
                quoted = separator != "\t" or '"' in line or '"' not in _QUOTED_CELL.sub("", text)
                return header, separator, _rows(path, text, separator, quoted, skipped + 1)
    first = text.lstrip().partition("\n")[0]
    cells = first.split("\t")
    if len(cells) == len(COLA_HEADER) and cells[1] in ("0", "1"):
        return COLA_HEADER, "\t", _rows(path, text, "\t", False, 0)
    layouts = ", ".join(" + ".join(names) for names in TEXT_COLUMNS)
    raise InputError(
        f"{path} has no text column: it starts with {first[:60]!r}. Give it a header with a "
        f"label column and one of: {layouts}"
    )


def _rows(path: Path, text: str, separator: str, quoted: bool, skip: int) -> dict[int, list[str]]:
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    read = partial(csv.reader, delimiter=separator, quoting=quoting, skipinitialspace=True)
    lines, rows, start = io.StringIO(text).readlines(), {}, skip
    reader = read(lines[skip:])
    try:
        for row in reader:
            end = skip + reader.line_num
            if end > start + 1:  # only a well-formed quote may span lines
                next(read(lines[start:end], strict=True))
            if any(cells := [cell.strip() for cell in row]):
                rows[start + 1] = cells
            start = end
    except csv.Error:
        if skip + reader.line_num > start + 1:
            raise _open_quote(path, start + 1) from None
        raise
    return rows


def _number(label: str) -> float | None:
    try:
        number = float(label.replace(",", "."))
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _key(label: str) -> str:
    """One spelling for Positive and positive, and for 1 and 1.0."""
    number = _number(label)
    return (
        unicodedata.normalize("NFKC", label).lower().rstrip(".")
        if number is None
        else f"{number:.15g}"
    )
