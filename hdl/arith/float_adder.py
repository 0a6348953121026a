"""The FP32 adder. Its delay sets the clock of every unit that adds a term each cycle.

A sum needs a long shift either to align its operands or to normalise, never both, and only the
first kind needs rounding. So a far path and a near path run side by side, each half as long.
"""

from amaranth import Cat, Const, Module, Mux, Value
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32
from blockspike.hdl.arith.bits import named, shift_right_sticky
from blockspike.hdl.arith.floats import Float, enable_port, normalise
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
        gap, a_leads = distance(m, "gap", *exponents)
        larger, addend = _far_terms(m, significands, subtract, gap, a_leads)
        difference, a_wins = _near_difference(m, significands, *exponents)
        needs_rounding = difference[-1] & difference[0]
        is_near = named(m, "is_near", subtract & ~gap[1:].any() & ~needs_rounding)
        if self.registered:  # only one path goes on, so both use the same register
            larger = difference = self._held(m, "either", Mux(is_near, difference, larger))
        exponent = self._held(m, "exponent", Mux(a_leads, *exponents))
        takes_a = Mux(gap.any(), a_leads, a_wins)
        negative = self._held(m, "negative", Mux(takes_a, a.negative, b.negative))

        addend, subtracts = self._held(m, "term", addend), self._held(m, "subtracts", subtract)
        far, overflows = self._far_sum(m, larger, addend, subtracts, exponent)
        normal, field = normalise(m, difference, exponent, subnormals=self.subnormals)
        near = Cat(normal[1:-1], field, negative & difference.any())
        takes_near = self._held(m, "takes_near", is_near)
        finite = named(m, "finite", Mux(takes_near, near, Cat(far, negative)))

        not_finite = self._held(m, "not_finite", a.field.all() | b.field.all())
        special: Value = Const(FP32.nan)
        if self.infinities:
            is_nan = a.is_nan | b.is_nan | (a.is_infinite & b.is_infinite & subtract)
            infinity = Cat(Const(FP32.infinity), negative)
            special = Mux(self._held(m, "is_nan", is_nan), special, infinity)
            not_finite |= overflows & ~takes_near
        m.d.comb += self.y.eq(Mux(not_finite, special, finite))
        return m

    def _held(self, m: Module, name: str, value: Value) -> Value:
        """`value`, through the register if there is one."""
        value = named(m, name, value)
        return register(m, value, self.enable, f"{name}_s1") if self.registered else value

    def _far_sum(
        self, m: Module, larger: Value, addend: Value, subtract: Value, exponent: Value
    ) -> tuple[Value, Value]:
        """The magnitude of a sum that loses at most one leading bit, and whether it overflows."""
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


def _far_terms(
    m: Module, significands: dict[str, Value], subtract: Value, gap: Value, a_leads: Value
) -> tuple[Value, Value]:
    """The operand with the larger exponent, and the other aligned, and inverted to subtract."""
    # Doubling a difference's operands puts it, like a sum, between 1 and 4.
    a, b = (named(m, f"{n}_scaled", Mux(subtract, Cat(0, x), x)) for n, x in significands.items())
    smaller = named(m, "smaller", Cat(Const(0, 2), Mux(a_leads, b, a)))
    aligned = shift_right_sticky(m, "aligned", smaller, gap)
    return named(m, "larger", Mux(a_leads, a, b)), aligned ^ subtract.replicate(len(aligned))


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
