"""The vector unit's short floats: rounding to them, and multiplying them."""

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32, FloatType
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.repeats import Repeatable
from blockspike.hdl.streams import register

#: A longer multiplier is cut into rows of this many bits, which the second stage adds.
_DIGIT_BITS = 12


def as_factor(m: Module, name: str, single: Value, factor: FloatType) -> Value:
    """An FP32 value, nearest-even. An exponent field of 0 is zero, and of all ones is NaN."""
    dropped = FP32.fraction_bits - factor.fraction_bits
    if not dropped:
        return single
    field = Float(single, FP32).field
    up = single[dropped - 1] & (single[: dropped - 1].any() | single[dropped])
    body = single[dropped:-1] + (up & field.any() & ~field.all())
    return named(m, name, Cat(body[:-1], single[-1]))


def as_single(value: Value, factor: FloatType) -> Value:
    return Cat(Const(0, FP32.fraction_bits - factor.fraction_bits), value)


class FactorMultiplier(Repeatable):
    """y = a * b, nearest-even, three cycles later. Below FP32's normal range it is zero, and above
    it NaN.
    """

    def __init__(self, factor: FloatType) -> None:
        self.factor = factor
        operands = {name: In(factor.bits) for name in "ab"}
        super().__init__(factor, {"advance": In(1), **operands, "y": Out(factor.bits)})

    def build(self) -> Module:
        m, factor = Module(), self.factor
        a, b = (Float(register(m, getattr(self, n), self.advance, f"{n}_s1"), factor) for n in "ab")
        size = factor.fraction_bits + 1

        def halfway(name: str, value: Value) -> Value:
            return register(m, value, self.advance, name)

        left, right = Cat(a.fraction, 1), Cat(b.fraction, 1)
        rows = [
            halfway(f"row{low}", left * right[low : low + _DIGIT_BITS]).shift_left(low)
            for low in range(0, size, _DIGIT_BITS)
        ]
        product = named(m, "product", sum(rows[1:], rows[0])[: 2 * size])
        lower = halfway("lower_field", a.field + b.field - factor.bias)
        is_nan = halfway("is_nan", a.field.all() | b.field.all())
        is_zero = halfway("is_zero", ~a.field.any() | ~b.field.any())
        negative = halfway("negative", a.negative ^ b.negative)

        normal = named(m, "normal", Mux(product[-1], product[:-1], Cat(0, product[:-2])))
        field = named(m, "field", lower + product[-1])
        fraction, guard, sticky = normal[size:], normal[size - 1], normal[: size - 1].any()
        rounded = named(m, "rounded", Cat(fraction, field[:9]) + (guard & (sticky | fraction[0])))
        vanishes = named(m, "vanishes", is_zero | (field < 1))
        too_large = rounded[size - 1 :] >= (1 << factor.exponent_bits) - 1
        finite = Mux(vanishes, 0, Cat(rounded[: factor.bits - 1], negative))
        y = Mux(is_nan | too_large & ~vanishes, factor.nan, finite)
        m.d.comb += self.y.eq(register(m, y, self.advance, "result"))
        return m
