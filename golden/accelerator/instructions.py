"""The accelerator's instructions, and the faults that stop a program.

A program is an array of 64-byte records. Record 0 is a header. Each other record belongs to the
matrix engine or to the vector engine, and the two engines run side by side. Addresses and strides
are in bytes, and addresses count from the BASE register.
"""

from dataclasses import dataclass, field, fields
from enum import IntEnum
from functools import cache
from typing import Any, ClassVar, Self

from blockspike.golden.accelerator.spec import ADDRESS_BITS, AcceleratorSpec
from blockspike.golden.nonlinear.functions import SOFTMAX, Function
from blockspike.golden.vector.spec import Operation
from blockspike.support.errors import InputError

RECORD_BYTES = 64
INDEX_BITS = 24
STRIDE_BITS = 28
MOST_ROWS = (1 << 16) - 1
MOST_WIDTH = (1 << 24) - 1


class Fault(IntEnum):
    NONE = 0
    BAD_INSTRUCTION = 1
    TOO_LARGE = 2
    OUT_OF_BOUNDS = 3
    BUS_ERROR = 4
    BLOCK_OVERFLOW = 5
    FP16_OVERFLOW = 6
    FP32_OVERFLOW = 7


class Weights(IntEnum):
    """How a product's second operand lies in memory."""

    PACKED = 0
    KEYS = 1
    VALUES = 2


class Start(IntEnum):
    """What a product is added to: nothing, one FP32 row for all, or an FP32 row for each."""

    ZERO = 0
    BIAS = 1
    ROWS = 2


class Sums(IntEnum):
    """How a product is stored. SCORES is FP16 in which infinities are left for softmax to judge."""

    FP32 = 0
    FP16 = 1
    SCORES = 2


class Floats(IntEnum):
    """The type of a vector operand."""

    NONE = 0
    FP32 = 1
    FP16 = 2
    BF16 = 3


class Output(IntEnum):
    """How a vector result is stored."""

    FP32 = 0
    ACTIVATIONS = 1
    PROBABILITIES = 2
    KEYS = 3
    VALUE_CODES = 4
    VALUE_SCALES = 5


def _bits(width: int, default: int = 0) -> Any:
    return field(default=default, metadata={"bits": width})


@dataclass(frozen=True, kw_only=True, slots=True)
class Record:
    """Fields run from bit 0 up, after four bits of opcode. In the header, the two `after` fields
    name each engine's first instruction. An index of 0 means none.
    """

    OPCODE: ClassVar[int] = 1
    #: The index of this engine's next instruction, which must be greater than this one's.
    next: int = _bits(INDEX_BITS)
    #: For each engine, the index of an earlier instruction that must have finished.
    after_matrix: int = _bits(INDEX_BITS)
    after_vector: int = _bits(INDEX_BITS)

    @classmethod
    @cache
    def widths(cls) -> dict[str, int]:
        return {f.name: f.metadata["bits"] for f in fields(cls)}

    def encode(self) -> bytes:
        word = 0
        for name, bits in reversed(self.widths().items()):
            if not 0 <= (value := int(getattr(self, name))) < 1 << bits:
                raise InputError(f"an instruction's {name} has {bits} bits, too few for {value}")
            word = word << bits | value
        return (word << 4 | self.OPCODE).to_bytes(RECORD_BYTES, "little")

    @classmethod
    def decode(cls, record: bytes) -> Self | None:
        """None if the record has another opcode."""
        word, opcode = divmod(int.from_bytes(record, "little"), 16)
        found = {}
        for name, bits in cls.widths().items():
            word, found[name] = divmod(word, 1 << bits)
        return cls(**found) if opcode == cls.OPCODE else None

    def is_in_order(self, index: int) -> bool:
        """Waits point back and links forward, so that no program can hang."""
        return max(self.after_matrix, self.after_vector) < index and not 0 < self.next <= index


@dataclass(frozen=True, kw_only=True, slots=True)
class Product(Record):
    """result = start + inputs @ weights.T, on the matrix engine. `layout.py` has the layouts."""

    OPCODE: ClassVar[int] = 2
    weights_kind: int = _bits(2)
    start_kind: int = _bits(2)
    result_kind: int = _bits(2)
    rows: int = _bits(16)
    #: Items in a row of inputs.
    depth: int = _bits(16)
    #: Results in a row.
    width: int = _bits(24)
    inputs: int = _bits(ADDRESS_BITS)
    #: From the rows' items at one depth to those at the next.
    inputs_stride: int = _bits(STRIDE_BITS)
    weights: int = _bits(ADDRESS_BITS)
    #: From one group of results' first tile to the next group's.
    group_stride: int = _bits(STRIDE_BITS)
    #: From a tile to the next in its group. Packed weights follow each other, and ignore it.
    tile_stride: int = _bits(STRIDE_BITS)
    start: int = _bits(ADDRESS_BITS)
    start_stride: int = _bits(STRIDE_BITS)
    result: int = _bits(ADDRESS_BITS)
    result_stride: int = _bits(STRIDE_BITS)

    def refusal(self, spec: AcceleratorSpec) -> Fault:
        kinds = max(self.weights_kind, self.start_kind, self.result_kind)
        if kinds > 2 or not (self.rows and self.depth and self.width):
            return Fault.BAD_INSTRUCTION
        if self.rows > spec.output_words or self.rows * self.depth > spec.input_items:
            return Fault.TOO_LARGE
        return Fault.NONE


@dataclass(frozen=True, kw_only=True, slots=True)
class RowOperation(Record):
    """result = operation(function(x), y, scalar), row by row, on the vector engine."""

    OPCODE: ClassVar[int] = 3
    #: One of the vector unit's, up to CENTRE. The engine makes any reduction's pass by itself.
    operation: int = _bits(3)
    #: 0 for none, or 1 plus the nonlinear unit's code. A function rounds x to FP16.
    function: int = _bits(4)
    x_kind: int = _bits(2, Floats.FP32)
    #: Without y, ADD takes 0 and the other operations take 1.
    y_kind: int = _bits(2)
    result_kind: int = _bits(3)
    rows: int = _bits(16)
    width: int = _bits(24)
    #: Softmax only. If not 0, row r keeps its first visible + r values, and y is 0 beyond them.
    visible: int = _bits(24)
    #: The bits of an FP32 value.
    scalar: int = _bits(32, 0x3F800000)
    x: int = _bits(ADDRESS_BITS)
    x_stride: int = _bits(STRIDE_BITS)
    y: int = _bits(ADDRESS_BITS)
    y_stride: int = _bits(STRIDE_BITS)
    result: int = _bits(ADDRESS_BITS)
    result_stride: int = _bits(STRIDE_BITS)
    #: From one item, strip or scale of a row to its next. FP32 results ignore it.
    piece_stride: int = _bits(STRIDE_BITS)

    def nonlinear(self, spec: AcceleratorSpec) -> Function | None:
        return (None, *spec.nonlinear.functions)[self.function]

    def refusal(self, spec: AcceleratorSpec) -> Fault:
        if (
            not (self.rows and self.width and self.x_kind)
            or self.operation > Operation.CENTRE
            or self.result_kind not in outputs(spec)
            or self.function > len(spec.nonlinear.functions)
            or (self.visible and self.nonlinear(spec) is not SOFTMAX)
        ):
            return Fault.BAD_INSTRUCTION
        too_long = self.nonlinear(spec) is SOFTMAX and self.width > spec.max_row
        return Fault.TOO_LARGE if too_long else Fault.NONE


Instruction = Product | RowOperation
ENGINES: dict[str, type[Instruction]] = {"matrix": Product, "vector": RowOperation}


def outputs(spec: AcceleratorSpec) -> list[Output]:
    """The ways in which this chip can store a vector result."""
    return [kind for kind in Output if kind == Output.FP32 or encoding(kind) in spec.encodings]


def encoding(kind: int) -> str:
    """The key in `AcceleratorSpec.encodings` for a result that is stored as blocks."""
    return "values" if kind >= Output.VALUE_CODES else Output(kind).name.lower()


def function_code(spec: AcceleratorSpec, name: str | None) -> int:
    return 0 if name is None else 1 + spec.nonlinear.code(name)
