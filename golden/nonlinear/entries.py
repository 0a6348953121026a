"""How table entries are stored: their fields, and their order in the memory image."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from blockspike.golden.nonlinear.functions import FP16_MAX, Function
from blockspike.golden.nonlinear.tables import (
    Geometry,
    Integers,
    Tables,
    result_bits,
    results,
    signs,
    tables,
)


@dataclass(frozen=True, eq=False)
class Entries:
    """The tables of some functions, in fields no wider than they need.

    A table result is `integer * 2^(top - shift)`. A *side* is one function's tables for inputs of
    one sign.
    """

    sides: tuple[tuple[Function, bool], ...]
    #: The stored value of each field, lowest bits first, shaped (side, level, address).
    fields: dict[str, Integers]
    #: Bits of a result's magnitude, and how many of them can be leading zeros in a nonzero one.
    result_bits: int
    leading_zeros: int
    signed: bool
    top: int
    largest_shift: int
    #: Whether a table can lift a product out of FP16's subnormal range, or past its largest value.
    amplifies: bool
    fraction_bits: int

    @property
    def widths(self) -> dict[str, int]:
        widths = {name: int(field.max()).bit_length() for name, field in self.fields.items()}
        base = self.signed + self.result_bits + self.fraction_bits
        return widths | {"base": base, "shift": self.largest_shift.bit_length()}

    @property
    def unit_shift(self) -> int:
        """The shift at which a result with only its top bit set is 1."""
        return self.top + self.result_bits - 1

    def packed(self) -> Integers:
        """Each entry as one integer, shaped (side, level, address)."""
        words, offset = np.zeros_like(self.fields["base"]), 0
        for name, width in self.widths.items():
            words |= (self.fields[name] & (1 << width) - 1) << offset
            offset += width
        return words


@cache
def entries(functions: tuple[Function, ...], geometry: Geometry) -> Entries:
    sides = tuple((function, negative) for function in functions for negative in signs(function))
    each: list[Tables] = [tables(*side, geometry) for side in sides]
    exponent, base, slope, falling = (
        np.stack([getattr(table, name) for table in each])
        for name in ("exponent", "base", "slope", "falling")
    )
    integers, exponents = np.stack([results(*side, geometry) for side in sides], axis=1)
    harmless = [1 if function.gated else FP16_MAX for function, _ in sides]
    bits = max(map(result_bits, functions))
    # An elementwise function's asymptotes need a result of exactly 1.
    unit = [1 - bits] if len(sides) > 1 else []
    top, bottom = max([int(exponent.max()), *unit]), min([int(exponent.min()), *unit])
    least = np.abs(integers[integers != 0]).min(initial=1 << bits - 1)
    return Entries(
        sides=sides,
        fields={"base": base, "slope": slope, "falling": falling, "shift": top - exponent},
        result_bits=bits,
        leading_zeros=bits - int(least).bit_length(),
        signed=bool((integers < 0).any()),
        top=top,
        largest_shift=top - bottom,
        amplifies=bool((np.abs(np.ldexp(integers, exponents)).max(axis=(1, 2)) > harmless).any()),
        fraction_bits=geometry.fraction_bits,
    )
