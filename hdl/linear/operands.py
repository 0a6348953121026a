"""A block's elements, taken apart into planes for multiplication."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_

from amaranth import Cat, Const, Value

from blockspike.golden.formats import Format
from blockspike.hdl.arith.timeline import AND, FAN_OUT, Plane, Timeline


@dataclass(frozen=True)
class Operand:
    """Each plane has one bit a lane; lists of planes are lowest first."""

    format: Format
    #: None in two's complement, where the significand's top plane has negative weight.
    sign: Plane | None
    significand: list[Plane]
    #: The range field. A small float's subnormals are given range 1, whose step they share.
    range: list[Plane]


def element_fields(fmt: Format) -> dict[str, tuple[int, int]]:
    """The manifest's names for an element's bits."""
    m, top = fmt.mantissa_bits, fmt.element_bits - 1
    if fmt.twos_complement:
        return {"integer": (top, 0)}
    middle = {"exponent" if fmt.hidden_bit else "flag": (top - 1, m)} if fmt.range_bits else {}
    return {"sign": (top, top), **middle, **({"mantissa": (m - 1, 0)} if m else {})}


def scale_fields(fmt: Format) -> dict[str, tuple[int, int]]:
    """The manifest's names for a scale's bits."""
    n = fmt.scale.mantissa_bits
    return {"exponent": (n + fmt.exponent_bits - 1, n), **({"mantissa": (n - 1, 0)} if n else {})}


def split(line: Timeline, name: str, codes: Value, fmt: Format) -> Operand:
    codes, width, m = Value.cast(codes), fmt.element_bits, fmt.mantissa_bits

    def plane(label: str, place: int) -> Plane:
        return line.wire(f"{name}_{label}", Cat(codes[k] for k in range(place, len(codes), width)))

    mantissa = [plane(f"mantissa{k}", k) for k in range(m)]
    ranges = [plane(f"range{k}", m + k) for k in range(fmt.range_bits)]
    sign = plane("sign", width - 1)
    if fmt.twos_complement:
        return Operand(fmt, None, [*mantissa, sign], [])
    if fmt.hidden_bit:
        mantissa.append(line.gate(f"{name}_normal", AND, lambda *r: reduce(or_, r), *ranges))
        if len(ranges) == 1:  # ranges 0 and 1 share a step
            return Operand(fmt, sign, mantissa, [])
        ranges[0] = line.gate(
            f"{name}_odd_range", AND, lambda low, *high: low | ~reduce(or_, high), *ranges
        )
    return Operand(fmt, sign, mantissa, ranges)


def one_hot(
    line: Timeline, name: str, planes: Sequence[Plane], values: Sequence[int]
) -> dict[int, Plane]:
    """For each of the only values that the planes can spell, where they spell it."""
    selects = {}
    for value in values:
        needed = list(range(len(planes)))
        for place in range(len(planes)):  # drop each bit that the others make redundant
            rest = [k for k in needed if k != place]
            mask = sum(1 << k for k in rest)
            if rest and all((value ^ other) & mask for other in values if other != value):
                needed = rest
        literals = [planes[k] if value >> k & 1 else ~planes[k] for k in needed]
        selects[value] = line.gate(
            f"{name}{value}", AND + FAN_OUT, lambda *bits: reduce(and_, bits), *literals
        )
    return selects


def shift(
    line: Timeline, name: str, word: Mapping[int, Plane], selects: Mapping[int, Plane]
) -> dict[int, Plane]:
    """A word's planes, by place, moved up by the selected amount."""
    shifted, zero = {}, Plane(Const(0, len(word[min(word)])))
    for place in range(min(word) + min(selects), max(word) + max(selects) + 1):
        pairs = [
            (selects[k], word[place - k]) for k in reversed(list(selects)) if place - k in word
        ]
        shifted[place] = line.select(f"{name}{place}", pairs) if pairs else zero
    return shifted


def range_values(fmt: Format) -> range:
    """The values that an operand's range planes can spell."""
    return range(fmt.hidden_bit, 1 << fmt.range_bits) if fmt.shifts[-1] else range(1)


def range_selects(line: Timeline, name: str, operand: Operand) -> dict[int, Plane]:
    """The operand's own shift, one-hot by amount."""
    selects = one_hot(line, name, operand.range, range_values(operand.format))
    return {operand.format.shifts[value]: select for value, select in selects.items()}


def as_integer(line: Timeline, name: str, operand: Operand) -> list[Plane]:
    """The significand with its shift applied."""
    if not operand.range:
        return operand.significand
    selects = range_selects(line, f"{name}_range_is", operand)
    return list(shift(line, name, dict(enumerate(operand.significand)), selects).values())
