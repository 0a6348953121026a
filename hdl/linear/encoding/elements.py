"""From aligned magnitudes to elements: divide by the scale's mantissa, pick a range, and round.

An *unrounded* element is its code without the sign, above one bit that says to round up.
"""

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from blockspike.golden.formats import Format
from blockspike.hdl.arith.bits import named, shift_right_sticky, top_bits
from blockspike.hdl.linear.encoding.align import Reach, Unpacking
from blockspike.hdl.repeats import Repeatable


def top_range(fmt: Format) -> int:
    return fmt.largest_code >> fmt.mantissa_bits


def _unrounded(rounding: str, guard: Value, sticky: Value, body: Value) -> Value:
    return Cat(guard & (sticky | body[0]) if rounding == "nearest-even" else 0, body)


class ScaleDivider(Repeatable):
    """Some rows of an exact division by the scale's significand. Each gives one quotient bit.

    From its lowest bit, a word is a sticky bit, the dividend bits still to come, the remainder,
    and the quotient so far.
    """

    def __init__(self, width: int, mantissa_bits: int, rows: range) -> None:
        self.rows = rows
        ports = {"x": In(width), "mantissa": In(mantissa_bits), "y": Out(width)}
        super().__init__((width, mantissa_bits, rows), ports)

    def build(self) -> Module:
        m, word, divisor = Module(), self.x, Cat(self.mantissa, 1)
        for row in reversed(self.rows):
            low, high = row + 1, row + 2 + len(divisor)
            less = named(m, f"less{row}", word[low:high] - divisor)
            remainder = Mux(less[-1], word[low:high], less)[: len(divisor)]
            word = named(m, f"after{row}", Cat(word[:low], remainder, ~less[-1], word[high:]))
        m.d.comb += self.y.eq(word)
        return m


class RangePicker(Repeatable):
    """A magnitude in the block's units, above a guard and a sticky bit, to an unrounded element.

    A bit above those of the largest element saturates it.
    """

    def __init__(self, fmt: Format, rounding: str, width: int) -> None:
        self.format, self.rounding = fmt, rounding
        super().__init__((fmt, rounding, width), {"x": In(width), "y": Out(fmt.element_bits)})

    def build(self) -> Module:
        m, fmt, size = Module(), self.format, self.format.mantissa_bits
        fixed, excess = self.x[: fmt.magnitude_bits + 2], self.x[fmt.magnitude_bits + 2 :]
        chosen = None
        for index, shift in enumerate(fmt.shifts[: top_range(fmt) + 1]):
            sticky, guard, kept = fixed[: shift + 1].any(), fixed[shift + 1], fixed[shift + 2 :]
            body = Cat(kept[:size], Const(index, fmt.range_bits))
            option = _unrounded(self.rounding, guard, sticky, body)
            if chosen is not None:
                option = Mux(
                    kept[size] if fmt.hidden_bit else fixed[size + 2 :].any(), option, chosen
                )
            chosen = named(m, f"up_to_range{index}", option)
        m.d.comb += self.y.eq(Mux(excess, -1, chosen) if len(excess) else chosen)
        return m


class FloatPlacer(Repeatable):
    """One float straight to an unrounded small float. Only one that becomes subnormal is shifted.

    With `spare_bits` of 1, the frame's top is an octave above the largest element.
    """

    def __init__(
        self, form: Unpacking, reach: Reach, fmt: Format, rounding: str, spare_bits: int
    ) -> None:
        self.reach, self.format, self.rounding, self.spare_bits = reach, fmt, rounding, spare_bits
        super().__init__(
            (form, reach, fmt, rounding, spare_bits),
            {**form.ports(In), "reference": In(reach.layout), "y": Out(fmt.element_bits)},
        )

    def build(self) -> Module:
        m, fmt = Module(), self.format
        distance, near = self.reach.measure(m, self.reference, self.exponent)
        top, leading_one = top_range(fmt) + self.spare_bits, self.significand[-1]
        tiny = named(m, "tiny", distance >= top)
        lack = named(m, "lack", Mux(tiny, distance - (top - 1), 0)[: len(distance)])
        start = named(m, "start", top_bits(self.significand, fmt.mantissa_bits + 3))
        shifted = shift_right_sticky(m, "shifted", start, lack)
        field = named(m, "field", Mux(tiny | ~leading_one, 0, top - distance)[: fmt.range_bits])
        placed = _unrounded(self.rounding, shifted[1], shifted[0], Cat(shifted[2:-1], field))
        if self.spare_bits:
            placed = Mux(leading_one & ~distance.any(), -1, placed)
        m.d.comb += self.y.eq(Mux(near, placed, 0))
        return m


class ElementRounder(Repeatable):
    """A sign and an unrounded element to its code: rounds, and saturates at the largest number."""

    def __init__(self, fmt: Format) -> None:
        self.format, width = fmt, fmt.element_bits
        super().__init__(fmt, {"negative": In(1), "x": In(width), "y": Out(width)})

    def build(self) -> Module:
        m, fmt = Module(), self.format
        size, up, body = fmt.mantissa_bits, self.x[0], self.x[1:]
        if fmt.twos_complement:  # only positive values saturate: -128 exists
            up = named(m, "up", up & (self.negative | ~body.all()))
            flipped = Cat(body, Const(0, 1)) ^ self.negative.replicate(fmt.element_bits)
            m.d.comb += self.y.eq(flipped + (up ^ self.negative))
            return m
        if fmt.special_codes:
            rounded = Mux(body >= fmt.largest_code, fmt.largest_code, body + up)
        else:
            rounded = body + (up & ~body.all())
        rounded = named(m, "rounded", rounded[: len(body)])
        if fmt.range_bits and not fmt.hidden_bit:  # 2^m is flag 1 with mantissa 2^o, not 0
            rounded = rounded | (up & body[:size].all()).shift_left(size - fmt.range_step)
        m.d.comb += self.y.eq(Cat(rounded, self.negative & (body.any() | up)))
        return m
