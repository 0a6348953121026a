"""The exact distance of an FP16 value below a maximum, as far as a position needs it.

Both become fixed-point numbers of 41 bits, and the position is a window of their difference:

    | upper bits: all zero if the value is in range | position | lower bits: only a carry |

`begin_distance` reduces the upper and the lower bits, and `finish_distance` adds the window's own.
Negative terms are in ones' complement, which needs no adder and is 1 too low.
"""

from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import data

from blockspike.golden.nonlinear.functions import Function
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.floats import Float

_POINT = 24  # every finite FP16 value is a whole number of 2^-24
_MAGNITUDE_BITS = 40


def window(function: Function, position_bits: int) -> slice:
    """The bits of a fixed-point number that a position keeps."""
    return slice(_POINT + function.span - position_bits, _POINT + function.span)


def fixed_magnitude(m: Module, name: str, x: Float) -> Value:
    return named(m, name, (x.significand << x.exponent)[1 : 1 + _MAGNITUDE_BITS])


def with_sign(m: Module, name: str, magnitude: Value, negative: Value) -> Value:
    return named(m, name, Cat(magnitude ^ negative.replicate(len(magnitude)), negative))


def unfinished(position_bits: int) -> data.StructLayout:
    """What is left to add to the peak's window, and whether the value is in range if that sum
    does not carry out, and if it does.
    """
    return data.StructLayout({"addend": position_bits, "carry": 1, "inside": 2})


def begin_distance(m: Module, lane: int, peak: Value, x: Float, size: Value, bits: slice) -> Value:
    """`peak - x` as `unfinished`, where `size` is x's fixed-point magnitude."""
    negated = with_sign(m, f"negated{lane}", size, ~x.negative)
    # Where the signs match, just one term is complemented, and a carry in makes up for it.
    carry = _carries_out(peak[: bits.start], negated[: bits.start], peak[-1] == x.negative)
    needs_carry, can_be_zero = _zero_test(m, lane, peak[bits.stop :], negated[bits.stop :])
    near = named(m, f"near{lane}", can_be_zero & ~x.field.all())
    return Cat(negated[bits], carry, near & ~needs_carry, near & needs_carry)


def finish_distance(m: Module, lane: int, peak_window: Value, begun: Any) -> tuple[Value, Value]:
    """The position, and whether it is in range."""
    total = (peak_window + begun.addend + begun.carry)[: len(peak_window) + 1]
    total = named(m, f"distance{lane}", total)
    return total[:-1], Mux(total[-1], begun.inside[1], begun.inside[0])


def _carries_out(a: Value, b: Value, carry: Value) -> Value:
    """a + b + carry overflows just when b + carry exceeds ~a."""
    return Cat(carry, b) > Cat(0, ~a)


def _zero_test(m: Module, lane: int, a: Value, b: Value) -> tuple[Value, Value]:
    """The one carry in with which a + b might be zero, and whether it then is.

    A sum's bit is zero if the carry into it equals a ^ b, and then the carry out is a | b.
    """
    differ = named(m, f"differ{lane}", a ^ b)
    return differ[0], differ[1:] == (a | b)[:-1]
