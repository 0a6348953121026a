"""Builds what the chip runs: a memory window, and instructions linked into a program."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.accesses import accesses
from blockspike.golden.accelerator.instructions import Instruction, Product, Record
from blockspike.golden.accelerator.layout import Octets, layout_of, table_image
from blockspike.golden.accelerator.registers import WINDOW_ALIGNMENT
from blockspike.golden.accelerator.spec import ADDRESS_BITS, AcceleratorSpec
from blockspike.support.errors import InputError


@dataclass(frozen=True, eq=False)
class Job:
    """One run: the window, which the chip changes in place, and where its parts begin."""

    memory: Octets
    program: int
    writable: int
    tables: int = 0

    def registers(self) -> dict[str, int]:
        pointers = {"writable": self.writable, "program": self.program, "tables": self.tables}
        return {"size": len(self.memory), **pointers}


class Window:
    """Hands out addresses. Ask for all that is only read before `begin_writable`.

    Loaded tables, if the chip has them, come first.
    """

    def __init__(self, spec: AcceleratorSpec) -> None:
        self.size = self.writable = 0
        self._contents: list[tuple[int, NDArray[Any]]] = []
        # The chip reads whole groups and whole beats, and so a little past a ragged row's end.
        self._margin = 4 * max(spec.breadth, spec.lanes)
        if spec.tables == "loaded":
            self.add(table_image(spec))

    def reserve(self, size: int) -> int:
        """The address of this many bytes of zeros."""
        address = self.size
        self.size += size + -size % WINDOW_ALIGNMENT
        if self.size + self._margin >> ADDRESS_BITS:
            raise InputError(f"the job needs more than the chip's {1 << ADDRESS_BITS - 30} GB")
        return address

    def add(self, values: NDArray[Any]) -> int:
        """The address at which these values' bytes will be."""
        self._contents.append((self.reserve(values.nbytes), values))
        return self._contents[-1][0]

    def begin_writable(self) -> None:
        self.writable = self.size

    def build(self) -> Octets:
        """The window's bytes. It lets go of what was added."""
        self.reserve(self._margin)
        memory = np.zeros(self.size, np.uint8)
        while self._contents:
            address, values = self._contents.pop()
            place(memory, address, values)
        return memory

    def job(self, program: Sequence[Record]) -> Job:
        """The window with a program at its end."""
        address = self.add(encode(program))
        return Job(self.build(), address, self.writable)


def place(memory: Octets, address: int, values: NDArray[Any]) -> None:
    memory[address : address + values.nbytes] = np.ascontiguousarray(values).view(np.uint8).ravel()


def encode(program: Sequence[Record]) -> Octets:
    return np.frombuffer(b"".join(record.encode() for record in program), np.uint8)


def link(spec: AcceleratorSpec, instructions: Sequence[Instruction]) -> list[Record]:
    """The program that does what these do one after another, while its engines overlap.

    An instruction waits for the latest ones whose memory it shares, judged by each operand's first
    and last byte. An engine's own writes stay in order, and follow its earlier reads.
    """
    layout, count = layout_of(spec), len(instructions)
    engines = np.array([not isinstance(i, Product) for i in instructions], int)
    # For each engine: the first byte, the end and the index of all that it has read, and written.
    logs = {(engine, writes): _Log(3 * count) for engine in (0, 1) for writes in (False, True)}
    touched = [accesses(layout, instruction) for instruction in instructions]
    lowest = min((found["result"].address for found in touched), default=0)
    following = [0] * (count + 1)
    firsts = [0, 0]
    for index in range(count, 0, -1):
        following[index], firsts[engines[index - 1]] = firsts[engines[index - 1]], index
    program = [Record(after_matrix=firsts[0], after_vector=firsts[1])]
    for index, (instruction, found) in enumerate(zip(instructions, touched, strict=True), 1):
        own, after = engines[index - 1], [0, 0]
        spans = [(n == "result", a.address, a.end) for n, a in found.items() if a.end > lowest]
        for writes, start, end in spans:
            rivals = [(1 - own, True), (1 - own, False) if writes else (own, True)]
            for engine, wrote in rivals:
                after[engine] = max(after[engine], logs[engine, wrote].latest(start, end))
        for writes, start, end in spans:
            logs[own, writes].add(start, end, index)
        links: dict[str, Any] = {
            "next": following[index],
            "after_matrix": after[0],
            "after_vector": after[1],
        }
        program.append(replace(cast(Record, instruction), **links))
    return program


class _Log:
    """Spans of memory, each with the latest instruction that touched it."""

    def __init__(self, capacity: int) -> None:
        self._starts, self._ends, self._indices = np.zeros((3, capacity), np.int64)
        self._slots: dict[tuple[int, int], int] = {}

    def add(self, start: int, end: int, index: int) -> None:
        slot = self._slots.setdefault((start, end), len(self._slots))
        self._starts[slot], self._ends[slot], self._indices[slot] = start, end, index

    def latest(self, start: int, end: int) -> int:
        used = slice(len(self._slots))
        overlaps = (self._starts[used] < end) & (self._ends[used] > start)
        return int(self._indices[used].max(initial=0, where=overlaps))
