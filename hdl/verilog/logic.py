"""Makes operations. Equal ones are made once, and those that constants decide are not made."""

from collections.abc import Sequence
from functools import reduce
from operator import ge, gt, le, lt

from blockspike.hdl.verilog.bits import Bits, constant, join, ones, whole
from blockspike.hdl.verilog.graph import Choice, Enumeration, Memory, Net, Operation

ORDERINGS = {"<": lt, "<=": le, ">": gt, ">=": ge}
_LONGEST_CHAIN = 4  # a choice among more numbers becomes a balanced tree


class Logic:
    """The operations of one module."""

    def __init__(self) -> None:
        self._made: dict[tuple[object, ...], Bits] = {}

    def make(
        self, operator: str, width: int, *operands: Bits, memory: Memory | None = None
    ) -> Bits:
        key = (operator, width, operands, memory)
        if (made := self._made.get(key)) is None:
            made = self._made[key] = whole(Operation(width, operator, operands, memory))
        return made

    def invert(self, a: Bits) -> Bits:
        inner = a.pieces[0].source if a.pieces else None
        if isinstance(inner, Operation) and inner.operator == "~" and a == whole(inner):
            return inner.operands[0]
        return self.make("~", a.width, a) if a.value is None else constant(~a.value, a.width)

    def bitwise(self, operator: str, a: Bits, b: Bits) -> Bits:
        for known, other in ((a, b), (b, a)):
            if known.value == 0:
                return known if operator == "&" else other
            if known.value == ones(0, a.width):
                return self.invert(other) if operator == "^" else (other, known)[operator == "|"]
        return self.make(operator, a.width, a, b)

    def reduction(self, operator: str, a: Bits) -> Bits:
        if (value := a.value) is not None:
            results = {"|": value != 0, "&": value == ones(0, a.width), "^": value.bit_count()}
            return constant(results[operator], 1)
        return a if a.width == 1 else self.make(f"reduce {operator}", 1, a)

    def compare(self, operator: str, a: Bits, b: Bits, signed: bool = False) -> Bits:
        if operator in ORDERINGS:  # linters object to a comparison that can go only one way
            ends = ((x, y) for x in _ends(a, signed) for y in _ends(b, signed))
            if len(outcomes := {ORDERINGS[operator](x, y) for x, y in ends}) == 1:
                return constant(outcomes.pop(), 1)
            return self.make(f"signed {operator}" if signed else operator, 1, a, b)
        if a.value is not None and b.value is not None:
            return constant((a.value == b.value) == (operator == "=="), 1)
        return self.make(operator, 1, a, b)

    def shift(self, operator: str, a: Bits, amount: Bits) -> Bits:
        if amount.value is None:
            return self.make(operator, a.width, a, amount)
        places = min(amount.value, a.width)
        if operator == "<<":
            return join([constant(0, places), a]).window(0, a.width)
        return a.resized(a.width + places, operator != ">>").window(places, a.width + places)

    def mux(self, select: Bits, high: Bits, low: Bits) -> Bits:
        if select.value is not None or high == low:
            return high if select.value else low
        if high.width == 1 and high.value is not None:
            gate = select if high.value else self.invert(select)
            return self.bitwise("&|"[high.value], gate, low)
        if low.width == 1 and low.value is not None:
            gate = self.invert(select) if low.value else select
            return self.bitwise("&|"[low.value], gate, high)
        return self.make("?", high.width, select, high, low)

    def matches(self, test: Bits, patterns: Sequence[str]) -> Bits:
        terms = [constant(0, 1)]
        for pattern in patterns:
            fixed = [(k, int(digit)) for k, digit in enumerate(reversed(pattern)) if digit != "-"]
            bits = test if len(fixed) == test.width else join(test.bit(k) for k, _ in fixed)
            wanted = sum(digit << place for place, (_, digit) in enumerate(fixed))
            if bits.width == 1 and not enumeration_of(bits):
                terms.append(bits if wanted else self.invert(bits))
            else:
                terms.append(self.compare("==", bits, constant(wanted, bits.width)))
        return reduce(lambda a, b: self.bitwise("|", a, b), terms)

    def choose(self, choice: Choice, values: Sequence[Bits], otherwise: Bits) -> Bits:
        """The value that goes with the arm that runs."""
        arms = list(zip(choice.arms, values, strict=True))
        if arms and arms[-1][0].condition is None:
            otherwise = arms.pop()[1]
        if choice.exclusive:
            arms = [(arm, value) for arm, value in arms if value != otherwise]
        if choice.exclusive and len(arms) > _LONGEST_CHAIN and not enumeration_of(choice.test):
            table = {int(pattern, 2): value for arm, value in arms for pattern in arm.patterns}
            for select in map(choice.test.bit, range(choice.test.width)):
                table = {
                    k: self.mux(
                        select, table.get(2 * k + 1, otherwise), table.get(2 * k, otherwise)
                    )
                    for k in sorted({key >> 1 for key in table})
                }
            return table.get(0, otherwise)
        for arm, value in reversed(arms):
            assert arm.condition
            otherwise = self.mux(arm.condition, value, otherwise)
        return otherwise


def enumeration_of(bits: Bits) -> Enumeration | None:
    """The names of the values of a vector that is one whole state or enumerated signal."""
    net = bits.pieces[0].source if bits.pieces else None
    return net.enumeration if isinstance(net, Net) and bits == whole(net) else None


def _ends(bits: Bits, signed: bool) -> tuple[int, int]:
    """The least and the greatest that a vector can be, given its constant bits."""
    least = unknown = base = 0
    for piece in bits.pieces:
        if piece.source is None:
            least |= piece.start << base
        else:
            unknown |= ones(base, base + piece.width)
        base += piece.width
    sign = 1 << base - 1 if signed and base else 0
    least = (least & ~sign) - ((least | unknown) & sign)
    return least, least + unknown
