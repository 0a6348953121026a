"""Searching and shifting within words."""

from collections.abc import Sequence

from amaranth import Cat, Const, Module, Mux, Signal, Value


def named(m: Module, name: str, value: Value) -> Signal:
    signal = Signal(value.shape(), name=name)
    m.d.comb += signal.eq(value)
    return signal


def leading_zeros(value: Value) -> Value:
    """How many zeros precede the highest one; meaningless if there is none."""

    def search(bits: Value, size: int) -> Value:
        if size == 1:
            return Cat()
        half = size // 2
        if len(bits) <= half:
            return Cat(search(bits, half), Const(0, 1))
        upper, lower = bits[-half:], bits[:-half]
        found = upper.any()
        return Cat(Mux(found, search(upper, half), search(lower, half)), ~found)

    return search(value, 1 << (len(value) - 1).bit_length())


def shift_right_sticky(m: Module, name: str, value: Value, amount: Value) -> Signal:
    """`value >> amount`, with the lowest bit also set if any one was shifted out."""
    steps = min(len(amount), (len(value) - 1).bit_length())
    too_far = amount[steps:].any() if len(amount) > steps else None
    for step in range(steps):
        reach = 1 << step
        moved = Cat(value[: reach + 1].any(), value[reach + 1 :])
        value = named(m, f"{name}_by{reach}", Mux(amount[step], moved, value))
    return named(m, name, value if too_far is None else Mux(too_far, value.any(), value))


def maximum(m: Module, name: str, values: Sequence[Value]) -> Signal:
    """The largest of unsigned values, found two bits at a time from the top.

    Each step drops the lanes that have fallen behind. For many short values this is both smaller
    and quicker than a tree of comparators.
    """
    count, width = len(values), len(values[0])
    planes = [named(m, f"{name}_plane{k}", Cat(v[k] for v in values)) for k in range(width)]
    alive: Value = Const((1 << count) - 1, count)
    found: list[Value] = []
    for top in range(width - 1, -1, -2):
        high = planes[top]
        digits = [named(m, f"{name}_bit{top}", (alive & high).any())]
        if top:
            low = planes[top - 1]
            either = Mux(digits[0], (alive & (high & low)).any(), (alive & low).any())
            digits.append(named(m, f"{name}_bit{top - 1}", either))
        if top > 1:
            level = (high | (~digits[0]).replicate(count)) & (low | (~digits[1]).replicate(count))
            alive = named(m, f"{name}_alive{top - 1}", alive & level)
        found += digits
    return named(m, name, Cat(reversed(found)))
