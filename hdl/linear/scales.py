"""The product of two blocks' scales, and the FP32 term that it makes with their integer sum."""

from amaranth import Cat, Const, Module, Value, signed
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32
from blockspike.golden.formats import Format
from blockspike.golden.linear.operands import OperandSpec
from blockspike.golden.scales import Scale
from blockspike.hdl.arith.bits import named
from blockspike.hdl.arith.floats import FloatRounder, enable_port, round_float
from blockspike.hdl.arith.heap import BitHeap
from blockspike.hdl.arith.timeline import Plane, Timeline
from blockspike.hdl.linear.operands import Operand
from blockspike.hdl.linear.products import BoothRows
from blockspike.hdl.repeats import Repeatable


def _split(scale: Scale, field: Value) -> tuple[Value, Value]:
    """As `Scale.split`: the significand and the exponent."""
    mantissa, exponent = field[: scale.mantissa_bits], field[scale.mantissa_bits :]
    if not scale.two_level:
        return Cat(mantissa, 1), exponent
    exponent = exponent[: scale.exponent_bits]
    return Cat(mantissa, exponent.any()), exponent | ~exponent.any()


def scale_product(m: Module, spec: OperandSpec, a: Value, b: Value) -> tuple[Value, Value]:
    """The product of two scale fields, as `spec.scale_product_bits` lays it out, and its NaN."""
    (a_factor, a_exponent), (b_factor, b_exponent) = (
        _split(spec.a.scale, a),
        _split(spec.b.scale, b),
    )
    factor = (a_factor * b_factor)[: spec.factor_bits] if spec.factor_bits else Cat()
    product = named(m, "scale_product", Cat(factor, a_exponent + b_exponent))
    return product, named(m, "scale_is_nan", (a >= spec.a.scale.nan) | (b >= spec.b.scale.nan))


def has_special(fmt: Format, codes: Value) -> Value:
    """Whether any of the elements is a NaN or an infinity."""
    if not fmt.special_codes:
        return Const(0)
    codes, width = Value.cast(codes), fmt.element_bits
    starts = range(0, len(codes), width)
    return Cat(codes[k : k + width - 1] > fmt.largest_code for k in starts).any()


class SumEncoder(Repeatable):
    """A block's integer sum times its product of scales, rounded once to FP32; or NaN.

    `exponent` is that product as `array` gives it. If `registered`, it takes one cycle in which the
    port `enable` is high.
    """

    def __init__(self, spec: OperandSpec, terms: int, *, registered: bool = False) -> None:
        self.spec, self.registered = spec, registered
        self.width = (
            terms * max(map(abs, spec.product_range())) * spec.largest_factor
        ).bit_length()
        offset = FP32.bias - spec.unit_bias + self.width - 1
        #: The least and greatest FP32 exponent field of the magnitude's top bit.
        self.exponents = (offset, offset + spec.a.nan_exponent + spec.b.nan_exponent)
        super().__init__(
            (spec.a, spec.b, terms, registered),
            {
                **enable_port(registered),
                "integer": In(signed(spec.sum_bits(terms))),
                "exponent": In(spec.scale_product_bits),
                "nan": In(1),
                "y": Out(FP32.bits),
            },
        )

    @property
    def has_extremes(self) -> bool:
        """Whether sums of its results can be subnormal or infinite."""
        return self.exponents[0] < self.width or self.exponents[1] + 26 > 2 * FP32.bias

    def build(self) -> Module:
        m, bits = Module(), self.spec.factor_bits
        # The register goes after the longer of the multiplier and the normaliser.
        rounder = FloatRounder(
            FP32, self.width, self.exponents, registered=self.registered and not bits
        )
        if rounder.registered:
            m.d.comb += rounder.enable.eq(self.enable)
        y = round_float(
            m,
            rounder,
            self.enable if self.registered and bits else None,
            magnitude=self._scaled(m, self.exponent[:bits]) if bits else abs(self.integer),
            exponent=self.exponent[bits:] + self.exponents[0],
            negative=self.integer[-1],
            nan=self.nan,
        )
        m.d.comb += self.y.eq(y)
        return m

    def _scaled(self, m: Module, factor: Value) -> Value:
        """|integer| * factor. Giving the factor the integer's sign takes the magnitude for free."""
        line = Timeline(m)
        integer = [Plane(bit) for bit in self.integer]
        signed_factor = Operand(self.spec.a, integer[-1], [Plane(bit) for bit in factor], [])
        heap = BitHeap(line, "scaled", self.width)
        rows = BoothRows.prepare(line, signed_factor, shared=False)
        rows.accumulate(line, heap, Operand(self.spec.b, None, integer, []))
        return line.word(heap.total(slack=3), 0)
