"""A block's dot product in plain `*` and `+`, for an FPGA's DSP blocks and carry chains."""

from dataclasses import dataclass
from functools import partial
from typing import Self

from amaranth import Cat, Mux, Value

from blockspike.golden.formats import Format
from blockspike.hdl.arith.bits import choose
from blockspike.hdl.arith.timeline import Plane, Timeline

# Estimates that steer where the registers go. Here a plane is one lane's whole signed word.
_DECODE, _MULTIPLY, _ADD = 2.0, 4.0, 2.0


def _integer(fmt: Format, code: Value) -> Value:
    if fmt.twos_complement:
        return code
    ranges, magnitude = code[fmt.mantissa_bits : -1], code[: fmt.mantissa_bits]
    if fmt.hidden_bit:
        magnitude = Cat(magnitude, ranges.any())
    magnitude = choose(ranges, [magnitude.shift_left(amount) for amount in fmt.shifts])
    return Mux(code[-1], -magnitude, magnitude)


def _integers(line: Timeline, name: str, codes: Value, fmt: Format) -> list[Plane]:
    codes = Value.cast(codes)
    lanes = range(len(codes) // fmt.element_bits)
    words = (line.wire(f"{name}_code{k}", codes.word_select(k, fmt.element_bits)) for k in lanes)
    decode = partial(_integer, fmt)
    return [line.gate(f"{name}_integer{k}", _DECODE, decode, x) for k, x in enumerate(words)]


@dataclass(frozen=True)
class PlainProducts:
    """Decodes each element to a signed integer, multiplies in each lane and adds in a tree."""

    a: list[Plane]

    @classmethod
    def prepare(cls, line: Timeline, codes: Value, fmt: Format) -> Self:
        return cls(_integers(line, "a", codes, fmt))

    def total(self, line: Timeline, codes: Value, fmt: Format, width: int) -> Plane:
        def multiply(x: Value, y: Value) -> Value:
            return x.as_signed() * y.as_signed()

        def add(x: Value, y: Value) -> Value:
            return (x.as_signed() + y.as_signed())[:width]

        pairs = enumerate(zip(self.a, _integers(line, "b", codes, fmt), strict=True))
        terms = [line.gate(f"product{k}", _MULTIPLY, multiply, *pair) for k, pair in pairs]
        for index in range(len(terms) - 1):  # first in, first out makes a balanced tree
            terms = [*terms[2:], line.gate(f"partial{index}", _ADD, add, *terms[:2])]
        return line.gate("total", 0, lambda x: Cat(x, x[-1].replicate(width))[:width], terms[0])
