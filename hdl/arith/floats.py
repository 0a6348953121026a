"""IEEE floats: taking them apart, and rounding to them."""

from dataclasses import dataclass
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FloatType
from blockspike.hdl.arith.bits import named, shift_right_sticky, shift_up, top_bits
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
    normal, zeros = shift_up(m, magnitude, searched)
    is_normal = normal[-1] if subnormals else magnitude.any()
    return normal, named(m, "field", Mux(is_normal, (exponent - zeros)[: len(exponent)], 0))


def enable_port(registered: bool) -> dict[str, wiring.Member]:
    return {"enable": In(1)} if registered else {}


class FloatRounder(wiring.Component):
    """Normalises a magnitude and rounds it to the nearest float. Zero is always +0.

    Ties go to even unless `ties_away`. `exponent` is the biased exponent of the magnitude's top
    bit, within `exponents`. Logic for subnormal and infinite results is built only where that range
    allows them. A `normalised` magnitude has its top bit set wherever the result is normal. If
    `registered`, a register with the port `enable` follows the normalisation.
    """

    def __init__(
        self,
        result: FloatType,
        width: int,
        exponents: tuple[int, int],
        *,
        normalised: bool = False,
        ties_away: bool = False,
        registered: bool = False,
    ) -> None:
        self.result, (self.lowest, self.highest) = result, exponents
        self.subnormals, self.normalised = self.lowest < width, normalised
        self.ties_away, self.registered = ties_away, registered
        self.layout = unrounded(width, exponents)
        super().__init__({**enable_port(registered), "x": In(self.layout), "y": Out(result.bits)})

    def elaborate(self, platform: Any) -> Module:
        m, x, f = Module(), self.x, self.result.fraction_bits
        normal, field = self._normal(m)
        negative, infinite, nan = (
            self._held(m, name, value)
            for name, value in (
                ("negative", x.negative & (x.magnitude.any() | x.infinite)),
                ("infinite", x.infinite),
                ("nan", x.nan),
            )
        )
        fraction, guard, sticky = normal[2:-1], normal[1], normal[0]
        up = guard if self.ties_away else guard & (sticky | fraction[0])
        rounded = named(m, "rounded", Cat(fraction, field) + up)
        top = self.result.infinity >> f
        if self.highest + 1 >= top:  # rounding up from the field below gives infinity's own bits
            infinite = infinite | (field >= top)
        body = Signal(self.result.bits - 1, name="body")
        m.d.comb += body.eq(Mux(infinite, self.result.infinity, rounded[: len(body)]))
        if self.lowest < 1:
            negative = negative & body.any()
        m.d.comb += self.y.eq(Mux(nan, self.result.nan, Cat(body, negative)))
        return m

    def _held(self, m: Module, name: str, value: Value) -> Value:
        return register(m, value, self.enable, f"{name}_s1") if self.registered else value

    def _normal(self, m: Module) -> tuple[Value, Value]:
        """The result's significand above a guard bit and a sticky bit, and its exponent field."""
        magnitude, exponent, size = self.x.magnitude, self.x.exponent, self.result.fraction_bits + 3
        if self.lowest >= 1 and not self.normalised:
            magnitude, field = normalise(m, magnitude, exponent, subnormals=self.subnormals)
            magnitude = self._held(m, "normal", top_bits(magnitude, min(size, len(magnitude))))
            return top_bits(magnitude, size), self._held(m, "field", field)
        lowest = self.lowest
        if not self.normalised:
            magnitude, zeros = shift_up(m, magnitude, magnitude)
            exponent = named(m, "lowered", exponent - zeros)
            lowest -= len(magnitude) - 1
        magnitude = self._held(m, "normal", top_bits(magnitude, min(size, len(magnitude))))
        magnitude, exponent = top_bits(magnitude, size), self._held(m, "exponent", exponent)
        is_normal = magnitude[-1]
        if lowest < 1:
            tiny = named(m, "tiny", exponent < 1)
            lack = named(m, "lack", Mux(tiny, 1 - exponent, 0)[: (1 - lowest).bit_length()])
            magnitude = shift_right_sticky(m, "denormalised", magnitude, lack)
            is_normal = is_normal & ~tiny
        field = Mux(is_normal, exponent, 0)[: max(self.highest, 1).bit_length()]
        return magnitude, named(m, "field", field)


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
    exact = Signal(rounder.layout, name="exact")
    m.d.comb += [exact[name].eq(fields.get(name, 0)) for name in rounder.layout.members]
    m.d.comb += rounder.x.eq(exact if enable is None else register(m, exact, enable, "held"))
    return rounder.y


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
