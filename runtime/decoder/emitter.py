"""Collects a program's instructions, and hands out the memory that they work in."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from blockspike.golden.accelerator.accesses import FLOAT_BYTES
from blockspike.golden.accelerator.instructions import Floats, Instruction, Output, RowOperation
from blockspike.golden.accelerator.registers import WINDOW_ALIGNMENT
from blockspike.golden.vector.spec import Operation
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.tiling import Rows

_Item = TypeVar("_Item")


class Task(NamedTuple):
    instruction: Instruction
    #: Of the tasks that are ready, an engine takes the one with the least, and then the earliest.
    rank: int
    #: How many instructions it stands for. Only a sample has more than 1.
    times: float


class Values(NamedTuple):
    """Rows of floats."""

    address: int
    stride: int
    kind: Floats = Floats.FP32

    def at(self, row: int, column: int = 0) -> "Values":
        skipped = row * self.stride + column * FLOAT_BYTES[self.kind]
        return Values(self.address + skipped, self.stride, self.kind)

    def every(self, stride: int) -> "Values":
        return Values(self.address, stride, self.kind)

    @property
    def rows(self) -> Rows:
        return Rows(self.address, self.stride)


class Blocks(NamedTuple):
    """Where the vector engine stores encoded rows."""

    address: int
    stride: int
    piece_stride: int
    kind: Output = Output.ACTIVATIONS


class Emitter:
    """With `sampled`, one turn of each loop stands for them all, which suits an estimate."""

    def __init__(self, memory: MemoryMap, sampled: bool = False) -> None:
        self.memory, self.end = memory, memory.end
        self.tasks: list[Task] = []
        #: That of the vector engine's next tasks.
        self.rank = 0
        self._sampled, self._times = sampled, 1.0

    def each(self, items: Iterable[_Item]) -> Iterator[_Item]:
        if not self._sampled:
            yield from items
            return
        listed, outer = list(items), self._times
        self._times *= len(listed)
        yield from listed[len(listed) // 2 :][:1]
        self._times = outer

    def reserve(self, size: int) -> int:
        address = self.end
        self.end += size + -size % WINDOW_ALIGNMENT
        return address

    def floats(self, rows: int, width: int, kind: Floats = Floats.FP32) -> Values:
        """Each row begins on a beat of the bus."""
        stride = width * FLOAT_BYTES[kind]
        stride += -stride % self.memory.spec.bus_bytes
        return Values(self.reserve(rows * stride), stride, kind)

    def add(self, instruction: Instruction, rank: int = 0) -> None:
        self.tasks.append(Task(instruction, rank, self._times))

    def operate(
        self,
        operation: Operation,
        size: tuple[int, int],
        x: Values,
        y: Values | None,
        result: Values | Blocks,
        scalar: float = 1.0,
        **fields: Any,
    ) -> None:
        """`size` is rows and values in a row."""
        if y:
            fields |= {"y": y.address, "y_stride": y.stride, "y_kind": y.kind}
        if isinstance(result, Blocks):
            fields |= {"result_kind": result.kind, "piece_stride": result.piece_stride}
        instruction = RowOperation(
            operation=operation,
            rows=size[0],
            width=size[1],
            scalar=int.from_bytes(struct.pack("<f", scalar), "little"),
            x=x.address,
            x_stride=x.stride,
            x_kind=x.kind,
            result=result.address,
            result_stride=result.stride,
            **fields,
        )
        self.add(instruction, self.rank)
