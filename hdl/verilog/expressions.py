"""Prints bits as Verilog expressions.

Every operand is printed at exactly the width of its operator and every expression is unsigned,
so Verilog's rules for widths and signs never come into play.
"""

from collections import defaultdict
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import groupby
from typing import NamedTuple

from blockspike.hdl.verilog.bits import Bits, Piece, constant, ones, runs
from blockspike.hdl.verilog.graph import BITWISE, Enumeration, Memory, Net, Node, Operation
from blockspike.hdl.verilog.logic import enumeration_of
from blockspike.hdl.verilog.wires import Wires, concatenation

_MOST_PARTS = 16  # logic that is read in more separate parts gets a wire
#: What a wire of an operation's own is called, after the signal that it leads to.
_NOUNS = {"?": "choice", "+": "sum", "-": "difference", "*": "product", "read": "word"}
_NOUNS |= dict.fromkeys(("<<", ">>"), "shifted")


class Text(NamedTuple):
    text: str
    #: The outermost operator, or nothing if the text never needs brackets.
    operator: str = ""

    def within(self, chain: str = "") -> str:
        return self.text if self.operator in ("", chain) else f"({self.text})"


@dataclass(eq=False)
class _Use:
    """One place where some bits of an operation are read."""

    piece: Piece
    context: str
    enumeration: Enumeration | None
    #: Set if the operation is written out here.
    operands: list["Term"] | None = None


class Term(NamedTuple):
    """Bits that will be printed."""

    parts: list[Piece | _Use]
    enumeration: Enumeration | None


class Expressions:
    """The expressions of one module: `refer` to each, `plan`, and then ask for their `text`."""

    def __init__(self, wires: Wires, live: dict[Node, int]) -> None:
        self._wires, self._live = wires, live
        self._uses: dict[Operation, list[_Use]] = {}
        self._unplanned: list[tuple[int, Operation]] = []
        #: Operations that get wires: the operands of each run of bits.
        self._shared: dict[Operation, dict[tuple[int, int], list[Term]]] = {}
        #: The bits of each net that are read.
        self.reads: defaultdict[Net, int] = defaultdict(int)
        self.memory_names: dict[Memory, str] = {}
        #: The lines that define operations' wires, since they were last taken.
        self.new_lines: list[str] = []
        #: Bits that Verilog computes only on the way to others, such as the low bits of a sum.
        self.spare: list[str] = []

    def refer(self, bits: Bits, context: str, enumeration: Enumeration | None = None) -> Term:
        parts: list[Piece | _Use] = []
        enumeration = enumeration if len(bits.pieces) == 1 else None
        for piece in bits.pieces or constant(0, 1).pieces:
            if isinstance(piece.source, Operation):
                if piece.source not in self._uses:
                    self._uses[piece.source] = []
                    heappush(self._unplanned, (-piece.source.serial, piece.source))
                parts.append(use := _Use(piece, context, enumeration))
                self._uses[piece.source].append(use)
                continue
            if piece.source:
                self.reads[piece.source] |= ones(piece.start, piece.stop)
            parts.append(piece)
        return Term(parts, enumeration)

    def plan(self) -> None:
        """Decide which operations get wires. Readers come first, so each one's uses are known."""
        while self._unplanned:
            operation = heappop(self._unplanned)[1]
            uses = self._uses[operation]
            if self._is_written_out(operation, uses):
                for use in uses:
                    use.operands = self._operands(operation, use.piece.start, use.piece.stop, use)
                continue
            spans = list(runs(self._computed(operation)))
            if operation.memory:  # one read gives every run
                address = self._operands(operation, 0, 0, uses[0])
                self._shared[operation] = dict.fromkeys(spans, address)
            else:
                self._shared[operation] = {s: self._operands(operation, *s, uses[0]) for s in spans}

    def _computed(self, operation: Operation) -> int:
        if operation.memory:
            return self._live[operation.memory]
        mask = self._live[operation]
        return mask if operation.operator in BITWISE else ones(*operation.span(mask))

    def _is_written_out(self, operation: Operation, uses: list[_Use]) -> bool:
        if operation.operator in ("~", "==", "!=", "x") and all(
            len(bits.pieces) == 1 and not isinstance(bits.pieces[0].source, Operation)
            for bits in operation.operands
        ):
            return True
        masks = [ones(use.piece.start, use.piece.stop) for use in uses]
        if operation.operator in BITWISE:  # masks add up to their union only if none overlap
            return len(uses) <= _MOST_PARTS and sum(masks) == self._live[operation]
        return masks == [self._computed(operation)]

    def _operands(self, operation: Operation, start: int, stop: int, use: _Use) -> list[Term]:
        names = None
        if operation.operator in ("==", "!="):
            names = next(filter(None, map(enumeration_of, operation.operands)), None)
        elif operation.operator == "?" and stop - start == operation.width:
            names = use.enumeration
        return [
            self.refer(bits.window(start, stop), use.context, names)
            if operation.is_aligned(index)
            else self.refer(bits, use.context, None if operation.operator == "?" else names)
            for index, bits in enumerate(operation.operands)
        ]

    def text(self, term: Term) -> Text:
        texts: list[Text] = []
        for part in term.parts:
            piece = part.piece if isinstance(part, _Use) else part
            if piece.source is None:
                texts.append(Text(self._wires.constant(piece.start, piece.width, term.enumeration)))
                continue
            if isinstance(part, _Use) and part.operands is not None:
                once = [self._operation(piece.source, part.operands, piece.stop - piece.start)]
            else:
                if piece.source not in self._wires.of:
                    self._define(piece.source)
                once = list(map(Text, self._wires.selects(piece.source, piece.start, piece.stop)))
            texts += once * piece.width if piece.repeated else once
        if len(texts) == 1:
            return texts[0]
        repeats = ((text, len(list(run))) for (text, _), run in groupby(texts))
        return Text(concatenation(text if n == 1 else f"{{{n}{{{text}}}}}" for text, n in repeats))

    def _define(self, operation: Operation) -> None:
        shared = self._shared[operation]
        texts = [self._operation(operation, terms, b - a).text for (a, b), terms in shared.items()]
        noun = _NOUNS.get(operation.operator.split()[-1], "term")
        wires = self._wires.add(operation, f"{self._uses[operation][0].context}_{noun}", shared)
        if operation.memory and len(wires) > 1:
            self.new_lines += [f"wire {wire.declared};" for wire in wires]
            self.new_lines.append(f"assign {concatenation(w.name for w in wires)} = {texts[0]};")
        else:
            self.new_lines += [
                f"wire {w.declared} = {t};" for w, t in zip(wires, texts, strict=True)
            ]
        for span in runs(self._computed(operation) & ~self._live[operation]):
            self.spare += self._wires.selects(operation, *span)

    def _operation(self, operation: Operation, terms: list[Term], width: int) -> Text:
        operator, operands = operation.operator, [self.text(term) for term in terms]
        if operator == "x":
            return Text(f"{width}'bx")
        if operation.memory:
            brackets = "[{}]" if operation.memory.writes else "({})"
            return Text(self.memory_names[operation.memory] + brackets.format(operands[0].text))
        if operator == "?":
            select, high, low = operands
            return Text(f"{select.within()} ? {high.within()} : {low.within('?')}", "?")
        if len(operands) == 1:
            inner = f"({operands[0].text})" if operands[0].text[0] == "~" else operands[0].within()
            symbol = "-" if operator == "negate" else operator[-1]
            return Text(symbol + inner, "" if operator == "~" else operator)
        a, b = operands
        if operator == "signed >>":
            return Text(f"$unsigned($signed({a.text}) >>> {b.within()})")
        if operator.startswith("signed"):
            text = f"$signed({a.text}) {operator.split()[1]} $signed({b.text})"
            return Text(f"$unsigned({text})") if operator == "signed *" else Text(text, operator)
        chain = operator if operator in ("&", "|", "^", "+") else ""
        return Text(f"{a.within(chain)} {operator} {b.within()}", operator)
