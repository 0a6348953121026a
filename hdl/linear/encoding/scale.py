"""Choosing a block's scale from its peak, which is its largest magnitude."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

from amaranth import Cat, Const, Module, Mux, Value, unsigned
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.formats import Format
from blockspike.hdl.arith.bits import named, top_bits


@dataclass(frozen=True)
class ScaleRule:
    """A scale rule, as thresholds on the peak's significand.

    Step 0 is the power of two that puts the peak in the elements' highest octave, and each step is
    one scale field further. The rule takes step `first`, and one more for each threshold reached.
    """

    mantissa_bits: int
    first: int
    #: On a significand of `key_bits`, from its leading one to a sticky bit.
    thresholds: tuple[int, ...]
    key_bits: int
    #: Whether the peak may come to more than an element's bits hold.
    may_exceed: bool

    @classmethod
    def of(cls, fmt: Format, rule: str) -> Self:
        bits = fmt.scale.mantissa_bits
        octave = 1 << bits
        top = 2 if rule == "floor" else Fraction(fmt.largest, 1 << fmt.magnitude_bits - 1)

        def fits(step: int) -> Fraction:
            return top * Fraction(2) ** (step >> bits) * (1 + Fraction(step % octave, octave))

        # The significand at which each step gives way to the next, and whether a tie stays.
        edges = [
            ((fits(step) + fits(step + 1)) / 2, bits > 0 and step % 2 == 0)
            if rule == "nearest"
            else (fits(step), rule == "ceil")
            for step in range(-octave, octave)
        ]
        passed = sum(edge < 1 or (edge == 1 and not stays) for edge, stays in edges)
        inner = [(edge, stays) for edge, stays in edges[passed:] if edge < 2]
        unit = max((edge.denominator for edge, _ in inner), default=1)
        thresholds = tuple(int(2 * unit * edge) + stays for edge, stays in inner)
        first = passed - octave
        return cls(bits, first, thresholds, unit.bit_length() + 1, rule == "nearest" and first < 0)

    @property
    def octaves(self) -> range:
        """How far the scale's exponent may lie from that of step 0."""
        last = self.first + len(self.thresholds)
        return range(self.first >> self.mantissa_bits, (last >> self.mantissa_bits) + 1)

    @property
    def spare_bits(self) -> int:
        """Bits above an element's own that a value has before it is divided by the mantissa."""
        return int(self.first < 0)

    def reached(self, significand: Value) -> Value:
        """One bit for each threshold."""
        key = top_bits(significand, self.key_bits)
        return Cat(key >= threshold for threshold in self.thresholds)


class ScaleChooser(wiring.Component):
    """A block's scale field, from its peak's exponent and the thresholds that the peak reaches.

    `top` is the exponent of the highest bit of the fixed-point frame that the values go into.
    `floor` is the peak's exponent for which step 0 is field 0. Without `clamps`, the peak is
    known to be no lower.
    """

    def __init__(
        self, fmt: Format, rule: ScaleRule, floor: int, highest: int, *, clamps: bool
    ) -> None:
        self.format, self.rule, self.clamps = fmt, rule, clamps
        self.floor, self.highest = floor, highest + rule.octaves[-1]
        super().__init__(
            {
                "peak": In(range(highest + 2)),
                "reached": In(len(rule.thresholds)),
                "is_zero": In(1),
                "not_finite": In(1),
                "field": Out(fmt.scale_bits),
                "overflow": Out(1),
                "usable": Out(1),
                "top": Out(range(max(self.highest, floor) + rule.spare_bits + 1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, rule, scale = Module(), self.rule, self.format.scale
        shape = unsigned(rule.mantissa_bits)
        exponent, mantissa = self.peak + rule.octaves[0], Const(rule.first, shape)
        for step, reached in enumerate(self.reached, rule.first + 1):
            mantissa = Mux(reached, Const(step, shape), mantissa)
            if step % (1 << rule.mantissa_bits) == 0:
                exponent = Mux(reached, self.peak + (step >> rule.mantissa_bits), exponent)
        exponent = named(m, "exponent", exponent)
        is_low = named(m, "is_low", self.is_zero | (exponent < self.floor if self.clamps else 0))
        too_high = self.floor + self.format.nan_exponent
        if self.highest >= too_high:
            m.d.comb += self.overflow.eq((exponent >= too_high) & ~self.not_finite & ~self.is_zero)
        field = Mux(is_low, 0, Cat(mantissa, exponent - self.floor))
        clamped = Mux(is_low, self.floor, exponent) if self.clamps else exponent
        m.d.comb += [
            self.usable.eq(~self.not_finite & ~self.overflow),
            self.field.eq(Mux(self.usable, field, scale.nan)),
            self.top.eq(clamped + rule.spare_bits),
        ]
        return m
