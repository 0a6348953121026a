"""The FP32 adder, as the quickest combinational circuit or the smallest one with a register."""

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32
from blockspike.hdl.arith.bits import named, shift_right_sticky
from blockspike.hdl.arith.floats import Float, FloatRounder, enable_port, normalise, round_float
from blockspike.hdl.arith.words import CompoundAdder, distance
from blockspike.hdl.repeats import Repeatable
from blockspike.hdl.streams import register


class FloatAdder(Repeatable):
    """y = a + b in FP32, nearest-even.

    If `registered`, it takes one cycle in which the port `enable` is high. It is smaller without
    `subnormals` or `infinities`, where its operands rule them out.
    """

    def __init__(
        self, *, subnormals: bool = True, infinities: bool = True, registered: bool = False
    ) -> None:
        self.subnormals, self.infinities, self.registered = subnormals, infinities, registered
        super().__init__(
            (subnormals, infinities, registered),
            {
                **enable_port(registered),
                "a": In(FP32.bits),
                "b": In(FP32.bits),
                "y": Out(FP32.bits),
            },
        )

    def build(self) -> Module:
        m, a, b = Module(), Float(self.a, FP32), Float(self.b, FP32)
        sides = {"a": a, "b": b}
        significands = {n: named(m, f"{n}_significand", x.significand) for n, x in sides.items()}
        exponents = [
            named(m, f"{n}_exponent", x.exponent if self.subnormals else x.field)
            for n, x in sides.items()
        ]
        subtract = named(m, "subtract", a.negative ^ b.negative)
        is_nan = not_finite = named(m, "not_finite", a.field.all() | b.field.all())
        if self.infinities:
            opposed = a.field.all() & b.field.all() & subtract
            is_nan = named(m, "is_nan", a.is_nan | b.is_nan | opposed)
        paths = self._one_path if self.registered else self._two_paths
        m.d.comb += self.y.eq(paths(m, significands, exponents, subtract, not_finite, is_nan))
        return m

    def _one_path(
        self,
        m: Module,
        significands: dict[str, Value],
        exponents: list[Value],
        subtract: Value,
        not_finite: Value,
        is_nan: Value,
    ) -> Value:
        """Align and add, then normalise and round. The sum between them is few bits to hold."""
        a, b = significands.values()
        gap, a_leads = distance(m, "gap", *exponents)
        # Below each significand: a guard bit, a rounding bit and a sticky bit.
        leading = named(m, "leading", Cat(Const(0, 3), Mux(a_leads, a, b)))
        trailing = named(m, "trailing", Cat(Const(0, 3), Mux(a_leads, b, a)))
        aligned = shift_right_sticky(m, "aligned", trailing, gap)
        # Which to negate is found meanwhile: with equal exponents it may be the leading one.
        order = CompoundAdder(m, "order", self.a[:-1], named(m, "b_inverse", ~self.b[:-1]))
        a_wins = named(m, "a_wins", order.plus(Const(0))[-1])
        upset = named(m, "upset", a_wins ^ a_leads)
        terms = (
            named(m, f"{name}_term", word ^ (subtract & is_smaller).replicate(len(word)))
            for name, word, is_smaller in (("first", leading, upset), ("second", aligned, ~upset))
        )
        total = named(m, "total", CompoundAdder(m, "sum", *terms).plus(subtract))
        width, top = len(total), FP32.infinity >> FP32.fraction_bits
        limits = (2 if self.subnormals else width, top if self.infinities else top - 2)
        y = round_float(
            m,
            FloatRounder(FP32, width, limits),
            self.enable,
            magnitude=Cat(total[:-1], total[-1] & ~subtract),
            exponent=Mux(a_leads, *exponents) + 1,
            negative=Mux(a_wins, self.a[-1], self.b[-1]),
            infinite=not_finite if self.infinities else 0,
            nan=is_nan,
        )
        # The rounder has no -0, which is the sum of two of them.
        minus = register(m, self.a[-1] & self.b[-1] & ~is_nan, self.enable, "both_negative_s1")
        return Cat(y[:-1], y[-1] | minus)

    def _two_paths(
        self,
        m: Module,
        significands: dict[str, Value],
        exponents: list[Value],
        subtract: Value,
        not_finite: Value,
        is_nan: Value,
    ) -> Value:
        """A far path and a near path side by side, each half as long as one path.

        A sum needs a long shift either to align its operands or to normalise, never both, and
        only the first kind needs rounding.
        """
        gap, a_leads = distance(m, "gap", *exponents)
        exponent = named(m, "exponent", Mux(a_leads, *exponents))
        far, overflows = self._far(m, significands, subtract, gap, a_leads, exponent)
        difference, a_wins = _near_difference(m, significands, *exponents)
        is_close = named(m, "is_close", subtract & ~gap[1:].any())
        needs_rounding = difference[-1] & difference[0]
        normal, field = normalise(m, difference, exponent, subnormals=self.subnormals)

        takes_a = Mux(gap.any(), a_leads, a_wins)
        negative = named(m, "negative", Mux(takes_a, self.a[-1], self.b[-1]))
        near = Cat(normal[1:-1], field, negative & difference.any())
        finite = named(m, "finite", Mux(is_close & ~needs_rounding, near, Cat(far, negative)))
        if not self.infinities:
            return Mux(not_finite, FP32.nan, finite)
        special = Mux(is_nan, FP32.nan, Cat(Const(FP32.infinity), negative))
        return Mux(not_finite | overflows, special, finite)

    def _far(
        self,
        m: Module,
        significands: dict[str, Value],
        subtract: Value,
        gap: Value,
        a_leads: Value,
        exponent: Value,
    ) -> tuple[Value, Value]:
        """The magnitude of a sum that loses at most one leading bit, and whether it overflows."""
        # Doubling a difference's operands puts it, like a sum, between 1 and 4.
        a, b = (
            named(m, f"{n}_scaled", Mux(subtract, Cat(0, x), x)) for n, x in significands.items()
        )
        smaller = named(m, "smaller", Cat(Const(0, 2), Mux(a_leads, b, a)))
        aligned = shift_right_sticky(m, "aligned", smaller, gap)
        larger = named(m, "larger", Mux(a_leads, a, b))
        addend = named(m, "addend", aligned ^ subtract.replicate(len(aligned)))

        # Half a last place is added both for a sum below 2 and for one above. A tie clears it.
        low = named(m, "low", (Cat(subtract, 0, 0, larger[0]) + Cat(subtract, addend[:3]))[1:])
        upper = CompoundAdder(m, "upper", larger[1:], addend[3:])
        below = named(m, "below", upper.plus(low[3] | low[2] & low[1])[:-1])
        above = named(m, "above", upper.plus(low[3] | low[2])[:-1])
        fraction_below = Cat((low[2] ^ low[1]) & (low[:2] != 0b10), below[:-2])
        fraction_above = Cat(above[0] & (low[:3] != 0b100), above[1:-1])
        field_below, field_above = (
            named(m, f"field_{name}", Mux(subtract, *options)[: len(exponent)])
            for name, options in (
                ("below", (exponent - 1, exponent)),
                ("above", (exponent, exponent + 1)),
            )
        )
        if self.subnormals:
            field_below = Mux(below[-2], field_below, 0)
        far = Mux(below[-1], Cat(fraction_above, field_above), Cat(fraction_below, field_below))
        return named(m, "far", far), below[-1] & field_above.all()


def _near_difference(
    m: Module, significands: dict[str, Value], a_exponent: Value, b_exponent: Value
) -> tuple[Value, Value]:
    """|a - b| in halves of the larger's last place, and whether that is a.

    It holds for exponents at most 1 apart, whose two lowest bits tell which is behind.
    """
    odd, turned = (a_exponent[k] ^ b_exponent[k] for k in range(2))
    behind = {"a": odd & (turned ^ b_exponent[0]), "b": odd & (turned ^ a_exponent[0])}
    a, b = (named(m, f"{n}_near", Mux(behind[n], x, Cat(0, x))) for n, x in significands.items())
    return distance(m, "difference", a, b)
