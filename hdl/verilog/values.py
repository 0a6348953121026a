"""From Amaranth's signals and values to nets and operations."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from amaranth.hdl import Const, Format, ResetSignal, Signal, _ast

from blockspike.hdl.verilog.bits import Bits, constant, join, ones, whole
from blockspike.hdl.verilog.graph import Arm, Choice, Enumeration, Net, Unprintable
from blockspike.hdl.verilog.logic import ORDERINGS, Logic

_REDUCTIONS = {"b": "|", "r|": "|", "r&": "&", "r^": "^"}


class Nets:
    """The nets of one circuit."""

    def __init__(self) -> None:
        self.clock, self.reset = Net(1, "clk"), Net(1, "rst")
        self._of_signal: dict[int, Bits] = {}
        self.of_signals: list[Net] = []

    def of(self, signal: Signal, home: Any) -> Bits:
        if id(signal) not in self._of_signal:
            nets, start = [], 0
            for suffix, width, names in _fields(signal._format, len(signal)):
                init = signal.init >> start & ones(0, width)
                net = Net(width, signal.name, suffix, init, signal, names or _states(signal), home)
                nets.append(net)
                start += width
            self.of_signals += nets
            self._of_signal[id(signal)] = join(map(whole, nets))
        return self._of_signal[id(signal)]


def _fields(shown: Any, width: int) -> list[tuple[str, int, Enumeration | None]]:
    """The leaves of a struct, as its display format records them. Anything else is one leaf."""
    if isinstance(shown, Format.Enum):
        return [("", width, Enumeration(shown._name.rpartition(".")[2], shown._variants))]
    if isinstance(shown, Format.Struct):
        leaves = [
            (f"_{name}{suffix}", leaf_width, names)
            for name, member in shown._fields.items()
            for suffix, leaf_width, names in _fields(member, _shown_width(member))
        ]
        if leaves and sum(leaf[1] for leaf in leaves) == width:  # not so for a union
            return leaves
    return [("", width, None)]


def _shown_width(shown: Any) -> int:
    if isinstance(shown, _ast.Format):
        return sum(len(chunk[0]) for chunk in shown._chunks if not isinstance(chunk, str))
    return len(shown._value)


def _states(signal: Signal) -> Enumeration | None:
    """A state machine numbers its states from 0, and its decoder gives `NAME/number`."""
    if not signal.decoder or not signal.name.endswith("_state"):
        return None
    members = {}
    with suppress(KeyError):
        for number in range(1 << len(signal)):
            members[number] = signal.decoder(number).rpartition("/")[0]
    return Enumeration("state" if signal.name == "fsm_state" else signal.name[:-6], members)


class Values:
    """Lowers the values of one module. Signs end here: operands are extended as theirs require."""

    def __init__(self, nets: Nets, scope: Any) -> None:
        self.nets, self.scope, self.logic = nets, scope, Logic()
        #: Each value stays here with its bits, so that no other takes its id.
        self._lowered: dict[int, tuple[Bits, Any]] = {}

    def bits(self, value: Any) -> Bits:
        if isinstance(value, Signal):
            return self.nets.of(value, self.scope)
        if id(value) not in self._lowered:
            self._lowered[id(value)] = self._lower(value), value
        return self._lowered[id(value)][0]

    def resized(self, value: Any, width: int) -> Bits:
        """`width` bits of a value. Arithmetic never overflows, so it is done at that width."""
        is_arithmetic = getattr(value, "operator", None) in ("+", "-", "*", "<<")
        if is_arithmetic and width > len(value):
            return self._operator(value, width)
        bits = self.bits(value)
        return bits.resized(width, width > bits.width and value.shape().signed)

    def choice(self, test: Any, cases: Iterable[tuple[Any, Any]]) -> Choice:
        """The cases that can run. Patterns of None match anything."""
        tested, arms = self.bits(test), []
        for patterns, body in cases:
            holds = constant(1, 1) if patterns is None else self.logic.matches(tested, patterns)
            if holds.value == 1:
                arms.append(Arm((), None, body))
                break
            if holds.value is None:
                arms.append(Arm(patterns, holds, body))
        listed = [pattern for arm in arms for pattern in arm.patterns]
        return Choice(tested, arms, "-" not in "".join(listed) and len({*listed}) == len(listed))

    def _lower(self, value: Any) -> Bits:
        if isinstance(value, Const):
            return constant(value.value, len(value))
        if isinstance(value, _ast.Slice):
            return self.bits(value.value).window(value.start, value.stop)
        if isinstance(value, _ast.Concat):
            return join(map(self.bits, value.parts))
        if isinstance(value, _ast.Operator):
            return self._operator(value, len(value))
        if isinstance(value, _ast.Part):
            return self._part(value)
        if isinstance(value, _ast.SwitchValue):
            return self._selection(value)
        if isinstance(value, ResetSignal) and value.domain == "sync":
            return whole(self.nets.reset)
        raise Unprintable(f"{value!r} cannot be printed")

    def _operator(self, value: Any, width: int) -> Bits:
        logic, operator, (first, *others) = self.logic, value.operator, value.operands
        if operator in ("u", "s"):
            return self.bits(first)
        if operator in _REDUCTIONS:
            return logic.reduction(_REDUCTIONS[operator], self.bits(first))
        if operator in ("//", "%"):
            raise Unprintable("division cannot be printed; build it from its parts")
        if operator in ("<<", ">>"):
            operator = "signed >>" if operator == ">>" and first.shape().signed else operator
            return logic.shift(operator, self.resized(first, width), self.bits(others[0]))
        if operator in ("==", "!=", *ORDERINGS):
            width, signed = _common_shape(first, others[0])
            a, b = (self.resized(operand, width) for operand in value.operands)
            return logic.compare(operator, a, b, signed)
        operands = [self.resized(operand, width) for operand in value.operands]
        if operator in ("&", "|", "^"):
            return logic.bitwise(operator, *operands)
        if operator == "~":
            return logic.invert(*operands)
        if not others:
            operator = "negate"
        elif operator == "*" and value.shape().signed:
            operator = "signed *"  # the same bits, but synthesis then drops the extension
        elif operator != "*" and operands[1].value == 0:
            return operands[0]
        return logic.make(operator, width, *operands)

    def _part(self, part: Any) -> Bits:
        signed, width = part.value.shape().signed, part.width
        if part.stride == 1:
            extended = self.resized(part.value, max(len(part.value), width))
            operator = "signed >>" if signed else ">>"
            return self.logic.shift(operator, extended, self.bits(part.offset)).window(0, width)
        starts = list(word_starts(part))
        extended = self.resized(part.value, len(part.value) + width)
        words = [(patterns, extended.window(start, start + width)) for patterns, start in starts]
        return self._one_of(part.offset, words, extended.window(len(part.value), extended.width))

    def _selection(self, selection: Any) -> Bits:
        width, test = len(selection), self.bits(selection.test)
        cases = [(patterns, self.resized(case, width)) for patterns, case in selection.cases]
        if [patterns for patterns, _ in cases] == [("0" * test.width,), None]:  # a Mux
            return self.logic.mux(self.logic.reduction("|", test), cases[1][1], cases[0][1])
        return self._one_of(selection.test, cases, constant(0, width))

    def _one_of(self, test: Any, cases: Sequence[tuple[Any, Bits]], otherwise: Bits) -> Bits:
        choice = self.choice(test, cases)
        return self.logic.choose(choice, [arm.body for arm in choice.arms], otherwise)


def word_starts(part: Any) -> Iterator[tuple[tuple[str], int]]:
    """The pattern of each offset that selects some of a value's bits, and the first of them."""
    digits = len(part.offset)
    for index in range(min(-(-len(part.value) // part.stride), 1 << digits)):
        yield (f"{index:0{digits}b}"[:digits],), index * part.stride


def _common_shape(a: Any, b: Any) -> tuple[int, bool]:
    shapes = a.shape(), b.shape()
    signed = any(shape.signed for shape in shapes)
    return max(shape.width + (signed and not shape.signed) for shape in shapes), signed
