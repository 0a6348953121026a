"""The accelerator's commands and replies, and the rules by which it refuses a command."""

from dataclasses import dataclass, field, fields
from enum import IntEnum, IntFlag
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.tensor import BlockTensor

#: By their code in a header.
FUNCTIONS = (None, "softmax", "sigmoid", "silu", "gelu")
COUNTERS = ("busy_cycles", "array_cycles", "beats_in", "beats_out")
LARGEST_SIZE = 0xFFFF


class Opcode(IntEnum):
    LOAD = 1
    MULTIPLY = 2
    READ = 3
    COUNTERS = 4


class Start(IntEnum):
    """What a product is added to."""

    ZERO = 0
    BIAS = 1
    HELD = 2


class Destination(IntEnum):
    HOST = 0
    INPUT_BUFFER = 1
    HOLD = 2


class Status(IntFlag):
    OK = 0
    BAD_COMMAND = 1
    TOO_LARGE = 2
    BAD_LENGTH = 4
    BLOCK_OVERFLOW = 8
    FP16_OVERFLOW = 16
    FP32_OVERFLOW = 32


def _bits(width: int) -> Any:
    return field(default=0, metadata={"bits": width})


@dataclass(frozen=True)
class Header:
    """A command's first beat, lowest field first."""

    opcode: int = _bits(4)
    function: int = _bits(4)
    start: int = _bits(4)
    destination: int = _bits(4)
    #: Rows of activations, each `depth` blocks long, from input buffer address `source`.
    rows: int = _bits(16)
    depth: int = _bits(16)
    #: Results in a row.
    width: int = _bits(16)
    #: If not 0, row r keeps only its first visible + r results: a causal mask.
    visible: int = _bits(16)
    source: int = _bits(24)
    target: int = _bits(24)

    def groups(self, spec: AcceleratorSpec) -> int:
        """Words of the output buffer in a row of results."""
        return -(-self.width // spec.columns)

    def result_blocks(self, spec: AcceleratorSpec) -> int:
        return -(-self.width // spec.rows)

    def beats_in(self, spec: AcceleratorSpec) -> int:
        """The beats that follow the header."""
        if self.opcode == Opcode.MULTIPLY:
            return self.groups(spec) * (self.depth * spec.tile_beats + (self.start == Start.BIAS))
        return self.rows * self.depth if self.opcode == Opcode.LOAD else 0

    def beats_out(self, spec: AcceleratorSpec) -> int:
        """The beats that precede the status."""
        if self.opcode == Opcode.MULTIPLY:
            return self.rows * self.groups(spec) * (self.destination == Destination.HOST)
        if self.opcode == Opcode.COUNTERS:
            return len(COUNTERS)
        return self.rows * self.depth if self.opcode == Opcode.READ else 0


HEADER_FIELDS: dict[str, int] = {f.name: f.metadata["bits"] for f in fields(Header)}


@dataclass(frozen=True, eq=False)
class Command:
    header: Header
    #: LOAD: one block of floats a row.
    values: NDArray[np.float32] | None = None
    #: MULTIPLY: one row of weights, and perhaps one bias, for each result, padded to whole tiles.
    weights: BlockTensor | None = None
    bias: NDArray[np.float32] | None = None


@dataclass(frozen=True, eq=False)
class Reply:
    status: Status
    #: MULTIPLY to the host: rows of results, padded to whole words.
    results: NDArray[np.float32] | None = None
    #: READ: one block a row.
    blocks: BlockTensor | None = None


def function_codes(spec: AcceleratorSpec) -> list[int]:
    """The header codes of the functions that are built, in the nonlinear unit's order."""
    return [FUNCTIONS.index(function.name) for function in spec.nonlinear.functions]


def refusal(spec: AcceleratorSpec, header: Header, held: tuple[int, int] | None) -> Status:
    """Why the header cannot run, if it cannot. `held` is the rows and width of held sums."""
    h, multiplies = header, header.opcode == Opcode.MULTIPLY
    if h.opcode == Opcode.COUNTERS:
        return Status.OK
    if h.opcode not in list(Opcode) or not h.rows or not h.depth:
        return Status.BAD_COMMAND
    if multiplies and (
        not h.width
        or h.function not in (0, *function_codes(spec))
        or h.start not in list(Start)
        or h.destination not in list(Destination)
        or (h.start == Start.HELD and held != (h.rows, h.width))
    ):
        return Status.BAD_COMMAND
    too_large = h.source + h.rows * h.depth > spec.input_blocks
    if multiplies:
        too_large |= h.rows * h.groups(spec) > spec.output_words
        too_large |= FUNCTIONS[h.function] == "softmax" and h.width > spec.max_row
        if h.destination == Destination.INPUT_BUFFER:
            too_large |= h.target + h.rows * h.result_blocks(spec) > spec.input_blocks
    return Status.TOO_LARGE if too_large else Status.OK
