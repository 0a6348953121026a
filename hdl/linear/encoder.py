"""Floats to a block: find the largest exponent, align every value to it, and round."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.formats import Format
from blockspike.golden.linear.encoder import EncoderSpec
from blockspike.hdl.arith.bits import leading_zeros, maximum, named, shift_right_sticky
from blockspike.hdl.arith.floats import Float
from blockspike.hdl.linear.operands import element_fields
from blockspike.hdl.repeats import Repeatable
from blockspike.hdl.streams import Pipeline, beats, delay, lanes, register


class _Frame:
    """How input exponents, in the input's own bias, relate to a block's fixed-point frame."""

    def __init__(self, spec: EncoderSpec) -> None:
        source, fmt = spec.source, spec.block
        #: The peak exponent that gives field 0; lower peaks are clamped to it.
        self.floor = source.bias - fmt.bias + fmt.headroom
        #: How far a subnormal, whose exponent counts as 1, may have to move up.
        self.lift = max(1 - max(self.floor, 1 - source.fraction_bits), 0)
        #: Magnitude bits, then a guard bit and a sticky bit.
        self.width = fmt.magnitude_bits + 2
        #: A value this many bits of distance below the peak, or more, rounds to zero.
        self.near_bits = (fmt.magnitude_bits + self.lift).bit_length()
        peak_bits = max(source.exponent_bits + (self.lift > 0), self.near_bits + 1)
        self.reference = data.StructLayout(
            {
                "low": self.near_bits,
                "high": peak_bits - self.near_bits,
                "high_less_one": peak_bits - self.near_bits,
                "usable": 1,
            }
        )


class SharedExponent(wiring.Component):
    """The block's exponent field, and the reference that its lanes align to.

    With `enable`, the search ends in a register.
    """

    def __init__(self, spec: EncoderSpec, *, peak_given: bool, enable: Value | None) -> None:
        self.spec, self.frame, self.enable = spec, _Frame(spec), enable
        given = {"peak": In(spec.source.exponent_bits)} if peak_given else {}
        super().__init__(
            {
                "values": In(lanes(spec.source.bits, spec.lanes)),
                **given,
                "exponent": Out(spec.block.exponent_bits),
                "overflow": Out(1),
                "reference": Out(self.frame.reference),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, source, fmt, frame = Module(), self.spec.source, self.spec.block, self.frame
        floats = [Float(value, source) for value in self.values]
        fields = [self.peak] if "peak" in self.signature.members else [x.field for x in floats]
        if frame.floor > 0:
            fields.append(Const(frame.floor, source.exponent_bits))
        largest = self._found(m, maximum(m, "largest", fields))
        peak: Value = largest
        is_zero: Value = Const(0)
        if frame.floor < 0:  # the field reaches into the subnormals, so their leading zeros count
            places = range(source.fraction_bits)
            ones = Cat(Cat(x.fraction[k] for x in floats).any() for k in places)
            merged = self._found(m, named(m, "merged", ones))
            peak = named(m, "true_peak", Mux(largest.any(), largest, -leading_zeros(merged)))
            is_zero = ~largest.any() & ~merged.any()
        not_finite = named(m, "not_finite", largest.all())
        highest = frame.floor + fmt.nan_exponent - 1
        if highest < 2 * source.bias:
            m.d.comb += self.overflow.eq((largest > highest) & ~not_finite)
        is_nan = named(m, "is_nan", not_finite | self.overflow)
        top = Signal(frame.near_bits + len(self.reference.high))
        m.d.comb += [
            top.eq(peak + frame.lift if frame.lift else peak),
            self.exponent.eq(Mux(is_nan, fmt.nan_exponent, Mux(is_zero, 0, peak - frame.floor))),
            self.reference.low.eq(top[: frame.near_bits]),
            self.reference.high.eq(top[frame.near_bits :]),
            self.reference.high_less_one.eq(top[frame.near_bits :] - 1),
            self.reference.usable.eq(~is_nan),
        ]
        return m

    def _found(self, m: Module, value: Signal) -> Value:
        return value if self.enable is None else register(m, value, self.enable, f"{value.name}_s1")


class Aligner(Repeatable):
    """One float's magnitude in the block's units, above a guard bit and a sticky bit."""

    def __init__(self, spec: EncoderSpec) -> None:
        self.spec, self.frame = spec, _Frame(spec)
        super().__init__(
            spec,
            {
                "value": In(spec.source.bits),
                "reference": In(self.frame.reference),
                "fixed": Out(self.frame.width),
            },
        )

    def build(self) -> Module:
        m, frame, reference = Module(), self.frame, self.reference
        x = Float(self.value, self.spec.source)
        exponent = named(m, "exponent", x.exponent)
        distance = named(m, "distance", reference.low - exponent[: frame.near_bits])
        high = Signal.like(reference.high)
        m.d.comb += high.eq(exponent[frame.near_bits :])
        # No exponent exceeds the reference, so having all of a number's ones means equalling it.
        level, below = (~(part & ~high).any() for part in (reference.high, reference.high_less_one))
        near = named(m, "near", Mux(distance[-1], below, level) & reference.usable)
        spare = len(x.significand) - frame.width - frame.lift
        start = (
            Cat(x.significand[: spare + 1].any(), x.significand[spare + 1 :])
            if spare >= 0
            else Cat(Const(0, -spare), x.significand)
        )
        shifted = shift_right_sticky(m, "shifted", named(m, "start", start), distance[:-1])
        m.d.comb += self.fixed.eq(Mux(near, shifted[: frame.width], 0))
        return m


class ElementRounder(Repeatable):
    """A sign and an aligned magnitude to an element: picks the range, rounds and saturates."""

    def __init__(self, fmt: Format, rounding: str) -> None:
        self.format, self.rounding = fmt, rounding
        super().__init__(
            (fmt, rounding),
            {"negative": In(1), "fixed": In(fmt.magnitude_bits + 2), "code": Out(fmt.element_bits)},
        )

    def build(self) -> Module:
        m, fmt, fixed = Module(), self.format, self.fixed
        size = fmt.mantissa_bits
        chosen = None
        for index, shift in enumerate(fmt.shifts):
            sticky, guard, kept = fixed[: shift + 1].any(), fixed[shift + 1], fixed[shift + 2 :]
            option = Cat(guard & (sticky | kept[0]), kept[:size], Const(index, fmt.range_bits))
            reaches = kept[size] if fmt.hidden_bit and index else fixed[size + 2 :].any()
            chosen = option if chosen is None else Mux(reaches, option, chosen)
        chosen = named(m, "chosen", chosen)
        body, up = chosen[1:], chosen[0] if self.rounding == "nearest-even" else Const(0, 1)
        if fmt.twos_complement:  # only positive values saturate: -128 exists
            up = named(m, "up", up & (self.negative | ~body.all()))
            flipped = Cat(body, Const(0, 1)) ^ self.negative.replicate(fmt.element_bits)
            m.d.comb += self.code.eq(flipped + (up ^ self.negative))
            return m
        rounded = named(m, "rounded", (body + (up & ~body.all()))[: len(body)])
        if fmt.range_bits and not fmt.hidden_bit:  # 2^m is flag 1 with mantissa 2^o, not 0
            rounded = rounded | (up & body[:size].all()).shift_left(size - fmt.range_step)
        m.d.comb += self.code.eq(Cat(rounded, self.negative & (body.any() | up)))
        return m


class Encoder(wiring.Component):
    """Encodes one block of floats each cycle, exactly as `quantize` does.

    A block with a NaN or an infinity becomes a NaN block. So does one too large for the exponent
    field, which also sets `overflow`. With `peak_given`, `i.peak` must be the largest exponent
    field among the values, and no search is built. Latency: `stages` cycles.
    """

    def __init__(self, spec: EncoderSpec, *, peak_given: bool = False) -> None:
        self.spec, self.peak_given, fmt = spec, peak_given, spec.block
        f, top = spec.source.fraction_bits, spec.source.bits - 1
        self.element_fields = {
            "values": {"sign": (top, top), "exponent": (top - 1, f), "fraction": (f - 1, 0)},
            "codes": element_fields(fmt),
        }
        given = {"peak": spec.source.exponent_bits} if peak_given else {}
        codes = lanes(fmt.element_bits, spec.lanes)
        super().__init__(
            {
                "i": In(beats(values=lanes(spec.source.bits, spec.lanes), **given)),
                "o": Out(beats(codes=codes, exponent=fmt.exponent_bits, overflow=1)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, spec, out = Module(), self.spec, self.o.payload
        advance = Pipeline(m, self.i, self.o, spec.stages).advance
        after_search, after_align = int(spec.stages > 1), int(spec.stages > 2)
        m.submodules.shared = shared = SharedExponent(
            spec, peak_given=self.peak_given, enable=advance if after_search else None
        )
        m.d.comb += shared.values.eq(self.i.payload.values)
        if self.peak_given:
            m.d.comb += shared.peak.eq(self.i.payload.peak)
        values = delay(m, self.i.payload.values, advance, after_search, "values")
        codes = []
        for lane, value in enumerate(values):
            m.submodules[f"align{lane}"] = aligner = Aligner(spec)
            m.submodules[f"round{lane}"] = rounder = ElementRounder(spec.block, spec.rounding)
            m.d.comb += [
                aligner.value.eq(value),
                aligner.reference.eq(shared.reference),
                rounder.fixed.eq(delay(m, aligner.fixed, advance, after_align, f"fixed{lane}")),
                rounder.negative.eq(delay(m, value[-1], advance, after_align, f"negative{lane}")),
            ]
            codes.append(rounder.code)
        rest = spec.stages - after_search
        m.d.comb += [
            out.codes.eq(register(m, Cat(codes), advance, "codes")),
            out.exponent.eq(delay(m, shared.exponent, advance, rest, "exponent")),
            out.overflow.eq(delay(m, shared.overflow, advance, rest, "overflow")),
        ]
        return m
