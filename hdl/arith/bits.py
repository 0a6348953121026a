"""Searching and shifting within words."""

from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value

#: The logic of `maximum`'s search doubles with every two bits.
_WIDEST_SEARCH = 9


def named(m: Module, name: str, value: Value) -> Signal:
    signal = Signal(value.shape(), name=name)
    m.d.comb += signal.eq(value)
    return signal


def submodule(m: Module, name: str, summary: str) -> Module:
    """A plain part of `m`, with `summary` as its comment in the Verilog."""
    m.submodules[name] = part = Module()
    part.__doc__ = summary
    return part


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


def shift_up(m: Module, magnitude: Value, searched: Value) -> tuple[Value, Value]:
    """The magnitude, shifted up by the leading zeros of `searched`, and their count."""
    zeros, normal = named(m, "zeros", leading_zeros(searched)), magnitude
    for step in reversed(range(len(zeros))):  # the count's highest bit is known first
        moved = normal.shift_left(1 << step)[: len(magnitude)]
        normal = named(m, f"normal_by{1 << step}", Mux(zeros[step], moved, normal))
    return normal, zeros


def top_bits(value: Value, width: int) -> Value:
    """The highest `width` bits, padded below if need be. The lowest also stands for any dropped."""
    spare = len(value) - width
    if spare <= 0:
        return Cat(Const(0, -spare), value)
    return Cat(value[: spare + 1].any(), value[spare + 1 :])


def shift_right_sticky(m: Module, name: str, value: Value, amount: Value) -> Signal:
    """`value >> amount`, with the lowest bit also set if any one was shifted out."""
    steps = min(len(amount), (len(value) - 1).bit_length())
    too_far = amount[steps:].any() if len(amount) > steps else None
    for step in range(steps):
        reach = 1 << step
        moved = Cat(value[: reach + 1].any(), value[reach + 1 :])
        value = named(m, f"{name}_by{reach}", Mux(amount[step], moved, value))
    return named(m, name, value if too_far is None else Mux(too_far, value.any(), value))


def choose(index: Value, options: Sequence[Any]) -> Any:
    """`options[index]`, by a tree of multiplexers."""
    for bit in index:
        pairs = (options[k : k + 2] for k in range(0, len(options), 2))
        options = [Mux(bit, pair[1], pair[0]) if len(pair) > 1 else pair[0] for pair in pairs]
    return options[0]


def maximum(m: Module, name: str, values: Sequence[Value]) -> Signal:
    """The largest of unsigned values: its upper half, then the lower half of the lanes that tie.

    For many short values this is both smaller and quicker than a tree of comparators.
    """
    count, width = len(values), len(values[0])
    if width > _WIDEST_SEARCH:
        return _tournament(m, name, values)
    planes = [named(m, f"{name}_plane{k}", Cat(v[k] for v in values)) for k in range(width)]

    def search(places: range, alive: list[Value]) -> dict[int, Value]:
        found: dict[int, Value] = {}
        # For each value that the bits found so far may have, the planes of its ones.
        having: list[list[Value]] = [[]]
        for place in reversed(places):
            with_one = [[*ones, planes[place]] for ones in having]
            reached = [reduce(and_, [*ones, *alive]).any() for ones in with_one]
            found[place] = named(m, f"{name}_bit{place}", choose(Cat(found.values()), reached))
            having += with_one
        return found

    half = (width + 1) // 2
    upper = search(range(half, width), [])
    level = (planes[place] | (~bit).replicate(count) for place, bit in upper.items())
    found = upper | search(range(half), [named(m, f"{name}_tied", reduce(and_, level))])
    return named(m, name, Cat(found[place] for place in range(width)))


def _tournament(m: Module, name: str, values: Sequence[Value]) -> Signal:
    """The largest of unsigned values, in heats of three whose comparisons run side by side."""
    rest, heat = list(values), 0
    while len(rest) > 1:
        a, b, *third = rest[:3]
        winner = Mux(a >= b, a, b)
        for c in third:
            winner = Mux((c > a) & (c > b), c, winner)
        rest, heat = [*rest[3:], named(m, f"{name}_heat{heat}", winner)], heat + 1
    return named(m, name, rest[0])
