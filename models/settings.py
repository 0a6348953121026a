"""What to emulate, checked before any model is loaded."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.baselines.schemes import Scheme, find_scheme
from blockspike.golden.emulation import emulate
from blockspike.golden.formats import Format
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.ranges import check_not_too_large, tensor_scales
from blockspike.golden.rounding import check_rounding, encode_blocks
from blockspike.golden.rows import Floats, as_blocks, padded
from blockspike.golden.smoothing import Shifts, shifted
from blockspike.golden.tensor import BlockTensor, quantize
from blockspike.support.errors import InputError

FLOAT = "float"
EXPONENT_OFFSETS = range(-4, 5)
FUNCTIONS = ("softmax", "silu", "gelu")
_LONGEST_ROW = 1 << 17
_BLOCK_OPTIONS = (
    *("rounding", "exponent_offset", "block_size", "weights_block_size", "exponent_bits"),
    *("scale_rule", "activations_scale_rule", "rotate", "smooth", "attention"),
)


@dataclass(frozen=True)
class Emulation:
    """The arithmetic to emulate. With no format given, the linear layers stay in float."""

    #: For both operands, unless one has a format of its own. "float" leaves an operand alone.
    #: It may also name a scheme without blocks, "olive" or "oltron".
    format: str | Format | None = None
    _: KW_ONLY
    weights_format: str | Format | None = None
    activations_format: str | Format | None = None
    rounding: str = "nearest-even"
    #: Added to every shared exponent. For BBFP(4,2), +1 is the paper's "max-1" and -1 its "max-3".
    exponent_offset: int = 0
    block_size: int | None = None
    #: For the weights, if theirs differs.
    weights_block_size: int | None = None
    exponent_bits: int | None = None
    #: How a block's scale is chosen. Beside weights that "search", activations take "ceil". With
    #: none given each format has its default, but calibrated weights search.
    scale_rule: str | None = None
    #: For the activations, if theirs differs.
    activations_scale_rule: str | None = None
    #: Multiply the blocks of both operands by a Hadamard matrix before rounding.
    rotate: bool = False
    #: Let calibration move loud input channels into the weights.
    smooth: bool = True
    #: Also quantise a Hugging Face model's output head.
    head: bool = False
    #: Also quantise the operands of attention's two products, in the activations' format.
    attention: bool = False
    #: Shell-style patterns for the names of layers to leave in float.
    skip: tuple[str, ...] = ()
    #: The format of the nonlinear unit, which then computes softmax, SiLU and GELU.
    nonlinear: str | None = None
    #: Give the unit just one of those functions.
    only: str | None = None
    #: False gives the paper's plain lookup.
    interpolate: bool = True
    #: False lets masks and outliers set their block's exponent, which the hardware never does.
    clamp: bool = True

    def __post_init__(self) -> None:
        check_rounding(self.rounding)
        if isinstance(self.skip, str):
            raise InputError(f"skip takes several patterns; write ({self.skip!r},)")
        object.__setattr__(self, "skip", tuple(self.skip))
        if self.exponent_offset not in EXPONENT_OFFSETS:
            raise InputError(
                f"the exponent offset must be from -4 to 4, not {self.exponent_offset}"
            )
        if self.scheme and self._changed("weights_format", "activations_format", *_BLOCK_OPTIONS):
            raise InputError(f"{self.scheme} has no blocks, so it takes none of their options")
        weights, activations = self.weights, self.activations
        if self.attention and activations is None:
            raise InputError("quantising attention needs a format for activations; give --format")
        if not self.quantises and self._changed("skip", "head", *_BLOCK_OPTIONS):
            raise InputError("the options for quantising need a format; give --format")
        if weights:
            weights.scale_rule(self.scale_rule)
        elif self.weights_block_size or self.scale_rule == "search":
            raise InputError("searching and the weights' block size need a format for weights")
        if self.activations_scale_rule and activations is None:
            raise InputError("the activations' scale rule needs a format for them; give --format")
        if self.activations_rule == "search":
            raise InputError("an encoder cannot search; give activations floor, ceil or nearest")
        if self.only not in (None, *FUNCTIONS):
            raise InputError(f"--only must be one of {', '.join(FUNCTIONS)}, not {self.only!r}")
        if self.unit is None and (self.only or not self.interpolate or not self.clamp):
            raise InputError("the options of the nonlinear unit need its format; give --nonlinear")

    def _changed(self, *options: str) -> bool:
        return any(getattr(self, name) != getattr(Emulation, name) for name in options)

    @property
    def quantises(self) -> bool:
        """Whether the linear layers change at all."""
        return bool(self.scheme or self.weights or self.activations)

    @cached_property
    def scheme(self) -> Scheme | None:
        return find_scheme(self.format)

    def check_uses(
        self, calibrates: bool, needs_blocks: bool = False, errors: bool = False
    ) -> None:
        """Refuse to calibrate, to give weights as blocks or to measure errors without a format."""
        if self.scheme:
            if not calibrates:
                raise InputError(f"{self.scheme} fixes its scales by calibration; give --calibrate")
            if needs_blocks or errors:
                raise InputError(f"{self.scheme} has no blocks to save or to measure")
        elif (calibrates or needs_blocks) and self.weights is None:
            raise InputError("calibrating and saving weights need a format for them; give --format")
        elif errors and not self.quantises:
            raise InputError("measuring the layers' errors needs a format; give --format")

    @cached_property
    def weights(self) -> Format | None:
        fmt = self._parse(self.weights_format, self.weights_block_size or self.block_size)
        return fmt and fmt.weights_for(self.activations or fmt)

    @cached_property
    def activations(self) -> Format | None:
        return self._parse(self.activations_format, self.block_size)

    def weights_rule(self, calibrated: bool) -> str | None:
        if (fmt := self.weights) is None:
            return None
        searches = calibrated and not self.scale_rule and not self.exponent_offset
        return "search" if searches else fmt.scale_rule(self.scale_rule)

    @cached_property
    def activations_rule(self) -> str | None:
        if (fmt := self.activations) is None:
            return None
        return fmt.scale_rule(self.activations_scale_rule or fmt.activation_rule(self.scale_rule))

    def quantize_weights(self, values: Floats) -> BlockTensor:
        """Plainly, with no calibration. A tiny tensor becomes zeros, as it would in hardware."""
        assert self.weights is not None
        return quantize(
            values,
            self.weights,
            rounding=self.rounding,
            exponent_offset=self.exponent_offset,
            scale_rule=self.scale_rule,
            flush=True,
        )

    def encode(self, fmt: Format, values: Floats) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """What `round` gives, as codes with a block a row and each block's unit."""
        stored, plain = values, Format.parse(fmt, rotate=False)
        if fmt.rotation:
            stored = fmt.rotation.apply(values)
        blocks, outer = as_blocks(stored, fmt.block_size), tensor_scales(stored, fmt, per_row=True)
        if np.ndim(outer):
            outer = np.repeat(outer, len(blocks) // outer.size)
        codes, scales = encode_blocks(
            blocks,
            plain,
            self.rounding,
            self.exponent_offset,
            scale_rule=self.activations_rule,
            tensor_scale=outer,
        )
        check_not_too_large(blocks, scales, fmt)
        return codes, fmt.units(scales, outer)

    def round(self, fmt: Format, values: Floats) -> Floats:
        """What an encoder makes of activations. No row depends on another."""
        rule = self.activations_rule
        return emulate(
            values, fmt, self.rounding, self.exponent_offset, scale_rule=rule, per_row=True
        )

    def round_inputs(self, shifts: Shifts | None, values: Floats) -> Floats:
        """What a layer sees of inputs that are shifted down before they are encoded.

        Rotation spreads error into a short last block's padding, so the result then keeps it.
        """
        fmt = self.activations
        assert fmt is not None
        if fmt.rotation:
            values = padded(values, fmt.rotation.size)
            shifts = None if shifts is None else padded(shifts, fmt.rotation.size)
        return shifted(self.round(fmt, shifted(values, shifts, -1)), shifts, 1)

    @property
    def unit(self) -> NonlinearSpec | None:
        """The nonlinear unit to emulate."""
        if self.nonlinear is None:
            return None
        return NonlinearSpec(
            format=self.nonlinear, interpolate=self.interpolate, max_row=_LONGEST_ROW
        )

    @property
    def functions(self) -> tuple[str, ...]:
        """Those that the nonlinear unit is to compute."""
        return () if self.nonlinear is None else (self.only,) if self.only else FUNCTIONS

    def _parse(self, own: str | Format | None, block_size: int | None) -> Format | None:
        name = self.format if own is None else own
        if name is None or str(name).lower() == FLOAT or self.scheme:
            return None
        if find_scheme(name):
            raise InputError(f"{name} sets both operands; give it as --format")
        rotate = self.rotate or None  # a Format may be rotated already
        return Format.parse(
            name, exponent_bits=self.exponent_bits, block_size=block_size, rotate=rotate
        )
