"""Floats to a block: find the peak, choose the scale, align every value to it, and round."""

from collections.abc import Callable
from functools import partial, reduce
from operator import or_
from typing import Any

from amaranth import Cat, Const, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.linear.encoder import EncoderSpec
from blockspike.golden.rotation import Rotation
from blockspike.hdl.arith.bits import maximum, named, shift_up, top_bits
from blockspike.hdl.linear.encoding.align import Aligner, Reach, Unpacking, peak_of, unpack
from blockspike.hdl.linear.encoding.elements import (
    ElementRounder,
    FloatPlacer,
    RangePicker,
    ScaleDivider,
    top_range,
)
from blockspike.hdl.linear.encoding.flow import Flow
from blockspike.hdl.linear.encoding.rotation import IntegerRounder, Rescaler, mix_beats, mix_lanes
from blockspike.hdl.linear.encoding.scale import ScaleChooser, ScaleRule
from blockspike.hdl.linear.operands import element_fields, scale_fields
from blockspike.hdl.streams import beats, lanes

#: Levels of butterflies ahead of the register that may divide them.
_EARLY_LEVELS = 3


class Encoder(wiring.Component):
    """Encodes blocks of floats, exactly as `quantize` does.

    A beat of `i` has `width` values, lowest first, and one is taken each cycle. If that is less
    than a block, earlier blocks wait while one is partly in. `exponent` is the whole scale field.
    A block with a NaN or an infinity becomes a NaN block. So does one too large for the field,
    which also sets `overflow`. With `peak_given`, `i.peak` must be the largest exponent field
    among the values; it replaces the search where the scale depends on nothing else.
    """

    def __init__(self, spec: EncoderSpec, *, peak_given: bool = False) -> None:
        self.spec, self.peak_given, fmt = spec, peak_given, spec.block
        f, top = spec.source.fraction_bits, spec.source.bits - 1
        self.element_fields = {
            "values": {"sign": (top, top), "exponent": (top - 1, f), "fraction": (f - 1, 0)},
            "codes": element_fields(fmt),
            "exponent": scale_fields(fmt),
        }
        self.port_notes = {"i": "floats, lane 0 lowest", "o": "a block's elements and its scale"}
        self.rule = ScaleRule.of(fmt, spec.scale_rule)
        given = {"peak": spec.source.exponent_bits} if peak_given else {}
        codes = lanes(fmt.element_bits, spec.lanes)
        super().__init__(
            {
                "i": In(beats(values=lanes(spec.source.bits, spec.width), **given)),
                "o": Out(beats(codes=codes, exponent=fmt.scale_bits, overflow=1)),
            }
        )

    @property
    def _frame_bits(self) -> int:
        """An aligned magnitude: enough to divide exactly, then a guard bit and a sticky bit."""
        return self.rule.spare_bits + self.spec.block.magnitude_bits + self.rule.mantissa_bits + 2

    @property
    def _floor(self) -> int:
        """The peak's exponent, in the input's own bias, for which step 0 is field 0."""
        return self.spec.source.bias - self.spec.block.bias + self.spec.block.headroom

    @property
    def _places_floats(self) -> bool:
        """Whether the values stay floats throughout, and need no fixed-point frame."""
        fmt = self.spec.block
        return fmt.hidden_bit and not fmt.scale.mantissa_bits and not fmt.rotated

    def elaborate(self, platform: Any) -> Module:
        m, spec, fmt, rule = Module(), self.spec, self.spec.block, self.rule
        flow = Flow(m, spec, self.i, self.o)
        signs, x, field, overflow = (
            self._rotated(flow, fmt.rotation) if fmt.rotation else self._plain(flow)
        )
        signs, x, field, overflow = flow.cut(
            "align", negative=signs, aligned=x, field=field, overflow=overflow
        )
        width = rule.may_exceed + fmt.magnitude_bits + 2
        if rule.mantissa_bits:
            rows, bits = range(width - 1), rule.mantissa_bits
            divider = partial(ScaleDivider, width + bits + 1, bits)
            # The last rows share a stage with the rounding, which takes about as long as two.
            late = max(len(rows) // 2 - 1, 1)
            x = _lanes(m, "divide", partial(divider, rows[late:]), x=x, mantissa=field[:bits])
            signs, x, field, overflow = flow.cut(
                "divide", negative=signs, dividing=x, field=field, overflow=overflow
            )
            x = _lanes(m, "finish", partial(divider, rows[:late]), x=x, mantissa=field[:bits])
            x = [top_bits(word, width) for word in x]
        if not self._places_floats:
            x = _lanes(m, "pick", lambda: RangePicker(fmt, spec.rounding, width), x=x)
        codes = _lanes(m, "round", lambda: ElementRounder(fmt), x=x, negative=signs)
        flow.finish(codes, exponent=field, overflow=overflow)
        return m

    def _find_peak(self, flow: Flow, step: str, form: Unpacking, floor: int | None) -> list[Any]:
        """The peak's key, then every lane's sign, exponent and significand.

        Given a `floor`, the key is only the exponent, and no lower than that.
        """
        m, values = flow.m, list(self.i.payload.values)
        exponents, significands = unpack(m, form, values)
        keys, thresholds = list(exponents), 0
        if floor is None:
            pairs = enumerate(zip(significands, exponents, strict=True))
            keys = [named(m, f"key{k}", Cat(self.rule.reached(s), e)) for k, (s, e) in pairs]
            thresholds = len(self.rule.thresholds)
        else:
            if self.peak_given and not form.offset:
                keys = [self.i.payload.peak]
            if floor > 0:
                keys.append(Const(floor, len(keys[0])))
        return flow.search(
            step,
            keys,
            lambda keys: peak_of(m, step, keys, thresholds),
            negative=[value[-1] for value in values],
            exponent=exponents,
            significand=significands,
        )

    def _plain(self, flow: Flow) -> list[Any]:
        """Every lane's sign and aligned value, then the scale field and whether it overflowed."""
        m, spec, fmt, rule = flow.m, self.spec, self.spec.block, self.rule
        lowest, bits = self._floor, self._frame_bits
        if self._places_floats:  # whatever can reach range 2 must be normalised
            lowest, bits = lowest + 1 - top_range(fmt), fmt.mantissa_bits + 3
        form = Unpacking.down_to(spec.source, lowest, max(bits, rule.key_bits))
        floor, count = self._floor + form.offset, len(rule.thresholds)
        is_simple = not count and not rule.first
        key, signs, exponents, significands = self._find_peak(
            flow, "search", form, floor if is_simple else None
        )
        m.submodules.scale = scale = ScaleChooser(
            fmt, rule, floor, form.not_finite - 1, clamps=not is_simple
        )
        m.d.comb += [
            Cat(scale.reached, scale.peak).eq(key),
            scale.is_zero.eq(~scale.peak.any() if floor < 0 else 0),
            scale.not_finite.eq(scale.peak == form.not_finite),
        ]
        reach = Reach.of(rule.spare_bits + fmt.magnitude_bits, scale.top)
        signs, exponents, significands, reference, field, overflow = flow.cut(
            "scale",
            negative=signs,
            exponent=exponents,
            significand=significands,
            reference=reach.reference(m, scale.top, scale.usable),
            field=scale.field,
            overflow=scale.overflow,
        )

        def part() -> wiring.Component:
            if self._places_floats:
                return FloatPlacer(form, reach, fmt, spec.rounding, rule.spare_bits)
            return Aligner(form, reach, bits)

        x = _lanes(
            m, "align", part, exponent=exponents, significand=significands, reference=reference
        )
        return [signs, x, field, overflow]

    def _integers(self, flow: Flow, rotation: Rotation, form: Unpacking) -> list[Any]:
        """The integers to rotate, the exponent of their top bit, and whether any is not finite."""
        m, bits = flow.m, rotation.aligned_bits
        floor = form.source.bias + rotation.lowest_exponent + form.offset
        top, signs, exponents, significands = self._find_peak(flow, "input_search", form, floor)
        not_finite, reach = named(m, "not_finite", top == form.not_finite), Reach.of(bits, top)
        fixed = _lanes(
            m,
            "align",
            lambda: Aligner(form, reach, bits + 2),
            exponent=exponents,
            significand=significands,
            reference=reach.reference(m, top, Const(1)),
        )
        halves = [word[1:] for word in fixed]
        words = _lanes(m, "integer", lambda: IntegerRounder(bits + 1), x=halves, negative=signs)
        return flow.cut("input_align", integer=words, top=top, not_finite=not_finite)

    def _transform(self, flow: Flow, rotation: Rotation, form: Unpacking) -> list[Any]:
        """The rotated block's signs and magnitudes, then what `_integers` says of the block."""
        m, levels, within = flow.m, rotation.stages, self.spec.width.bit_length() - 1
        words, top, not_finite = self._integers(flow, rotation, form)
        for level in range(levels):
            if level == min(_EARLY_LEVELS, levels - 1):
                words, top, not_finite = flow.cut(
                    "butterflies", integer=words, top=top, not_finite=not_finite
                )
            if level < within:
                words = mix_lanes(m, level, words)
            else:
                words = mix_beats(flow, level, level - within, words)
                top, not_finite = flow.wait(1 << level - within, top=top, not_finite=not_finite)
        words, top, not_finite = flow.cut("rotation", integer=words, top=top, not_finite=not_finite)
        sizes = [named(m, f"size{k}", abs(word)[:-1]) for k, word in enumerate(words)]
        signs = [word[-1] for word in words]
        return flow.cut("sizes", negative=signs, size=sizes, top=top, not_finite=not_finite)

    def _rotated(self, flow: Flow, rotation: Rotation) -> list[Any]:
        """As `_plain`, for the block's rotation."""
        m, spec, rule, levels = flow.m, self.spec, self.rule, rotation.stages
        lowest = spec.source.bias + rotation.lowest_exponent
        form = Unpacking.down_to(spec.source, lowest, rotation.aligned_bits + 2)
        signs, sizes, top, not_finite = self._transform(flow, rotation, form)

        def greatest(keys: list[Value]) -> Value:
            # Without thresholds only the leading one matters, and an OR keeps that.
            if rule.thresholds:
                return maximum(m, "peak", keys)
            return named(m, "peak", reduce(or_, keys))

        peak, signs, sizes, top, not_finite = flow.search(
            "search", sizes, greatest, negative=signs, size=sizes, top=top, not_finite=not_finite
        )
        # From here on, the peak's lowest bit has exponent top + 1, so that none is negative.
        bits = len(peak)
        floor = self._floor + form.offset + bits - levels + rotation.shift
        highest = form.not_finite - 1 + bits
        m.submodules.scale = scale = ScaleChooser(spec.block, rule, floor, highest, clamps=True)
        normal, zeros = shift_up(m, peak, peak)
        m.d.comb += [
            scale.peak.eq(top + bits - zeros),
            scale.reached.eq(rule.reached(normal)),
            scale.is_zero.eq(~peak.any()),
            scale.not_finite.eq(not_finite),
        ]
        # Rotation keeps a block's energy, so the peak has at most `levels` leading zeros, unless
        # the block is so small that its scale is clamped.
        when_clamped = self._floor - lowest + rotation.shift
        most = max(levels + rule.octaves[-1], when_clamped) + rule.spare_bits
        amount = named(m, "amount", (scale.top - top - (bits - levels))[: most.bit_length()])
        signs, sizes, amount, usable, field, overflow = flow.cut(
            "scale",
            negative=signs,
            size=sizes,
            amount=amount,
            usable=scale.usable,
            field=scale.field,
            overflow=scale.overflow,
        )
        rescaler = partial(Rescaler, bits, levels, len(amount), self._frame_bits)
        x = _lanes(m, "rescale", rescaler, x=sizes, amount=amount, usable=usable)
        return [signs, x, field, overflow]


def _lanes(m: Module, name: str, make: Callable[[], Any], **inputs: Any) -> list[Value]:
    """The output `y` of one part a lane. A list has an input for each; the rest are shared."""
    count = next(len(value) for value in inputs.values() if isinstance(value, list))
    outputs = []
    for lane in range(count):
        m.submodules[f"{name}{lane}"] = part = make()
        for port, value in inputs.items():
            m.d.comb += getattr(part, port).eq(value[lane] if isinstance(value, list) else value)
        outputs.append(part.y)
    return outputs
