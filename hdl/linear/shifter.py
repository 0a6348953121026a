"""Shifting each lane's product by its operands' ranges, and inverting it where it is negative.

A word is a mapping from places to planes. Selects are one-hot: a plane for each amount.
"""

from collections.abc import Iterable, Mapping
from functools import reduce
from operator import and_, or_, xor

from blockspike.hdl.arith.heap import BitHeap
from blockspike.hdl.arith.timeline import AND, AND_OR, XOR, Plane, Timeline
from blockspike.hdl.linear.operands import Operand, one_hot, range_selects, range_values, shift

Word = Mapping[int, Plane]

#: Shift amounts, beyond which one multiplexer a bit is too wide.
_WIDEST_SELECT = 5
#: A long shift is a fine one by this many of the amount's bits, then one by whole groups of bits.
_FINE_BITS = 2
_GROUP = 1 << _FINE_BITS


def shift_and_invert(
    line: Timeline, product: list[Plane], a: Operand, w: Operand, negative: Plane
) -> list[Plane]:
    """The product's magnitude at its full width, with every bit inverted where `negative`."""
    word: Word = dict(enumerate(product))
    amounts = sorted({x + y for x in a.format.shifts for y in w.format.shifts})
    places = range(len(product) + amounts[-1])
    if len(amounts) > _WIDEST_SELECT:
        return _shift_far(line, word, a, w, negative, places)
    if len(amounts) > 1:
        word = shift(line, "shifted", word, _direct_selects(line, a, w, amounts))
    return list(_invert(line, word, negative, places).values())


def _invert(line: Timeline, word: Word, negative: Plane, places: Iterable[int]) -> Word:
    return {k: line.gate(f"flipped{k}", XOR, xor, word[k], negative) for k in places}


def _direct_selects(line: Timeline, a: Operand, w: Operand, amounts: list[int]) -> Word:
    """Selects for the sum of the two operands' shifts, from those for each one's own."""
    sides = [range_selects(line, f"{n}_range_is", x) for n, x in (("a", a), ("w", w)) if x.range]
    if len(sides) == 1:
        return sides[0]
    left, right = sides
    pairs = {k: [(left[x], right[k - x]) for x in left if k - x in right] for k in amounts}
    return {k: line.select(f"shift_is{k}", pairs[k]) for k in amounts}


def _binary_amount(line: Timeline, a: Operand, w: Operand) -> tuple[list[Plane], list[int]]:
    """Each range times its step, summed; and the values that this can have.

    The least of them stands for no shift, since a small float's ranges begin at 1.
    """
    left, right = ([r * x.format.range_step for r in range_values(x.format)] for x in (a, w))
    totals = sorted({x + y for x in left for y in right})
    adder = BitHeap(line, "amount", totals[-1].bit_length(), lanes=len(w.significand[0]))
    for operand in (a, w):
        step = operand.format.range_step
        for place, plane in enumerate(operand.range):
            for bit in range(step.bit_length()):
                if step >> bit & 1:
                    adder.add(plane, place + bit)
    return adder.ripple(), totals


def _shift_far(
    line: Timeline, word: Word, a: Operand, w: Operand, negative: Plane, places: range
) -> list[Plane]:
    planes, totals = _binary_amount(line, a, w)
    fine = one_hot(line, "fine_is", planes[:_FINE_BITS], sorted({t % _GROUP for t in totals}))
    word = shift(line, "fine", word, fine)
    coarse = one_hot(line, "coarse_is", planes[_FINE_BITS:], sorted({t // _GROUP for t in totals}))
    span, least = max(word) // _GROUP + 1, totals[0]
    if len(coarse) <= span + 1:
        word = shift(line, "shifted", word, {_GROUP * k - least: s for k, s in coarse.items()})
        return list(_invert(line, word, negative, places).values())

    # The word is much shorter than its travel. Rotated in a ring of its own length, each bit is
    # already right for every place that it could reach, so a place needs only a mask.
    ring = _rotate(line, word, coarse, span)
    ring = _invert(line, ring, negative, ring)
    masks = {}
    for group in sorted({(place + least) // _GROUP for place in places}):
        covering = [select for k, select in coarse.items() if 0 <= group - k < span]
        inside = _any(line, f"covers{group}", covering)
        masks[group] = inside, line.gate(f"fill{group}", AND, and_, ~inside, negative)
    return [
        line.gate(
            f"placed{place}",
            AND_OR,
            lambda bit, inside, fill: bit & inside | fill,
            ring[(place + least) % len(ring)],
            *masks[(place + least) // _GROUP],
        )
        for place in places
    ]


def _rotate(line: Timeline, word: Word, coarse: Word, span: int) -> Word:
    """The word moved up by the selected number of groups, around a ring of `span` groups."""
    size = span * _GROUP
    turns = {
        _GROUP * turn: _any(
            line, f"turn_is{turn}", [s for k, s in coarse.items() if k % span == turn]
        )
        for turn in sorted({k % span for k in coarse})
    }
    ring = {}
    for place in range(size):
        sources = ((select, word.get((place - turn) % size)) for turn, select in turns.items())
        pairs = [(select, plane) for select, plane in sources if plane is not None]
        ring[place] = line.select(f"ring{place}", pairs)
    return ring


def _any(line: Timeline, name: str, planes: list[Plane]) -> Plane:
    return line.gate(name, AND, lambda *bits: reduce(or_, bits), *planes)
