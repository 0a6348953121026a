"""What to emulate, checked before any model is loaded."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial

from blockspike.golden.emulation import emulate
from blockspike.golden.formats import Format
from blockspike.golden.nonlinear.model import evaluate
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.rounding import Floats, check_rounding
from blockspike.golden.smoothing import Shifts, shifted
from blockspike.golden.tensor import BlockTensor, quantize
from blockspike.support.errors import InputError

FLOAT = "float"
EXPONENT_OFFSETS = range(-4, 5)
FUNCTIONS = ("softmax", "silu", "gelu")
_LONGEST_ROW = 1 << 17


@dataclass(frozen=True)
class Emulation:
    """The arithmetic to emulate. With no format given, the linear layers stay in float."""

    #: For both operands, unless one has a format of its own. "float" leaves an operand alone.
    format: str | Format | None = None
    _: KW_ONLY
    weights_format: str | Format | None = None
    activations_format: str | Format | None = None
    rounding: str = "nearest-even"
    #: Added to every shared exponent. For BBFP(4,2), +1 is the paper's "max-1" and -1 its "max-3".
    exponent_offset: int = 0
    block_size: int | None = None
    exponent_bits: int | None = None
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
        if self.exponent_offset not in EXPONENT_OFFSETS:
            raise InputError(
                f"the exponent offset must be from -4 to 4, not {self.exponent_offset}"
            )
        weights, activations = self.weights, self.activations
        if self.attention and activations is None:
            raise InputError("quantising attention needs a format for activations; give --format")
        tuned = self.exponent_offset or self.block_size or self.exponent_bits or self.skip
        if weights is activations is None and (tuned or self.rounding != "nearest-even"):
            raise InputError("the options for quantising need a format; give --format")
        if self.only not in (None, *FUNCTIONS):
            raise InputError(f"--only must be one of {', '.join(FUNCTIONS)}, not {self.only!r}")
        if self.unit is None and (self.only or not self.interpolate or not self.clamp):
            raise InputError("the options of the nonlinear unit need its format; give --nonlinear")

    @property
    def weights(self) -> Format | None:
        return self._parse(self.format if self.weights_format is None else self.weights_format)

    @property
    def activations(self) -> Format | None:
        return self._parse(
            self.format if self.activations_format is None else self.activations_format
        )

    def round(self, fmt: Format, values: Floats) -> Floats:
        return emulate(values, fmt, self.rounding, self.exponent_offset)

    def round_inputs(self, shifts: Shifts | None, values: Floats) -> Floats:
        """What a layer sees of inputs that are shifted down before they are encoded."""
        assert self.activations is not None
        return shifted(self.round(self.activations, shifted(values, shifts, -1)), shifts, 1)

    def quantize(self, fmt: Format, values: Floats) -> BlockTensor:
        return quantize(values, fmt, rounding=self.rounding, exponent_offset=self.exponent_offset)

    @property
    def unit(self) -> NonlinearSpec | None:
        """The nonlinear unit to emulate."""
        if self.nonlinear is None:
            return None
        return NonlinearSpec(
            format=self.nonlinear, interpolate=self.interpolate, max_row=_LONGEST_ROW
        )

    def nonlinear_functions(self) -> dict[str, Callable[[Floats], Floats]]:
        """The unit's model for each function that it is to compute."""
        if (unit := self.unit) is None:
            return {}
        names = (self.only,) if self.only else FUNCTIONS
        return {name: partial(evaluate, name, spec=unit, clamp=self.clamp) for name in names}

    def _parse(self, name: str | Format | None) -> Format | None:
        if name is None or str(name).lower() == FLOAT:
            return None
        return Format.parse(name, exponent_bits=self.exponent_bits, block_size=self.block_size)
