"""Cell libraries: the built-in one, IHP sg13g2 by download, or a user's Liberty file."""

import gzip
import hashlib
import math
import zlib
from dataclasses import dataclass
from pathlib import Path

from blockspike.support.errors import InputError, ToolError
from blockspike.support.files import cached_folder
from blockspike.synth.cells import Cell, CellReader
from blockspike.synth.generic import generic_liberty
from blockspike.synth.liberty import parse_liberty

GENERIC = "generic"
MAX_BYTES = 512 << 20

SG13G2_URL = (
    "https://raw.githubusercontent.com/IHP-GmbH/IHP-Open-PDK/"
    "5cccb161f7492697cfa52eb14dc03beb00bdca9e/"
    "ihp-sg13g2/libs.ref/sg13g2_stdcell/lib/sg13g2_stdcell_typ_1p20V_25C.lib"
)
SG13G2_SHA256 = "7677a8918689f452e80405ad16a83e744709342574f2aedcc507c2758986b396"


@dataclass(frozen=True)
class Library:
    name: str
    text: str
    volts: float
    cells: dict[str, Cell]
    #: The buffer that is assumed to drive every input: about four times the smallest one's drive.
    driving_cell: str

    @property
    def has_power_data(self) -> bool:
        pins = (pin for cell in self.cells.values() for pin in cell.pins.values())
        return self.volts > 0 and any(pin.toggle_fj for pin in pins)

    @staticmethod
    def parse(text: str) -> "Library":
        group = parse_liberty(text)
        reader = CellReader(group)
        cells = reader.cells()
        return Library(group.name, text, reader.volts, cells, _driving_cell(cells))


def load_library(source: str | Path | None = None) -> Library:
    """The library called `generic` (the default) or `sg13g2`, or that of a .lib or .lib.gz file."""
    name = str(source or GENERIC).lower()
    if name == GENERIC:
        return Library.parse(generic_liberty())
    path = download(SG13G2_URL, SG13G2_SHA256) if name == "sg13g2" else Path(str(source))
    try:
        return Library.parse(_read(path))
    except (InputError, OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"cannot use {path} as a cell library: {cause}. Give a standard-cell Liberty file "
            f"(.lib or .lib.gz), sg13g2 or {GENERIC}"
        ) from None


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


def _read(path: Path) -> str:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_BYTES + 1)
    if len(text) > MAX_BYTES:
        raise InputError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
    return text


def _driving_cell(cells: dict[str, Cell]) -> str:
    resistances = {}
    for name, cell in cells.items():
        if cell.usable and len(cell.inputs) == len(cell.outputs) == 1:
            output = cell.pins[cell.outputs[0]]
            if output.function.strip("() ") == cell.inputs[0] and output.ns_per_ff > 0:
                resistances[name] = output.ns_per_ff
    if not resistances:
        raise InputError("it has no buffer cell with a delay table")
    smallest = min(resistances, key=lambda name: cells[name].area_um2)
    if cells[smallest].area_um2 <= 0:
        raise InputError(f"the cell {smallest} has no area")
    wanted = resistances[smallest] / 4
    return min(resistances, key=lambda name: abs(math.log(resistances[name] / wanted)))
