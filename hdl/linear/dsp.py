"""A block's dot product in plain `*` and `+`, for an FPGA's DSP blocks and carry chains."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import add, mul
from typing import NamedTuple, Self

from amaranth import Cat, Mux, Value

from blockspike.golden.formats import Format
from blockspike.golden.linear.operands import OperandSpec
from blockspike.hdl.arith.bits import choose
from blockspike.hdl.arith.timeline import Plane, Timeline

# Estimates that steer where the registers go. Here a plane is one lane's whole signed word.
_DECODE, _MULTIPLY, _ADD = 2.0, 4.0, 2.0
#: The widest magnitude that one port of a DSP block takes, in most families.
_DSP_BITS = 17


class _Element(NamedTuple):
    format: Format
    code: Value


def _ranges(fmt: Format, code: Value) -> Value:
    return code[fmt.mantissa_bits : -1]


def _factor(fmt: Format, code: Value, signs: list[Value], shifts: list[_Element]) -> Value:
    """An element's significand as a signed word, with these signs and these elements' shifts."""
    if fmt.twos_complement:
        return code
    factor = code[: fmt.mantissa_bits]
    if fmt.hidden_bit:
        factor = Cat(factor, _ranges(fmt, code).any())
    if signs:
        factor = Mux(Cat(signs).xor(), -factor, factor)
    for its, shifter in shifts:
        factor = choose(_ranges(its, shifter), [factor.shift_left(k) for k in its.shifts])
    return factor if signs else Cat(factor, 0)


def _factors(a: _Element, b: _Element) -> tuple[Value, Value]:
    """Two words with the elements' product. `b` takes both signs, and `a` both shifts if it then
    fits a DSP block. That is half the logic of decoding each element to an integer.
    """
    signs = [code[-1] for fmt, code in (a, b) if not fmt.twos_complement]
    together = a.format.range_bits and a.format.magnitude_bits + b.format.shifts[-1] <= _DSP_BITS
    return (
        _factor(*a, signs if b.format.twos_complement else [], [a, b] if together else [a]),
        _factor(*b, signs, [] if together else [b]),
    )


def _codes(line: Timeline, name: str, codes: Value, fmt: Format) -> list[Plane]:
    codes = Value.cast(codes)
    lanes = range(len(codes) // fmt.element_bits)
    return [line.wire(f"{name}_code{k}", codes.word_select(k, fmt.element_bits)) for k in lanes]


@dataclass(frozen=True)
class PlainProducts:
    """Makes two signed factors in each lane, multiplies them and adds in a tree."""

    a: list[Plane]

    @classmethod
    def prepare(cls, line: Timeline, codes: Value, fmt: Format) -> Self:
        return cls(_codes(line, "a", codes, fmt))

    def total(self, line: Timeline, codes: Value, spec: OperandSpec) -> Plane:
        def factor(side: int, a: Value, b: Value) -> Value:
            return _factors(_Element(spec.a, a), _Element(spec.b, b))[side]

        def combine(operator: Callable[..., Value], count: int, *words: Value) -> Value:
            """As wide as `count` products can be, since a carry chain costs a LUT for each bit."""
            result, width = operator(*(word.as_signed() for word in words)), spec.sum_bits(count)
            return Cat(result, result[-1].replicate(width))[:width]

        terms = []
        for lane, pair in enumerate(zip(self.a, _codes(line, "b", codes, spec.b), strict=True)):
            factors = (
                line.gate(f"{name}_factor{lane}", _DECODE, partial(factor, side), *pair)
                for side, name in enumerate("ab")
            )
            multiply = partial(combine, mul, 1)
            terms.append(line.gate(f"product{lane}", _MULTIPLY, multiply, *factors))
        counts = [1] * len(terms)
        for index in range(len(terms) - 1):  # first in, first out makes a balanced tree
            counts = [*counts[2:], sum(counts[:2])]
            total = partial(combine, add, counts[-1])
            terms = [*terms[2:], line.gate(f"partial{index}", _ADD, total, *terms[:2])]
        return terms[0]
