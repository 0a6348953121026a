"""A design as a graph. Each node is a vector, and knows which bits its own bits depend on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

from blockspike.hdl.verilog.bits import Bits, ones

Sources = Iterator[tuple["Node", int]]

#: Operators whose bit k depends only on bit k of each operand, a multiplexer's select aside.
BITWISE = ("~", "&", "|", "^", "?", "x")
#: Operators whose bits depend on the operands' bits at and below their own place.
CARRYING = ("+", "-", "*", "signed *", "negate", "<<")
RIGHT_SHIFTS = (">>", "signed >>")

_serials = count()


class Unprintable(NotImplementedError):
    """A design for which the printer has no faithful Verilog."""


@dataclass(eq=False)
class Node:
    width: int
    #: The order of creation, so an operator comes after its operands.
    serial: int = field(default_factory=_serials.__next__, init=False)

    def sources(self, mask: int, clocked: bool) -> Sources:
        """What the bits in `mask` depend on: within a cycle, or also across one if `clocked`."""
        raise NotImplementedError


@dataclass(eq=False)
class Write:
    """`value` goes to the target's bits from `start`; for a memory, in the word at `address`."""

    target: "Store"
    start: int
    value: Bits
    address: Bits | None = None
    #: The conditions that decide whether it happens.
    guards: tuple[Bits, ...] = ()

    @property
    def mask(self) -> int:
        return ones(self.start, self.start + self.value.width)


class Arm(NamedTuple):
    patterns: Sequence[str]
    #: None always holds.
    condition: Bits | None
    #: Steps; or within an expression, its bits.
    body: Any


@dataclass
class Choice:
    """The first arm whose condition holds runs. That is the first whose patterns match `test`."""

    test: Bits
    arms: list[Arm]
    #: Whether the patterns are distinct numbers, so that their order does not matter.
    exclusive: bool


Step = Write | Choice


def writes_in(steps: Iterable[Step]) -> Iterator[Write]:
    for step in steps:
        if isinstance(step, Write):
            yield step
        else:
            for arm in step.arms:
                yield from writes_in(arm.body)


@dataclass(eq=False)
class Store(Node):
    """A node that is written: at each edge of `clock` if it has one, and otherwise always."""

    name: str
    writes: list[Write] = field(default_factory=list, init=False)
    clock: Bits | None = field(default=None, init=False)

    def sources(self, mask: int, clocked: bool) -> Sources:
        if self.clock and not clocked:
            return
        for write in self.writes:
            if part := mask & write.mask:
                yield from write.value.sources(part >> write.start)
                for bits in (*write.guards, write.address, self.clock):
                    yield from bits.sources() if bits else ()


class Enumeration(NamedTuple):
    name: str
    members: dict[int, str]


@dataclass(eq=False)
class Net(Store):
    """A signal, or one field of a struct signal."""

    #: The field's path within the signal, such as `_exponent`.
    suffix: str = ""
    init: int = 0
    signal: Any = None
    enumeration: Enumeration | None = None
    #: The first module that mentions it, and the one that drives it. Inputs have no driver.
    home: Any = None
    driver: Any = None


@dataclass(eq=False)
class Memory(Store):
    """Words that are written, or else a table of `contents`. A mask selects bits of every word."""

    depth: int = 0
    contents: Sequence[int] = ()


@dataclass(eq=False)
class Operation(Node):
    """Operands are as wide as the result, but for selects, shift amounts, addresses, and the
    operands of comparisons and reductions.
    """

    operator: str
    operands: tuple[Bits, ...]
    #: What the operator `read` reads.
    memory: Memory | None = None

    def span(self, mask: int) -> tuple[int, int]:
        """The bits that Verilog must compute to give those in `mask`."""
        start, stop = (mask & -mask).bit_length() - 1, mask.bit_length()
        if self.operator in CARRYING:
            return 0, stop
        if self.operator in RIGHT_SHIFTS:
            return start, min(stop + ones(0, self.operands[1].width), self.width)
        return start, stop

    def is_aligned(self, index: int) -> bool:
        """Whether an operand's bits line up with the result's."""
        if self.operator in BITWISE:
            return self.operator != "?" or index > 0
        if self.operator in ("<<", *RIGHT_SHIFTS):
            return index == 0
        return self.operator in CARRYING

    def sources(self, mask: int, clocked: bool) -> Sources:
        if self.memory:
            yield self.memory, mask
        if self.operator not in BITWISE:
            mask = ones(*self.span(mask))
        for index, operand in enumerate(self.operands):
            yield from operand.sources(mask if self.is_aligned(index) else -1)


@dataclass(eq=False)
class Instance(Node):
    """The outputs, side by side, of one use of a repeated circuit."""

    name: str
    circuit: Any
    inputs: Bits
    #: The nets that it drives.
    outputs: Bits

    def sources(self, mask: int, clocked: bool) -> Sources:
        return self.inputs.sources(self.circuit.inputs_behind(mask, clocked))
