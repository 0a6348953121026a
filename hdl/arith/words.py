"""Quick addition of whole words, for paths where the synthesiser's own `+` is too slow."""

from amaranth import Cat, Module, Mux, Value

from blockspike.hdl.arith.bits import named


class CompoundAdder:
    """a + b with any carry in, from one Sklansky network. The carry in may arrive last."""

    def __init__(self, m: Module, name: str, a: Value, b: Value) -> None:
        width = len(a)
        self._half = named(m, f"{name}_half", a ^ b)
        makes, passes = a & b, a | b
        for span in (1 << level for level in range((width - 1).bit_length())):
            # The upper half of each group takes in the carry out of its lower half.
            below = [k // span * span - 1 if k & span else None for k in range(width)]
            made = Cat(0 if k is None else makes[k] for k in below)
            passed = Cat(1 if k is None else passes[k] for k in below)
            makes = named(m, f"{name}_makes{2 * span}", makes | passes & made)
            passes = named(m, f"{name}_passes{2 * span}", passes & passed)
        self._makes, self._passes = makes, passes

    def plus(self, carry: Value) -> Value:
        """The sum, with the carry out on top."""
        carries = self._makes | self._passes & carry.replicate(len(self._half))
        return self._half ^ Cat(carry, carries)


def distance(m: Module, name: str, a: Value, b: Value) -> tuple[Value, Value]:
    """|a - b| for unsigned words of one width, and whether a is the larger."""
    adder = CompoundAdder(m, name, a, named(m, f"{name}_inverse", ~b))
    short, exact = (
        named(m, f"{name}_plus{carry}", adder.plus(Value.cast(carry))) for carry in (0, 1)
    )
    return named(m, name, Mux(short[-1], exact[:-1], ~short[:-1])), short[-1]
