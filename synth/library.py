"""Cell libraries: the built-in one, IHP sg13g2 by download, or a user's Liberty files."""

import gzip
import hashlib
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from blockspike.support.cache import cached_folder, digest
from blockspike.support.errors import InputError, ToolError
from blockspike.synth.cells import Cell, CellReader, WireLoad, is_special
from blockspike.synth.generic import generic_liberty
from blockspike.synth.liberty import Group, parse_liberty

GENERIC = "generic"
MAX_BYTES = 512 << 20
#: Power-gating and probe cells that their library does not mark as such.
SPECIAL_CELLS = ("*lpflow_*", "*probe*", "*sparecell*")
_TEMPLATES = ("lu_table_template", "power_lut_template")

SG13G2_URL = (
    "https://raw.githubusercontent.com/IHP-GmbH/IHP-Open-PDK/"
    "5cccb161f7492697cfa52eb14dc03beb00bdca9e/"
    "ihp-sg13g2/libs.ref/sg13g2_stdcell/lib/sg13g2_stdcell_typ_1p20V_25C.lib"
)
SG13G2_SHA256 = "7677a8918689f452e80405ad16a83e744709342574f2aedcc507c2758986b396"


@dataclass(frozen=True)
class Library:
    name: str
    #: One Liberty text for the tools, without the cells that may not be used.
    text: str
    volts: float
    cells: dict[str, Cell]
    wire_load: WireLoad
    #: The names of the buffers, smallest first.
    buffers: tuple[str, ...]

    @property
    def driving_cell(self) -> str:
        """The buffer that is taken to drive every input: about four times the smallest's drive."""
        cells = {name: self.cells[name] for name in self.cells if name in self.buffers}
        slopes = {name: cell.pins[cell.outputs[0]].ns_per_ff for name, cell in cells.items()}
        wanted = slopes[self.buffers[0]] / 4
        return min(slopes, key=lambda name: abs(math.log(slopes[name] / wanted)))

    @property
    def has_power_data(self) -> bool:
        pins = (pin for cell in self.cells.values() for pin in cell.pins.values())
        return self.volts > 0 and any(pin.toggle_fj for pin in pins)

    @cached_property
    def digest(self) -> str:
        return digest(self.text)

    @staticmethod
    def parse(text: str, dont_use: Sequence[str] = ()) -> "Library":
        return _merge([_File("the library", text)], dont_use)


def load_library(*sources: str | Path | None, dont_use: Sequence[str] = ()) -> Library:
    """The library called `generic` (the default) or `sg13g2`, or .lib and .lib.gz files as one.

    Cells whose names match a `dont_use` pattern, such as `*_1`, are left out.
    """
    files = {}
    for source in [str(source) for source in sources if source] or [GENERIC]:
        if source.lower() == GENERIC:
            text = generic_liberty()
        else:
            path = download(SG13G2_URL, SG13G2_SHA256) if source.lower() == "sg13g2" else source
            with _naming(source):
                text = _read(Path(path))
        if text not in files:
            with _naming(source):
                files[text] = _File(source, text)
    with _naming(" and ".join(file.source for file in files.values())):
        return _merge(list(files.values()), dont_use)


def download(url: str, sha256: str) -> Path:
    """The cached copy of a file with this checksum, fetched on first use."""

    def fetch(folder: Path) -> None:
        from http.client import HTTPException
        from urllib.request import urlopen

        remedy = "fetch the file yourself and give its path to --liberty (LIB= in make)"
        try:
            with urlopen(url, timeout=30) as response:
                content = response.read(MAX_BYTES)
        except (OSError, HTTPException) as error:
            raise ToolError(f"cannot download {url}: {error}; {remedy}") from None
        if hashlib.sha256(content).hexdigest() != sha256:
            raise ToolError(f"{url} does not have the pinned SHA-256 {sha256}; {remedy}")
        (folder / "cells.lib").write_bytes(content)

    return cached_folder("libraries", sha256, fetch) / "cells.lib"


@contextmanager
def _naming(source: str) -> Iterator[None]:
    try:
        yield
    except (InputError, OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot use {source} as a cell library: {cause}. Give the Liberty files (.lib or "
            f".lib.gz) of one standard-cell library at one corner, or sg13g2 or {GENERIC}"
        ) from None


def _read(path: Path) -> str:
    packed = path.suffix.lower() == ".gz"
    size = path.stat().st_size
    if packed and 4 <= size <= MAX_BYTES:
        with path.open("rb") as raw:  # a gzip file ends with the size of its text
            raw.seek(-4, os.SEEK_END)
            if int.from_bytes(raw.read(), "little") > MAX_BYTES:
                raise InputError(f"it is cut short, or larger than the limit of {_limit()}")
    if size <= MAX_BYTES:
        with (gzip.open if packed else open)(
            path, "rt", encoding="utf-8-sig", errors="replace"
        ) as file:
            text = file.read(MAX_BYTES + 1)
        if len(text) <= MAX_BYTES:
            return text
    raise InputError(f"it is larger than the limit of {_limit()}")


def _limit() -> str:
    return f"{MAX_BYTES >> 20} MiB"


class _File:
    def __init__(self, source: str, text: str) -> None:
        self.source, self.text = source, text
        self.group = parse_liberty(text)
        self.reader = CellReader(self.group)

    def texts(self, groups: list[Group], prefix: str) -> Iterator[str]:
        """The groups' text, with this file's templates renamed apart from other files'."""
        names = {template.name for template in self.group.each(*_TEMPLATES)}

        def rename(found: re.Match[str]) -> str:
            return f"({prefix}{found[1]}) {{" if found[1] in names else found[0]

        for group in groups:
            yield re.sub(r'\(\s*"?(\w+)"?\s*\)\s*\{', rename, self.text[group.start : group.end])


def _merge(files: list[_File], dont_use: Sequence[str]) -> Library:
    """The first file's settings, with the usable cells of all."""
    files = sorted(files, key=lambda file: (file.reader.wire_load() is None, file.group.name))
    _check_agreement(files)
    names = [cell.name for file in files for cell in file.group.each("cell")]
    for pattern in dont_use:
        if not any(_matches(name, [pattern]) for name in names):
            raise InputError(f"--dont-use {pattern} matches no cell (* stands for any text)")

    def usable(cell: Group) -> bool:
        three_state = any("three_state" in pin.attributes for pin in cell.each("pin"))
        unwanted = _matches(cell.name, [*SPECIAL_CELLS, *dont_use])
        return not (three_state or unwanted or is_special(cell))

    first, pieces, position = files[0], [], 0
    for cell in first.group.each("cell"):
        if not usable(cell):
            pieces.append(first.text[position : cell.start])
            position = cell.end
    pieces.append(first.text[position : first.group.end - 1])
    cells: dict[str, Cell] = {}
    for number, file in enumerate(files):
        kept = [cell for cell in file.group.each("cell") if usable(cell)]
        cells |= {cell.name: file.reader.cell(cell) for cell in kept}
        if number:
            groups = [*file.group.each(*_TEMPLATES), *kept]
            pieces += (f"{text}\n" for text in file.texts(groups, f"file{number}_"))
    return Library(
        " + ".join(file.group.name for file in files),
        "".join(pieces) + "}\n",
        first.reader.volts,
        cells,
        first.reader.wire_load() or WireLoad(),
        _buffers(cells),
    )


def _check_agreement(files: list[_File]) -> None:
    first, seen = files[0], dict[str, str]()
    for file in files:
        settings = [(name, first.reader.units[name], x) for name, x in file.reader.units.items()]
        for name, ours, theirs in [
            *settings,
            ("nom_voltage", first.reader.volts, file.reader.volts),
        ]:
            if not math.isclose(ours, theirs):
                one, other = (f.group.attributes.get(name, "not given") for f in (first, file))
                raise InputError(
                    f"their units or corners disagree: {name} is {one} in {first.source} "
                    f"but {other} in {file.source}"
                )
        for cell in file.group.each("cell"):
            if seen.setdefault(cell.name, file.source) != file.source:
                raise InputError(f"both {seen[cell.name]} and {file.source} define {cell.name}")


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name.lower(), pattern.lower()) for pattern in patterns)


def _buffers(cells: dict[str, Cell]) -> tuple[str, ...]:
    names = []
    for name, cell in cells.items():
        if len(cell.inputs) == len(cell.outputs) == 1:
            output = cell.pins[cell.outputs[0]]
            if output.function.strip("() ") == cell.inputs[0] and output.ns_per_ff > 0:
                names.append(name)
    if not names:
        raise InputError("it has no buffer cell with a delay table; repeat --liberty for each file")
    names.sort(key=lambda name: cells[name].area_um2)
    if cells[names[0]].area_um2 <= 0:
        raise InputError(f"the cell {names[0]} has no area")
    return tuple(names)
