"""Two ways to put every lane's product in a bit heap, and the choice between them.

Each has two halves. `prepare` works on the activations alone, so an array does it once for all
its columns. `accumulate` brings in the weights. A negative product enters as its inverted
magnitude, and the sign bits, counted once, make up the difference.
"""

from dataclasses import dataclass, replace
from functools import reduce
from operator import and_, xor
from typing import Self

from blockspike.golden.formats import Format
from blockspike.hdl.arith.heap import BitHeap
from blockspike.hdl.arith.timeline import AND, AND_OR, FAN_OUT, XOR, Plane, Timeline
from blockspike.hdl.linear.operands import Operand, as_integer
from blockspike.hdl.linear.shifter import shift_and_invert

#: Product bits, beyond which a lane's multiplier ends in a prefix adder.
_WIDEST_RIPPLE = 14
#: Mantissa bits, from which Booth rows beat a multiplier a lane in a format without ranges.
_NARROWEST_BOOTH = 7


def _product_sign(line: Timeline, a: Operand, w: Operand) -> Plane | None:
    signs = [sign for sign in (a.sign, w.sign) if sign is not None]
    if not signs:
        return None
    return line.gate("negative", XOR + FAN_OUT, lambda *s: reduce(xor, s), *signs)


def _lane_sum(heap: BitHeap, width: int) -> list[Plane]:
    return heap.ripple() if width <= _WIDEST_RIPPLE else heap.total(slack=4 * AND_OR)


@dataclass(frozen=True)
class MultiplyThenShift:
    """Multiplies the short significands in each lane, then shifts the product."""

    a: Operand
    #: Three times the significand. Worth making only when columns share it.
    triple: list[Plane] | None

    @classmethod
    def prepare(cls, line: Timeline, a: Operand, *, shared: bool) -> Self:
        width = len(a.significand)
        if not shared or width < 3:
            return cls(a, None)
        heap = BitHeap(line, "a_triple", width + 2, lanes=len(a.significand[0]))
        for place, plane in enumerate(a.significand):
            heap.add(plane, place)
            heap.add(plane, place + 1)
        return cls(a, _lane_sum(heap, width + 2))

    def accumulate(self, line: Timeline, heap: BitHeap, w: Operand) -> None:
        negative = _product_sign(line, self.a, w)
        assert negative is not None
        bits = shift_and_invert(line, self._magnitude(line, w), self.a, w, negative)
        for place, plane in enumerate(bits):
            heap.add(plane, place)
        heap.add_count("negatives", negative, {0: 1, len(bits): -1})

    def _magnitude(self, line: Timeline, w: Operand) -> list[Plane]:
        single = self.a.significand
        width = len(single) + len(w.significand)
        heap = BitHeap(line, "magnitude", width, lanes=len(single[0]))
        step = 2 if self.triple else 1
        for low in range(0, len(w.significand), step):
            digit = w.significand[low : low + step]
            multiples = {1: dict(enumerate(single))}
            selects = {1: digit[0]}
            if self.triple and len(digit) == 2:
                multiples |= {2: dict(enumerate(single, 1)), 3: dict(enumerate(self.triple))}
                selects = {
                    1: line.gate(f"w{low}_is1", AND, and_, digit[0], ~digit[1]),
                    2: line.gate(f"w{low}_is2", AND, and_, ~digit[0], digit[1]),
                    3: line.gate(f"w{low}_is3", AND, and_, *digit),
                }
            for place in range(max(map(len, multiples.values()))):
                pairs = [
                    (selects[k], bits[place]) for k, bits in multiples.items() if place in bits
                ]
                heap.add(line.select(f"partial{low}_{place}", pairs), low + place)
        return _lane_sum(heap, width)


@dataclass(frozen=True)
class BoothRows:
    """Recodes each activation in radix 4 and sends its partial products straight to the heap."""

    a: Operand
    #: For each digit: where its size is 1, where it is 2 (or None), and where it is negative.
    digits: list[tuple[Plane, Plane | None, Plane | None]]

    @classmethod
    def prepare(cls, line: Timeline, a: Operand, *, shared: bool) -> Self:
        bits = as_integer(line, "a_integer", a)
        digits: list[tuple[Plane, Plane | None, Plane | None]] = []
        for low in range(0, len(bits) + (a.sign is not None), 2):
            name, delay = f"digit{low // 2}", XOR + FAN_OUT
            below, window = bits[max(low - 1, 0) : low], bits[low : low + 2]
            if not window:
                digits.append((below[0], None, None))
                continue
            one = line.gate(f"{name}_one", delay, lambda *x: reduce(xor, x), *below, window[0])
            if len(window) == 1:
                digits.append((one, line.gate(f"{name}_two", delay, and_, *below, *window), None))
            elif not below:
                two = line.gate(f"{name}_two", delay, and_, ~window[0], window[1])
                digits.append((one, two, window[1]))
            else:
                two = line.gate(
                    f"{name}_two", delay, lambda x, y, z: x & y & ~z | ~x & ~y & z, *below, *window
                )
                digits.append((one, two, window[1]))
        return cls(replace(a, significand=[], range=[]), digits)

    def accumulate(self, line: Timeline, heap: BitHeap, w: Operand) -> None:
        bits, outer_sign = as_integer(line, "w_integer", w), _product_sign(line, self.a, w)
        signed = w.sign is None
        for index, (one, two, digit_sign) in enumerate(self.digits):
            signs = [sign for sign in (outer_sign, digit_sign) if sign is not None]
            negative = line.gate(f"row{index}_negative", XOR, lambda *s: reduce(xor, s), *signs)
            low, width = 2 * index, len(bits) + (two is not None)
            for place in range(width):
                pairs = [(one, bits[min(place, len(bits) - 1)])] if signed or bits[place:] else []
                if two is not None and place:
                    pairs.append((two, bits[place - 1]))
                plane = line.select(f"row{index}_size{place}", pairs)
                plane = line.gate(f"row{index}_bit{place}", XOR, xor, plane, negative)
                heap.add(plane, low + place, -1 if signed and place == width - 1 else 1)
            if signed:
                heap.add(negative, low)
            else:
                heap.add_count(f"row{index}_negatives", negative, {low: 1, low + width: -1})


Multiplier = MultiplyThenShift | BoothRows


def multiplier_for(a: Format, w: Format) -> type[Multiplier]:
    """The structure with the least area x delay in synthesis."""
    if a.twos_complement or w.twos_complement:
        return BoothRows
    is_long = min(a.mantissa_bits, w.mantissa_bits) >= _NARROWEST_BOOTH
    return BoothRows if is_long and not (a.range_bits or w.range_bits) else MultiplyThenShift
