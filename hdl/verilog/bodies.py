"""Prints the live part of a module's own logic: assignments, clocked blocks and memories."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from blockspike.hdl.verilog.bits import Bits, join, ones, runs, whole
from blockspike.hdl.verilog.circuits import Scope
from blockspike.hdl.verilog.expressions import Expressions, Term
from blockspike.hdl.verilog.graph import Choice, Memory, Net, Node, Step, Write, writes_in
from blockspike.hdl.verilog.wires import Wire, Wires, bit_range, concatenation, literal

_ENTRIES_A_LINE = 4


class _Target(NamedTuple):
    net: Net
    start: int
    stop: int


#: A line whose names are not yet known.
Line = list[str | Term | _Target | Memory]


class Body:
    """Made in two steps, since names depend on what every module of the circuit reads."""

    def __init__(self, scope: Scope, live: dict[Node, int]) -> None:
        self._scope, self._live = scope, live
        self.wires = Wires()
        self.expressions = Expressions(self.wires, live)
        self._memories = [memory for memory, _ in scope.memories if memory in live]
        self._blocks = [
            [["assign ", *line]] for write in scope.wires for line in self._write(write, " = ")
        ]
        for steps in (scope.clocked, *(steps for _, steps in scope.memories)):
            if lines := self._steps(steps):
                clock = self.expressions.refer(whole(scope.circuit.nets.clock), "")
                self._blocks.append([[""], *_block(["always @(posedge ", clock, ")"], lines)])

    def declare_memories(self) -> Iterator[str]:
        """In the shapes from which synthesis tools infer a RAM or a ROM."""
        for memory in self._memories:
            name = self.expressions.memory_names[memory] = self.wires.names.claim(memory.name)
            if memory.writes:
                width = self._live[memory].bit_count()
                yield f"reg {bit_range(0, width)}{name} [0:{memory.depth - 1}];"
            else:
                yield from self._table(name, memory)

    def lines(self) -> Iterator[str]:
        for block in self._blocks:
            texts = ["".join(map(self._text, line)) for line in block]
            yield from self.take_new_lines()
            yield from texts

    def take_new_lines(self) -> list[str]:
        lines, self.expressions.new_lines = self.expressions.new_lines, []
        return lines

    def _text(self, part: str | Term | _Target | Memory) -> str:
        if isinstance(part, Term):
            return self.expressions.text(part).text
        if isinstance(part, _Target):
            return concatenation(self.wires.selects(*part))
        return part if isinstance(part, str) else self.expressions.memory_names[part]

    def _table(self, name: str, memory: Memory) -> Iterator[str]:
        """A function, since a chip cannot start with contents in a memory."""
        columns = self._live[memory]
        width, digits = columns.bit_count(), max((memory.depth - 1).bit_length(), 1)
        entries = []
        for address, word in enumerate(memory.contents):
            kept = sum(
                (word & ones(start, stop)) >> start << _place(columns, start)
                for start, stop in runs(columns)
            )
            entries.append(f"{digits}'d{address}: {name} = {literal(kept, width)};")
        if memory.depth < 1 << digits:
            entries.append(f"default: {name} = {literal(0, width)};")
        index = self.wires.names.claim(f"{name}_index")
        yield f"function {bit_range(0, width)}{name}(input {bit_range(0, digits)}{index});"
        yield f"  case ({index})"
        step = _ENTRIES_A_LINE - (len(entries[-1]) > 22)
        yield from ("    " + " ".join(entries[k : k + step]) for k in range(0, len(entries), step))
        yield from ("  endcase", "endfunction")

    def _refer(self, bits: Bits, write: Write) -> Term:
        target = write.target
        if not isinstance(target, Net):
            return self.expressions.refer(bits, target.name)
        names = target.enumeration if bits.width == target.width else None
        return self.expressions.refer(bits, self._scope.name_for(target), names)

    def _write(self, write: Write, operator: str) -> Iterator[Line]:
        target, live = write.target, self._live.get(write.target, 0)
        spans = list(runs(live & write.mask))
        values = [write.value.window(a - write.start, b - write.start) for a, b in spans]
        if isinstance(target, Net):
            for span, value in zip(spans, values, strict=True):
                yield [_Target(target, *span), operator, self._refer(value, write), ";"]
        elif spans:  # a memory's words hold only their live bits
            assert isinstance(target, Memory) and write.address
            word, start = join(values), _place(live, spans[0][0])
            part = Wire("", 0, live.bit_count()).select(start, start + word.width)
            address = self._refer(write.address, write)
            yield [target, "[", address, f"]{part}{operator}", self._refer(word, write), ";"]

    def _steps(self, steps: Sequence[Step]) -> list[Line]:
        lines: list[Line] = []
        for step in steps:
            lines += self._write(step, " <= ") if isinstance(step, Write) else self._choice(step)
        return lines

    def _choice(self, choice: Choice) -> list[Line]:
        arms = [(arm, self._steps(arm.body)) for arm in choice.arms]
        while arms and not arms[-1][1]:
            arms.pop()
        if not arms:
            return []
        if choice.exclusive and arms[-1][0].condition:
            arms = [(arm, body) for arm, body in arms if body]
        context = f"{next(writes_in(arms[-1][0].body)).target.name}_condition"
        lines: list[Line] = []
        for arm, body in reversed(arms):
            if not arm.condition:
                lines = [
                    ["else ", *line] if not k else line for k, line in enumerate(_block([], body))
                ]
                rest = body
                continue
            test = self.expressions.refer(arm.condition, context)
            if body:
                rest = [*_block(["if (", test, ")"], body), *lines]
            else:
                rest = _block(["if (!(", test, "))"], rest)
            lines = [["else ", *rest[0]], *rest[1:]]
        return rest


def _place(columns: int, bit: int) -> int:
    return (columns & ones(0, bit)).bit_count()


def _block(head: Line, lines: list[Line]) -> list[Line]:
    space = " " * bool(head)
    if len(lines) == 1 and lines[0][0] not in ("if (", "if (!("):
        return [[*head, space, *lines[0]]]
    return [[*head, f"{space}begin"], *(["  ", *line] for line in lines), ["end"]]
