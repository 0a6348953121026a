"""Tables of SRAM macros: IHP's, or a user's own."""

import csv
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from blockspike.support.errors import InputError
from blockspike.synth.library import Library

MAX_BYTES = 1 << 20
_COUNTS = ("ports", "words", "bits")
_FIGURES = ("area_um2", "access_ns_typ", "read_pj_typ", "write_pj_typ", "leakage_nw_typ")
COLUMNS = ("macro", *_COUNTS, *_FIGURES)
_FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False, "": False}


@dataclass(frozen=True)
class Macro:
    name: str
    ports: int
    words: int
    bits: int
    area_um2: float
    access_ns: float
    read_pj: float
    write_pj: float
    leakage_nw: float
    #: Whether it can write part of a word.
    bit_mask: bool


@dataclass(frozen=True)
class MacroTable:
    name: str
    macros: tuple[Macro, ...]


def default_macros(library: Library) -> MacroTable | None:
    """IHP's macros, if the cells are of that process too. The built-in library's are."""
    names = library.name.lower().split(" + ")
    if not all(name.startswith(("sg13g2", "blockspike_generic")) for name in names):
        return None
    text = files(__package__).joinpath("sg13g2_macros.csv").read_text(encoding="utf-8")
    if "slow" in library.name:
        text = text.replace("access_ns_typ,access_ns_slow", "access_ns_fast,access_ns_typ")
    return MacroTable("sg13g2", parse_macros(text))


def load_macros(path: str | Path) -> MacroTable:
    try:
        with Path(path).open(encoding="utf-8-sig", newline="") as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) > MAX_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
        return MacroTable(Path(path).name, parse_macros(text))
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text; save it as CSV UTF-8"
    except (InputError, OSError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise InputError(f"cannot use {path} as a table of SRAM macros: {cause}")


def parse_macros(text: str) -> tuple[Macro, ...]:
    """The rows below the header, whose cells are parted by commas, semicolons or tabs."""
    lines = text.splitlines()
    headers = [
        (len(set(COLUMNS) & set(names)), -line, separator, names)
        for separator in ",;\t"
        for line, cells in _rows(lines, separator)
        for names in [[re.sub(r"[\s-]+", "_", cell.lower()) for cell in cells]]
    ]
    _, line, separator, names = max(headers, default=(0, 0, ",", []))
    if missing := [column for column in COLUMNS if column not in names]:
        raise InputError(f"its header lacks {', '.join(missing)}; it needs {','.join(COLUMNS)}")
    if twice := [column for column in (*COLUMNS, "bit_mask") if names.count(column) > 1]:
        raise InputError(f"its header has {twice[0]} twice")
    macros = []
    for number, cells in _rows(lines, separator):
        if number > -line and any(cells) and not cells[0].startswith("#"):
            try:
                if any(cells[len(names) :]):
                    raise InputError("it has more cells than the header")
                macros.append(_macro(dict(zip(names, cells, strict=False))))
            except InputError as error:
                raise InputError(f"line {number}: {error}") from None
    if not macros:
        raise InputError("it has no macros below its header")
    return tuple(macros)


def _rows(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each line is read alone, so that an unclosed quote cannot swallow the others."""
    for number, line in enumerate(lines, 1):
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise InputError(f"line {number}: {error}") from None
        yield number, [cell.strip() for cell in cells]


def _macro(row: dict[str, str]) -> Macro:
    def number(column: str) -> float:
        text = row.get(column, "")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if column in _COUNTS and not (1 <= value < 1 << 31 and value.is_integer()):
            raise InputError(f"{column} must be a whole number from 1, not {text[:40]!r}")
        least = "above 0" if column in _FIGURES[:2] else "from 0"
        if not 0 <= value < 1e12 or (least == "above 0" and not value):
            raise InputError(f"{column} must be a number {least}, such as 3.5, not {text[:40]!r}")
        return value

    mask = row.get("bit_mask", "").lower().removesuffix(".0")
    if mask not in _FLAGS:
        raise InputError(f"bit_mask must be 0 or 1, not {mask[:40]!r}")
    if not row.get("macro"):
        raise InputError("the macro has no name")
    ports, words, bits = (int(number(column)) for column in _COUNTS)
    area, access, read, write, leakage = map(number, _FIGURES)
    return Macro(row["macro"], ports, words, bits, area, access, read, write, leakage, _FLAGS[mask])
