"""Prints a module's own logic: its assignments, its clocked block and its memories."""

from collections.abc import Iterator, Sequence
from typing import Any

from amaranth.hdl import Shape, Value

from blockspike.hdl.verilog.expressions import Bits, Expressions, Literal
from blockspike.hdl.verilog.scopes import Scope
from blockspike.hdl.verilog.statements import Step, Write, continuous, lower, writes_in


def bit_range(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


class Body:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._expressions = Expressions(scope.nets, scope.name_of, scope.names)

    def print(self) -> None:
        """Fill the scope's `body` and `declarations`."""
        scope, statements = self._scope, self._scope.fragment.statements
        wires = list(continuous(lower(statements.get("comb", ()), scope.nets)))
        clocked = lower(statements.get("sync", ()), scope.nets)
        self._expressions.count_uses(_values_in([*wires, *clocked]))
        for write in wires:
            self._add([f"assign {self._assignment(write, '=')}"])
        if registers := list(dict.fromkeys(write.net for write in writes_in(clocked))):
            lines = list(self._steps(clocked))
            if held := [net for net in registers if not net.signal.reset_less]:
                scope.resettable.update(held)
                resets = [f"{scope.name_of(n)} <= {Literal(n.init, n.width)};" for n in held]
                lines += _block(f"if ({self._text(scope.fragment.domains['sync'].rst)})", resets)
            self._add(self._always(lines))
        for name, memory in scope.memories:
            self._add(self._memory(scope.names.claim(name), memory))

    def _add(self, lines: list[str]) -> None:
        for name, width, text in self._expressions.new_wires:
            self._scope.body.append(f"wire {bit_range(width)}{name} = {text};")
        self._expressions.new_wires.clear()
        self._scope.body += lines

    def _text(self, value: Value) -> str:
        return self._expressions.text(value, len(value) or 1).text

    def _assignment(self, write: Write, operator: str) -> str:
        name = self._expressions.context = self._scope.drive(write.net, clocked=operator == "<=")
        value = self._expressions.text(write.value, write.stop - write.start, write.offset)
        return f"{Bits(name, write.net.width, write.start, write.stop)} {operator} {value.text};"

    def _always(self, lines: list[str]) -> list[str]:
        clock = self._text(self._scope.fragment.domains["sync"].clk)
        return _block(f"always @(posedge {clock})", lines)

    def _steps(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Write):
                yield self._assignment(step, "<=")
                continue
            arms = list(step.arms)
            while arms and not any(writes_in(arms[-1][2])):
                arms.pop()
            for index, (_, condition, body) in enumerate(arms):
                self._expressions.context = "condition"
                test = "" if condition is None else f"if ({self._text(condition)})"
                yield from _block(
                    f"else {test}".strip() if index else test, list(self._steps(body))
                )
                if condition is None:
                    break

    def _memory(self, name: str, memory: Any) -> list[str]:
        """In the shape from which synthesis tools infer a RAM or ROM. A RAM starts undefined."""
        scope, data, text = self._scope, memory._data, self._text
        width, contents = Shape.cast(data._shape).width, data._init._raw
        scope.declarations.append(f"reg {bit_range(width)}{name} [0:{data._depth - 1}];")
        lines, clocked = [], []
        if any(contents) or not memory._write_ports:
            words = [f"{name}[{k}] = {Literal(word, width)};" for k, word in enumerate(contents)]
            lines += ["initial begin", "  " + " ".join(words), "end"]
        for port in memory._write_ports:
            for enable, span in _lanes(port):
                part = Bits(f"{name}[{text(port._addr)}]", width, span.start, span.stop)
                clocked.append(f"if ({text(enable)}) {part} <= {text(port._data[span])};")
        for port in memory._read_ports:
            for net in scope.nets.of(port._data):
                scope.drive(net, clocked=port._domain != "comb")
            target, word = text(port._data), f"{name}[{text(port._addr)}]"
            if port._domain == "comb":
                lines.append(f"assign {target} = {word};")
                continue
            reads = [f"{target} <= {word};"]
            for writer in (memory._write_ports[index] for index in port._transparent_for):
                same = text(writer._addr == port._addr)
                for enable, span in _lanes(writer):
                    forward = f"{text(port._data[span])} <= {text(writer._data[span])};"
                    reads.append(f"if ({text(enable)} && {same}) {forward}")
            clocked += _block(f"if ({text(port._en)})", reads)
        return lines + (self._always(clocked) if clocked else [])


def _lanes(write_port: Any) -> list[tuple[Value, slice]]:
    step = write_port._granularity
    return [(en, slice(k * step, (k + 1) * step)) for k, en in enumerate(write_port._en)]


def _values_in(steps: Sequence[Step]) -> Iterator[Value]:
    for step in steps:
        if isinstance(step, Write):
            yield step.value
        else:
            for _, condition, body in step.arms:
                yield from () if condition is None else (condition,)
                yield from _values_in(body)


def _block(head: str, lines: list[str]) -> list[str]:
    if len(lines) == 1 and not lines[0].startswith("if "):
        return [f"{head} {lines[0]}".lstrip()]
    return [f"{head} begin".lstrip(), *(f"  {line}" for line in lines), "end"]
