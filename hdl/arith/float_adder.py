"""The FP32 adder. Its delay sets the clock of every unit that adds a term each cycle.

A sum needs a long shift either to align its operands or to normalise, never both, and only the
first kind needs rounding. So a far path and a near path run side by side, each half as long.
"""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32
from blockspike.hdl.arith.bits import named, shift_right_sticky
from blockspike.hdl.arith.floats import Float, normalise
from blockspike.hdl.arith.words import CompoundAdder, distance
from blockspike.hdl.streams import register


class FloatAdder(wiring.Component):
    """y = a + b in FP32, nearest-even. With `enable` it takes one cycle.

    It is smaller without `subnormals` or `infinities`, where its operands rule them out.
    """

    def __init__(
        self, *, subnormals: bool = True, infinities: bool = True, enable: Value | None = None
    ) -> None:
        self.subnormals, self.infinities, self.enable = subnormals, infinities, enable
        super().__init__({"a": In(FP32.bits), "b": In(FP32.bits), "y": Out(FP32.bits)})

    def elaborate(self, platform: Any) -> Module:
        m, a, b = Module(), Float(self.a, FP32), Float(self.b, FP32)
        sides = {"a": a, "b": b}
        significands = {n: named(m, f"{n}_significand", x.significand) for n, x in sides.items()}
        exponents = [
            named(m, f"{n}_exponent", x.exponent if self.subnormals else x.field)
            for n, x in sides.items()
        ]
        subtract = named(m, "subtract", a.negative ^ b.negative)
        gap, a_leads = distance(m, "gap", *exponents)
        exponent = self._halfway(m, "exponent", Mux(a_leads, *exponents))

        far, overflows = self._far(m, significands, subtract, gap, a_leads, exponent)
        difference, a_wins = _near_difference(m, significands, *exponents)
        difference = self._halfway(m, "cancelled", difference)
        is_close = self._halfway(m, "is_close", subtract & ~gap[1:].any())
        needs_rounding = difference[-1] & difference[0]
        normal, field = normalise(m, difference, exponent, subnormals=self.subnormals)

        takes_a = Mux(gap.any(), a_leads, a_wins)
        negative = self._halfway(m, "negative", Mux(takes_a, a.negative, b.negative))
        near = Cat(normal[1:-1], field, negative & difference.any())
        finite = named(m, "finite", Mux(is_close & ~needs_rounding, near, Cat(far, negative)))

        not_finite = self._halfway(m, "not_finite", a.field.all() | b.field.all())
        special: Value = Const(FP32.nan)
        if self.infinities:
            is_nan = a.is_nan | b.is_nan | (a.is_infinite & b.is_infinite & subtract)
            infinity = Cat(Const(FP32.infinity), negative)
            special = Mux(self._halfway(m, "is_nan", is_nan), special, infinity)
            not_finite |= overflows
        m.d.comb += self.y.eq(Mux(not_finite, special, finite))
        return m

    def _halfway(self, m: Module, name: str, value: Value) -> Value:
        """`value`, through the register if there is one."""
        value = named(m, name, value)
        return value if self.enable is None else register(m, value, self.enable, f"{name}_s1")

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
        larger = self._halfway(m, "larger", Mux(a_leads, a, b))
        addend = self._halfway(m, "addend", aligned ^ subtract.replicate(len(aligned)))
        subtract = self._halfway(m, "subtracts", subtract)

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
