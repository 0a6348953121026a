"""Prints Amaranth values as Verilog expressions.

Every operand is printed at exactly the width of its operator and every expression is unsigned,
so Verilog's rules for widths and signs never come into play.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from itertools import groupby
from operator import ge, gt, le, lt
from typing import Any, NamedTuple

from amaranth.hdl import Const, Signal, Value, _ast

from blockspike.hdl.verilog.nets import Namespace, Net, Nets
from blockspike.hdl.verilog.statements import parts_within, selection_as_muxes

_BITWISE = ("&", "|", "^")
_ORDERINGS = {"<": lt, "<=": le, ">": gt, ">=": ge}
_REDUCTIONS = {"b": "|", "r|": "|", "r&": "&", "r^": "^"}


class Text(NamedTuple):
    text: str
    #: The outermost operator, or nothing if the text never needs brackets.
    operator: str = ""

    def within(self, chain: str = "") -> str:
        return self.text if self.operator in ("", chain) else f"({self.text})"


class Bits(NamedTuple):
    """Some bits of a named wire."""

    name: str
    size: int
    start: int
    stop: int

    def __str__(self) -> str:
        if self.stop - self.start == self.size:
            return self.name
        top = self.stop - 1
        return f"{self.name}[{top}]" if top == self.start else f"{self.name}[{top}:{self.start}]"


class Literal(NamedTuple):
    value: int
    width: int

    def __str__(self) -> str:
        value = self.value % (1 << self.width)
        return f"{self.width}'d{value}" if value < 256 else f"{self.width}'h{value:x}"


Piece = Text | Bits | Literal


class Expressions:
    """The expressions of one module. A subexpression that is used twice gets a wire."""

    def __init__(self, nets: Nets, name_of: Callable[[Net], str], names: Namespace) -> None:
        self._nets, self._name_of, self._names = nets, name_of, names
        self._uses: Counter[int] = Counter()
        self._muxes: dict[int, Value] = {}
        self._wires: dict[int, str] = {}
        #: Name, width and expression of each extra wire, since they were last taken.
        self.new_wires: list[tuple[str, int, str]] = []
        #: What the extra wires are named after.
        self.context = ""

    def count_uses(self, roots: Iterable[Value]) -> None:
        pending = list(roots)
        while pending:
            value = self._simplified(pending.pop())
            self._uses[id(value)] += 1
            if self._uses[id(value)] == 1 or not _is_logic(value):
                pending += _operands(value)

    def text(self, value: Value, width: int, start: int = 0) -> Text:
        """`width` bits of `value` from `start`, extended as its sign requires."""
        return _joined(self._pieces(value, start, width))

    def _simplified(self, value: Value) -> Value:
        if _is_mux(value) or not isinstance(value, _ast.SwitchValue | _ast.Part):
            return value
        if id(value) not in self._muxes:
            if isinstance(value, _ast.Part) and value.stride == 1:
                chosen = value.value >> value.offset
            else:
                chosen = selection_as_muxes(value)
            exact = (chosen | Const(0, len(value)) if len(chosen) < len(value) else chosen)[
                : len(value)
            ]
            self._muxes[id(value)] = exact.as_signed() if value.shape().signed else exact
        return self._muxes[id(value)]

    def _pieces(self, value: Any, start: int, width: int) -> list[Piece]:
        value = self._simplified(value)
        if isinstance(value, Const):
            return [Literal(value.value >> start, width)]
        size, signed = len(value), value.shape().signed
        shared = self._uses[id(value)] > 1 or id(value) in self._wires
        inline = _is_logic(value) and start == 0 and size > 0 and not shared
        if inline and (width <= size or _can_widen(value)) and not _needs_all_bits(value, width):
            return [self._logic(value, width)]
        inside = max(min(width, size - start), 0)
        if inside == width:
            return self._own_bits(value, start, start + width)
        if not signed:
            body = self._pieces(value, start, inside) if inside else []
            return [*body, Literal(0, width - inside)]
        sign = _joined(self._own_bits(value, size - 1, size))
        body = self._own_bits(value, start, start + inside) if inside else []
        return [*body, *[sign] * (width - inside)]

    def _own_bits(self, value: Any, start: int, stop: int) -> list[Piece]:
        if isinstance(value, Signal):
            covering = self._nets.covering(value, start, stop)
            return [Bits(self._name_of(net), net.width, low, high) for net, low, high in covering]
        if isinstance(value, _ast.Slice):
            return self._pieces(value.value, value.start + start, stop - start)
        if isinstance(value, _ast.Concat):
            parts = parts_within(value, start, stop)
            return [p for part, low, high, _ in parts for p in self._pieces(part, low, high - low)]
        if not _is_logic(value):  # a change of signedness
            return self._pieces(value.operands[0], start, stop - start)
        if id(value) not in self._wires:
            text = self._logic(value, len(value)).text
            self._wires[id(value)] = self._names.claim(f"{self.context}_t")
            self.new_wires.append((self._wires[id(value)], len(value), text))
        return [Bits(self._wires[id(value)], len(value), start, stop)]

    def _logic(self, value: Any, width: int) -> Text:
        if _is_mux(value):
            (_, low), (_, high) = value.cases
            select = self._reduced("|", value.test).within()
            high_text, low_text = self.text(high, width), self.text(low, width)
            return Text(f"{select} ? {high_text.within()} : {low_text.within('?')}", "?")
        operator, operands = value.operator, value.operands
        if operator in _REDUCTIONS:
            return self._reduced(_REDUCTIONS[operator], operands[0])
        if len(operands) == 1:
            operand = self.text(operands[0], width)
            if operand.text[0] in "~-":
                operand = Text(f"({operand.text})")
            return Text(operator + operand.within(), "" if operator == "~" else "negation")
        left, right = operands
        if operator in ("<<", ">>"):
            shifted, amount = self.text(left, width), self.text(right, len(right) or 1).within()
            if operator == ">>" and left.shape().signed:
                return Text(f"$unsigned($signed({shifted.text}) >>> {amount})")
            return Text(f"{shifted.within()} {operator} {amount}", operator)
        if operator in ("//", "%"):
            raise NotImplementedError("build division from its parts")
        signed = left.shape().signed or right.shape().signed
        if operator in _ORDERINGS:  # linters object to a comparison that can go only one way
            outcomes = {_ORDERINGS[operator](x, y) for x in _ends(left) for y in _ends(right)}
            if len(outcomes) == 1:
                return Text(str(Literal(outcomes.pop(), 1)))
        if operator in ("==", "!=", *_ORDERINGS):
            width = max(len(left | right), 1)
        a, b = self.text(left, width), self.text(right, width)
        if signed and operator in ("*", *_ORDERINGS):
            text = f"$signed({a.text}) {operator} $signed({b.text})"
            return Text(f"$unsigned({text})") if operator == "*" else Text(text, operator)
        chain = operator if operator in (*_BITWISE, "+") else ""
        return Text(f"{a.within(chain)} {operator} {b.within()}", operator)

    def _reduced(self, operator: str, value: Value) -> Text:
        if len(value) == 0:
            return Text(str(Literal(operator == "&", 1)))
        operand = self.text(value, len(value))
        if len(value) == 1:
            return operand
        inner = f"({operand.text})" if operand.text[0] == "~" else operand.within()
        return Text(operator + inner, "reduction")


def _ends(value: Any) -> tuple[int, ...]:
    """The least and the greatest that a value can be."""
    if isinstance(value, Const):
        return (value.value,)
    span = 1 << len(value)
    return (-span // 2, span // 2 - 1) if value.shape().signed else (0, span - 1)


def _is_mux(value: Any) -> bool:
    if not isinstance(value, _ast.SwitchValue) or len(value.cases) != 2:
        return False
    return value.cases[0][0] == ("0" * len(value.test),) and value.cases[1][0] is None


def _is_logic(value: Any) -> bool:
    """Whether the value computes something, as opposed to rearranging bits."""
    if isinstance(value, _ast.Operator):
        return value.operator not in ("u", "s")
    return isinstance(value, _ast.SwitchValue)


def _can_widen(value: Any) -> bool:
    """Whether extending the operands extends the result."""
    if _is_mux(value):
        return value.shape().signed
    return value.operator in ("+", "-", "*", "<<")


def _needs_all_bits(value: Any, width: int) -> bool:
    return not _is_mux(value) and value.operator == ">>" and width < len(value)


def _operands(value: Any) -> list[Value]:
    if isinstance(value, _ast.Operator):
        return list(value.operands)
    if isinstance(value, _ast.Slice):
        return [value.value]
    if isinstance(value, _ast.Concat):
        return list(value.parts)
    if isinstance(value, _ast.SwitchValue):
        return [value.test, *(case for _, case in value.cases)]
    return []


def _joined(pieces: list[Piece]) -> Text:
    """A concatenation, given lowest piece first, with neighbours merged and repeats counted."""
    merged: list[Piece] = []
    for piece in pieces:
        last = merged[-1] if merged else None
        if isinstance(last, Literal) and isinstance(piece, Literal):
            low = last.value % (1 << last.width)
            merged[-1] = Literal(low | piece.value << last.width, last.width + piece.width)
        elif (
            isinstance(last, Bits)
            and isinstance(piece, Bits)
            and (last.name, last.stop) == (piece.name, piece.start)
        ):
            merged[-1] = last._replace(stop=piece.stop)
        else:
            merged.append(piece)
    texts = [piece if isinstance(piece, Text) else Text(str(piece)) for piece in reversed(merged)]
    runs = [(text, len(list(run))) for text, run in groupby(texts)]
    parts = [text if n == 1 else Text(f"{{{n}{{{text.text}}}}}") for text, n in runs]
    return parts[0] if len(parts) == 1 else Text("{" + ", ".join(p.text for p in parts) + "}")
