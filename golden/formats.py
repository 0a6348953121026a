"""Block formats as data: an element type, a scale type, a block size and perhaps a rotation."""

import re
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.elements import Element
from blockspike.golden.rotation import Rotation
from blockspike.golden.scales import E4M3, E8M0, SCALE_RULES, Scale
from blockspike.golden.scales import EXPONENT_BITS as EXPONENT_BITS
from blockspike.support.errors import InputError

BLOCK_SIZES = (4, 8, 16, 32, 64, 128)
MANTISSA_BITS = range(2, 13)
SCALE_MANTISSA_BITS = range(1, 11)


@dataclass(frozen=True, kw_only=True)
class Format(Element):
    """Blocks of elements that share a scale. Two names for the same format compare equal."""

    name: str = field(compare=False)
    #: The block's unit is its scale / 2^point.
    point: int
    scale: Scale = Scale()  # noqa: RUF009 - frozen
    block_size: int = 32
    rotation: Rotation | None = None

    @staticmethod
    def parse(
        name: "str | Format",
        *,
        exponent_bits: int | None = None,
        block_size: int | None = None,
        rotate: bool | None = None,
    ) -> "Format":
        """The format called `bbfp4_2`, `BBFP(4,2)`, `bfp5_s2`, `int4`, `nvfp4` and so on.

        `rotate` rotates blocks as the encoder does activations; for weights see `weights_for`.
        """
        found = name if isinstance(name, Format) else _by_name(str(name))
        if exponent_bits is not None:
            if exponent_bits not in found.exponent_choices:
                allowed = " or ".join(map(str, found.exponent_choices))
                raise InputError(f"{found} takes {allowed} exponent bits, not {exponent_bits!r}")
            found = replace(found, scale=replace(found.scale, exponent_bits=int(exponent_bits)))
        if block_size is not None:
            if block_size not in BLOCK_SIZES:
                raise InputError(
                    f"a block holds 4, 8, 16, 32, 64 or 128 values, not {block_size!r}"
                )
            found = replace(found, block_size=int(block_size))
        rotation = found.rotation
        if not (found.rotated if rotate is None else rotate):
            rotation = None
        elif not (rotation and rotation.of_weights):
            rotation = found._encoder_rotation()
        return found if rotation == found.rotation else replace(found, rotation=rotation)

    def weights_for(self, activations: "Format") -> "Format":
        """This format for weights that multiply `activations`: rotated to match them, if at all."""
        rotation = activations.rotation
        return replace(self, rotation=rotation and Rotation.for_weights(rotation.size))

    def with_scale_mantissa(self, bits: int) -> "Format":
        """The same elements and blocks, with a scale of this many mantissa bits."""
        if bits == self.scale.mantissa_bits and not self.scale.two_level:
            return self
        found = _by_name(_plain_name(self) + (f"_s{bits}" if bits else ""))
        wide = self.exponent_bits if self.exponent_bits in EXPONENT_BITS else None
        found = Format.parse(found, exponent_bits=wide, block_size=self.block_size)
        return Format.parse(replace(found, rotation=self.rotation))

    def _encoder_rotation(self) -> Rotation:
        # Rotated values are much alike in size, so ranges add about one bit of precision.
        precision = min(self.magnitude_bits, self.significand_bits + 1)
        lowest = -126 if self.scale.two_level else 1 - self.bias
        return Rotation.for_activations(self.block_size, precision, lowest)

    def __str__(self) -> str:
        return self.name

    @property
    def rotated(self) -> bool:
        return self.rotation is not None

    @property
    def scale_bits(self) -> int:
        """The width of a block's whole scale field."""
        return self.scale.bits

    @property
    def exponent_bits(self) -> int:
        return self.scale.exponent_bits

    @property
    def exponent_choices(self) -> tuple[int, ...]:
        return self.scale.exponent_choices

    @property
    def bits_per_value(self) -> float:
        return self.element_bits + self.scale_bits / self.block_size

    @property
    def headroom(self) -> int:
        """How far the shared exponent lies below the block's largest exponent, under `floor`."""
        return self.magnitude_bits - 1 - self.point

    @property
    def bias(self) -> int:
        """The exponent field's bias, which is also the largest shared exponent."""
        return self.scale.bias

    @property
    def nan_exponent(self) -> int:
        return (1 << self.exponent_bits) - 1

    @property
    def unit_bias(self) -> int:
        """The block's unit is s * 2^(e - unit_bias), for the (s, e) of `scale.split`."""
        return self.bias + self.point + self.scale.mantissa_bits

    def units(self, scales: NDArray[Any], tensor_scale: Any = 1.0) -> NDArray[np.float64]:
        """Each block's unit, exactly, from its scale field; NaN for a NaN block."""
        units: NDArray[np.float64] = self.scale.values(scales) * (tensor_scale * 2.0**-self.point)
        return units

    def scale_rule(self, rule: str | None = None) -> str:
        """`rule`, once checked, or this format's default."""
        if rule is not None and rule not in SCALE_RULES:
            raise InputError(f"unknown scale rule {rule!r}; use one of {', '.join(SCALE_RULES)}")
        return rule or self.scale.default_rule

    def activation_rule(self, rule: str | None = None) -> str:
        """The rule for activations beside weights that take `rule`: an encoder cannot search."""
        if rule == "search":
            return "nearest" if self.scale.two_level else "ceil"
        return self.scale_rule(rule)


def _within(value: int, allowed: range) -> int:
    return min(max(value, allowed[0]), allowed[-1])


def _refuse(name: str, reason: str, nearest: str) -> InputError:
    return InputError(f"{name}: {reason}; the nearest format that works is {nearest}")


def bbfp(m: int, o: int) -> Format:
    good = _within(m, MANTISSA_BITS)
    name, nearest = f"BBFP({m},{o})", f"bbfp{good}_{_within(o, range(good))}"
    if m != good:
        raise _refuse(name, f"the mantissa must have 2 to 12 bits, not {m}", nearest)
    if not 0 <= o < m:
        reason = f"the overlap must be from 0 to {m - 1}, below the mantissa"
        raise _refuse(name, reason, f"bfp{m}" if o == m else nearest)
    return Format(name=nearest, mantissa_bits=m, range_bits=1, range_step=m - o, point=m - 1)


def bfp(m: int) -> Format:
    if m not in MANTISSA_BITS:
        reason = f"the mantissa must have 2 to 12 bits, not {m}"
        raise _refuse(f"BFP{m}", reason, f"bfp{_within(m, MANTISSA_BITS)}")
    return Format(name=f"bfp{m}", mantissa_bits=m, point=m - 1)


def _float(name: str, e: int, m: int, **rest: Any) -> Format:
    rest.setdefault("point", m + (1 << e - 1) - 2)
    return Format(name=name, mantissa_bits=m, range_bits=e, range_step=1, hidden_bit=True, **rest)


def _small_float(e: int, m: int) -> Format:
    if e < 1 or not 3 <= 1 + e + m <= 8:
        good = _within(e, range(1, 8))
        nearest = f"e{good}m{_within(m, range(max(2 - good, 0), 8 - good))}"
        reason = "a small float has 3 to 8 bits with its sign, and at least 1 of exponent"
        raise _refuse(f"e{e}m{m}", reason, nearest)
    usual = _float(f"e{e}m{m}", e, m)
    # With the usual bias, a wide float would leave a 5-bit shared exponent no room for weights.
    return replace(usual, point=usual.point + max(usual.headroom - 4, 0))


def _integer(bits: int) -> Format:
    if bits - 1 not in MANTISSA_BITS:
        nearest = f"int{_within(bits - 1, MANTISSA_BITS) + 1}"
        raise _refuse(f"int{bits}", "an integer must have 3 to 13 bits", nearest)
    return replace(_finer(bfp(bits - 1), SCALE_MANTISSA_BITS[-1]), name=f"int{bits}")


def _plain_name(element: Element) -> str:
    """The BBFP, BFP or eXmY format whose elements are these, or the nearest to them."""
    m = element.mantissa_bits
    if element.hidden_bit:
        return f"e{element.range_bits}m{m}"
    return f"bbfp{m}_{m - element.range_step}" if element.range_bits else f"bfp{m}"


def _finer(base: Format, bits: int) -> Format:
    name = f"{base}_s{bits}"
    if base.scale != Scale():
        nearest = f"{_plain_name(base)}_s{_within(bits, SCALE_MANTISSA_BITS)}"
        raise _refuse(name, f"the scale of {base} is fixed", nearest)
    if bits not in SCALE_MANTISSA_BITS:
        nearest = f"{base}_s{SCALE_MANTISSA_BITS[-1]}" if bits else base.name
        raise _refuse(name, "a scale has 1 to 10 mantissa bits", nearest)
    return replace(base, name=name, scale=Scale(mantissa_bits=bits))


#: The formats that a standard or a maker defines.
NAMED_FORMATS = {
    fmt.name: fmt
    for fmt in (
        _float("mxfp4", e=2, m=1, scale=E8M0),
        _float("mxfp6_e2m3", e=2, m=3, scale=E8M0),
        _float("mxfp6_e3m2", e=3, m=2, scale=E8M0),
        Format(name="mxint8", mantissa_bits=7, twos_complement=True, point=6, scale=E8M0),
        _float("mxfp8_e4m3", e=4, m=3, special_codes=1, scale=E8M0),
        _float("mxfp8_e5m2", e=5, m=2, special_codes=4, scale=E8M0),
        _float("nvfp4", e=2, m=1, scale=E4M3, block_size=16),
    )
}

_NUMBER = r"(-?\d{1,4})"
_FAMILIES: dict[str, Any] = {
    rf"bbfp{_NUMBER}_{_NUMBER}": bbfp,
    rf"bbfp\({_NUMBER},{_NUMBER}\)": bbfp,
    r"bfp(\d{1,4})": bfp,
    r"e(\d{1,4})m(\d{1,4})": _small_float,
    r"int(\d{1,4})": _integer,
}


@cache
def _by_name(name: str) -> Format:
    text = "".join(name.lower().split())
    scaled = re.fullmatch(r"(.+)_s(\d{1,4})", text)
    stem = scaled[1] if scaled else text
    found = NAMED_FORMATS.get(stem)
    for pattern, family in _FAMILIES.items():
        if match := re.fullmatch(pattern, stem):
            found = family(*map(int, match.groups()))
    if found:
        return _finer(found, int(scaled[2])) if scaled else found
    close = get_close_matches(text[:40], [*NAMED_FORMATS, "bbfp4_2", "bfp5_s2", "int4", "e2m1"], 1)
    raise InputError(
        f"unknown format {name!r}{f' (the nearest is {close[0]})' if close else ''}; use bbfpM_O "
        "or BBFP(M,O) with whole numbers M and O, bfpM or eXmY, any of these with _sN for a finer "
        f"scale, intN, or one of {', '.join(NAMED_FORMATS)}"
    )
