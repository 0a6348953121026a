"""IEEE floats: taking them apart, and rounding to them."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32, FloatType
from blockspike.hdl.arith.bits import leading_zeros, named, shift_right_sticky
from blockspike.hdl.streams import register


@dataclass(frozen=True)
class Float:
    """The parts of a float's bit pattern."""

    bits: Value
    type: FloatType

    @property
    def negative(self) -> Value:
        return self.bits[-1]

    @property
    def field(self) -> Value:
        return self.bits[self.type.fraction_bits : -1]

    @property
    def fraction(self) -> Value:
        return self.bits[: self.type.fraction_bits]

    @property
    def significand(self) -> Value:
        return Cat(self.fraction, self.field.any())

    @property
    def exponent(self) -> Value:
        """The biased exponent of the significand's top bit: 1 for subnormals."""
        return Cat(self.field[0] | ~self.field[1:].any(), self.field[1:])

    @property
    def is_nan(self) -> Value:
        return self.field.all() & self.fraction.any()

    @property
    def is_infinite(self) -> Value:
        return self.field.all() & ~self.fraction.any()


def normalise(
    m: Module, magnitude: Value, exponent: Value, *, subnormals: bool
) -> tuple[Value, Value]:
    """The magnitude with its leading one on top, and its exponent field, which is 0 for zero.

    `exponent` is that of the magnitude's top bit. With `subnormals` it stays at 1 or more.
    """
    width, searched = len(magnitude), magnitude
    if subnormals:  # a marker stops the shift
        searched = named(m, "searched", magnitude | (Const(1 << width) >> exponent)[:width])
    zeros, normal = named(m, "zeros", leading_zeros(searched)), magnitude
    for step in reversed(range(len(zeros))):  # the count's highest bit is known first
        moved = normal.shift_left(1 << step)[:width]
        normal = named(m, f"normal_by{1 << step}", Mux(zeros[step], moved, normal))
    is_normal = normal[-1] if subnormals else magnitude.any()
    return normal, named(m, "field", Mux(is_normal, (exponent - zeros)[: len(exponent)], 0))


class FloatRounder(wiring.Component):
    """Normalises a magnitude and rounds it to a float, nearest-even. Zero is always +0.

    `exponent` is the biased exponent of the magnitude's top bit, within `exponents`. Logic for
    subnormal and infinite results is built only where that range allows them. A `normalised`
    magnitude has its top bit set wherever the result is normal.
    """

    def __init__(
        self, result: FloatType, width: int, exponents: tuple[int, int], *, normalised: bool = False
    ) -> None:
        self.result, (self.lowest, self.highest) = result, exponents
        self.subnormals, self.normalised = self.lowest < width, normalised
        self.layout = unrounded(width, exponents)
        super().__init__({"x": In(self.layout), "y": Out(result.bits)})

    def elaborate(self, platform: Any) -> Module:
        m, x, f = Module(), self.x, self.result.fraction_bits
        magnitude, exponent = x.magnitude, x.exponent
        if self.lowest < 1:
            # Room for a guard bit and a sticky bit below the last bit of a subnormal.
            padded = Cat(Const(0, max(f + 3 - len(magnitude), 0)), magnitude)
            tiny = named(m, "tiny", exponent < 1)
            lack = named(m, "lack", Mux(tiny, 1 - exponent, 0)[: (1 - self.lowest).bit_length()])
            magnitude = shift_right_sticky(m, "denormalised", padded, lack)
            exponent = named(m, "floored", Mux(tiny, 1, exponent).as_unsigned())
        if self.normalised:
            field = named(m, "field", Mux(magnitude[-1], exponent, 0))
        else:
            magnitude, field = normalise(m, magnitude, exponent, subnormals=self.subnormals)
        normal = Cat(Const(0, max(f + 3 - len(magnitude), 0)), magnitude)
        fraction, guard, sticky = normal[-f - 1 : -1], normal[-f - 2], normal[: -f - 2].any()
        rounded = named(m, "rounded", Cat(fraction, field) + (guard & (sticky | fraction[0])))
        finite = rounded[: self.result.bits - 1]
        infinite, top = x.infinite, self.result.infinity >> f
        if self.highest + 1 >= top:
            infinite = infinite | (rounded[f:] >= top)
        body = Signal(self.result.bits - 1)
        m.d.comb += body.eq(Mux(infinite, self.result.infinity, finite))
        negative = x.negative & (body.any() if self.lowest < 1 else x.magnitude.any() | x.infinite)
        m.d.comb += self.y.eq(Mux(x.nan, self.result.nan, Cat(body, negative)))
        return m


def unrounded(width: int, exponents: tuple[int, int]) -> data.StructLayout:
    lowest, highest = exponents
    exponent = (
        signed(max(-lowest, highest).bit_length() + 1) if lowest < 0 else highest.bit_length()
    )
    return data.StructLayout(
        {"magnitude": width, "exponent": exponent, "negative": 1, "infinite": 1, "nan": 1}
    )


def round_float(
    m: Module, rounder: FloatRounder, enable: Value | None = None, **fields: Any
) -> Value:
    """Feed these fields to the rounder, through a register if `enable` is given."""
    m.submodules.rounder = rounder
    exact = Signal(rounder.layout)
    m.d.comb += [exact[name].eq(fields.get(name, 0)) for name in rounder.layout.members]
    m.d.comb += rounder.x.eq(exact if enable is None else register(m, exact, enable, "held"))
    return rounder.y


class FloatEncoder(wiring.Component):
    """y = integer * 2^(exponent - bias) as FP32, or NaN. With `enable` it takes one cycle."""

    def __init__(self, width: int, highest: int, bias: int, enable: Value | None = None) -> None:
        self.enable = enable
        self.offset = FP32.bias - bias + width - 1
        self.exponents = (self.offset, self.offset + highest)
        super().__init__(
            {
                "integer": In(signed(width)),
                "exponent": In(highest.bit_length()),
                "nan": In(1),
                "y": Out(FP32.bits),
            }
        )

    @property
    def has_extremes(self) -> bool:
        """Whether sums of its results can be subnormal or infinite."""
        return self.exponents[0] < len(self.integer) or self.exponents[1] + 26 > 2 * FP32.bias

    def elaborate(self, platform: Any) -> Module:
        m, width = Module(), len(self.integer)
        y = round_float(
            m,
            FloatRounder(FP32, width, self.exponents),
            self.enable,
            magnitude=abs(self.integer),
            exponent=self.exponent + self.offset,
            negative=self.integer[-1],
            nan=self.nan,
        )
        m.d.comb += self.y.eq(y)
        return m


class FloatConverter(wiring.Component):
    """One float type to another, nearest-even. `overflow`: a finite value became infinite."""

    def __init__(self, source: FloatType, result: FloatType) -> None:
        self.source, self.result = source, result
        super().__init__({"x": In(source.bits), "y": Out(result.bits), "overflow": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m, x = Module(), Float(self.x, self.source)
        offset = self.result.bias - self.source.bias
        exponents = (1 + offset, 2 * self.source.bias + 1 + offset)
        y = round_float(
            m,
            FloatRounder(self.result, len(x.significand), exponents, normalised=offset <= 0),
            magnitude=x.significand,
            exponent=x.exponent + offset,
            negative=x.negative,
            infinite=x.is_infinite,
            nan=x.is_nan,
        )
        m.d.comb += self.y.eq(y)
        m.d.comb += self.overflow.eq(Float(y, self.result).field.all() & ~x.field.all())
        return m
