"""The nonlinear unit's parameters."""

from dataclasses import dataclass
from typing import Any

from blockspike.golden.formats import Format
from blockspike.golden.nonlinear.entries import Entries, entries
from blockspike.golden.nonlinear.functions import BUILT_IN, SOFTMAX, Function
from blockspike.golden.nonlinear.tables import Geometry, signs, tables
from blockspike.golden.spec import Spec, option
from blockspike.support.cache import digest
from blockspike.support.errors import InputError

#: Bits of a position below the coarsest mantissa step. More would not show in an FP16 result.
_FINE_BITS = 3
#: Each exponential is cut to this many fraction bits for the row's sum.
SUM_FRACTION_BITS = 24
#: The bits after the sum's leading one that address the reciprocal table.
RECIPROCAL_ADDRESS_BITS = 9
RECIPROCAL_BITS = 11
#: A buffer for fewer beats is smaller in flip-flops than in the smallest macros.
_LEAST_RAM_BEATS = 32


@dataclass(frozen=True, kw_only=True)
class NonlinearSpec(Spec):
    function: str = option(
        "all", "softmax, sigmoid, silu or gelu; several, with commas between; or all."
    )
    format: str = option("bbfp10_5", "Block format of the table's input: bbfpM_O or bfpM.")
    exponent_bits: int = option(
        5,
        "Accepted as for other units; FP16 values give the same results with either.",
        choices=(5, 8),
    )
    lanes: int = option(
        16, "Values a beat, which form one block.", choices=(2, 4, 8, 16, 32, 64, 128)
    )
    address_bits: int = option(
        None,
        "Leading mantissa bits that address a sub-table: 7, or the whole mantissa if shorter.",
        kind=int,
        limits=(2, 10),
    )
    interpolate: bool = option(
        True, "Interpolate on the remaining mantissa bits; off gives the paper's plain lookup."
    )
    tables: str = option(
        "rom", "Tables on chip, or loaded from outside memory.", choices=("rom", "loaded")
    )
    max_row: int = option(8192, "Values in the longest softmax row.", limits=(1, 1 << 17))
    given_maximum: bool = option(
        False, "Take each softmax row's maximum with its beats, which saves one row buffer."
    )
    #: A user's own elementwise functions, which `function` may name and "all" includes.
    custom: tuple[Function, ...] = ()

    def validate(self) -> None:
        self.settle("custom", tuple(self.custom))
        self.settle("exponent_bits", 5)
        self._settle_functions()
        fmt = Format.parse(self.format)
        if fmt.hidden_bit or fmt.twos_complement:
            raise InputError(f"the nonlinear unit takes a BBFP or BFP format, not {fmt}")
        self.settle("format", fmt.name)
        if self.address_bits is None:
            self.settle("address_bits", min(7, fmt.mantissa_bits))
        if self.address_bits > fmt.mantissa_bits:
            raise InputError(
                f"--address-bits {self.address_bits} is more than the {fmt.mantissa_bits} "
                f"mantissa bits of {fmt}; use fewer, or a wider format"
            )
        if self.given_maximum and not self.has_softmax:
            raise InputError("--given-maximum is for softmax, which --function leaves out")

    def _settle_functions(self) -> None:
        known = [function.name for function in (*BUILT_IN, *self.custom)]
        if len(set(known)) < len(known):
            raise InputError(f"two functions share a name in {', '.join(known)}; rename one")
        asked = {name.strip() for name in self.function.lower().split(",")}
        if unknown := asked - {"all", *known}:
            raise InputError(
                f"--function must be all, or one or more of {', '.join(known)}, "
                f"not {min(unknown)!r}"
            )
        chosen = [name for name in known if name in asked or "all" in asked]
        self.settle("function", "all" if chosen == known else ",".join(chosen))

    @property
    def functions(self) -> tuple[Function, ...]:
        """The functions built. Each one's index is its code in the `function` field."""
        names = self.function.split(",")
        return tuple(f for f in (*BUILT_IN, *self.custom) if names == ["all"] or f.name in names)

    def code(self, name: str) -> int:
        """The value of the `function` field that selects a function."""
        names = [function.name for function in self.functions]
        if name not in names:
            raise InputError(f"this unit has {', '.join(names)}, and no function {name!r}")
        return names.index(name)

    @property
    def has_softmax(self) -> bool:
        return SOFTMAX in self.functions

    @property
    def elementwise(self) -> tuple[Function, ...]:
        return tuple(function for function in self.functions if function is not SOFTMAX)

    @property
    def block_format(self) -> Format:
        return Format.parse(self.format)

    @property
    def geometry(self) -> Geometry:
        position_bits = self.block_format.mantissa_bits + _FINE_BITS
        return Geometry(position_bits, self.address_bits, self.interpolate)

    def mantissa_bits(self, function: Function) -> int:
        """Softmax's differences have one sign, so their sign bit holds one more mantissa bit."""
        return self.block_format.mantissa_bits + (function is SOFTMAX)

    @property
    def row_beats(self) -> int:
        return -(-self.max_row // self.lanes)

    @property
    def buffers_in_ram(self) -> bool:
        return self.row_beats >= _LEAST_RAM_BEATS

    @property
    def entries(self) -> Entries:
        return entries(self.functions, self.geometry)

    @property
    def word_entries(self) -> int:
        """Table entries in one word of the outside memory."""
        return min(16, 1 << self.address_bits)

    @property
    def table_words(self) -> int:
        return (1 << self.address_bits) // self.word_entries

    @property
    def folded(self) -> bool:
        """Whether the ROM holds level 0 alone, from which interpolation gives every other."""
        return self.tables == "rom" and self.interpolate

    @property
    def maximum_stages(self) -> int:
        """Registers in the comparator tree, each behind a choice among four.

        Beside a RAM there are at least two, since its slow output needs a register.
        """
        return max((self.lanes.bit_length() - 1) // 2, 2 * self.buffers_in_ram)

    @property
    def sum_stages(self) -> int:
        """Registers in the adder tree."""
        return 1 + (self.lanes > 16)

    @property
    def maximum_wait(self) -> int:
        """Cycles from a row's last beat to its maximum."""
        return max(self.maximum_stages + 1, 2)

    @property
    def reciprocal_wait(self) -> int:
        """Cycles from a row's last exponentials to the reciprocal of their sum."""
        return self.sum_stages + 2

    @property
    def latency(self) -> int:
        """For one value of the first function; an outside memory answers in the next cycle."""
        cycles = 7 + (not self.folded)
        if self.has_softmax:
            cycles += self.reciprocal_wait + (0 if self.given_maximum else self.maximum_wait)
        return cycles + (self.table_words + 2 if self.tables == "loaded" else 0)

    def parameters(self) -> dict[str, Any]:
        described = super().parameters()
        if custom := [function for function in self.custom if function in self.functions]:
            described["custom"] = {f.name: self._fingerprint(f) for f in custom}
        return described

    def _fingerprint(self, function: Function) -> str:
        sides = (tables(function, negative, self.geometry) for negative in signs(function))
        entries = (field.tobytes() for side in sides for field in vars(side).values())
        outside = (function.active, function.below, function.above, function.gated)
        return digest(repr(outside), *entries)

    @property
    def label(self) -> str:
        return f"{self.function.replace(',', '_')}_{self.format}"

    @property
    def full_rate(self) -> bool:
        """A long softmax row holds up the rows behind it, and so does a missing sub-table."""
        return not self.has_softmax and self.tables == "rom"

    def facts(self) -> dict[str, Any]:
        codes = {function.name: code for code, function in enumerate(self.functions)}
        facts: dict[str, Any] = {"values_per_cycle": self.lanes, "function_codes": codes}
        if self.tables == "loaded":
            facts["table_image"] = {
                "sides": [f"{f.name} {'-' if minus else '+'}" for f, minus in self.entries.sides],
                "levels": self.geometry.last_level + 1,
                "words_per_table": self.table_words,
                "entry_bits": self.entries.widths,
            }
        return facts
