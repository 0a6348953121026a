"""The accelerator's parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from blockspike.golden.formats import Format
from blockspike.golden.linear.array import ArraySpec
from blockspike.golden.linear.encoder import EncoderSpec
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.packing import block_bits
from blockspike.golden.rounding import ROUNDINGS
from blockspike.golden.spec import option
from blockspike.support.errors import InputError

WORD_BITS = 32
#: The control unit checks a command's sizes with a shift-and-add multiplier, one bit a cycle.
SIZE_CYCLES = 16


@dataclass(frozen=True, kw_only=True)
class AcceleratorSpec(ArraySpec):
    rounding: str = option("nearest-even", "How activations are rounded.", choices=ROUNDINGS)
    input_blocks: int = option(4096, "Input buffer, in blocks.", limits=(2, 1 << 20))
    weight_tiles: int = option(4, "Weight buffer, in tiles.", choices=(2, 4, 8, 16, 32, 64))
    output_words: int = option(
        8192, "Output buffer, in words of one FP32 value a column.", limits=(2, 1 << 20)
    )
    function: str = option("all", "Nonlinear functions: softmax, sigmoid, silu, gelu, or all.")
    nonlinear_format: str = option("bbfp10_5", "Block format inside the nonlinear unit.")
    lanes: int = option(None, "Lanes of the nonlinear unit: one for each column.", kind=int)
    tables: str = option("rom", "Nonlinear tables on chip or outside.", choices=("rom", "loaded"))
    max_row: int = option(8192, "Values in the longest softmax row.", limits=(1, 1 << 15))

    def validate(self) -> None:
        super().validate()
        if self.columns not in [1 << k for k in range(1, self.rows.bit_length())]:
            raise InputError(
                f"the accelerator's --columns must be a power of two from 2 to --rows "
                f"({self.rows}), so that whole result words make up a block; not {self.columns}"
            )
        if self.lanes not in (None, self.columns):
            raise InputError(
                f"the accelerator's nonlinear unit has one lane a column ({self.columns}); "
                "leave --lanes out, or change --columns"
            )
        self.settle("lanes", self.columns)
        self.settle("function", self.nonlinear.function)
        self.settle("nonlinear_format", self.nonlinear.format)

    @cached_property
    def nonlinear(self) -> NonlinearSpec:
        common: dict[str, Any] = {"function": self.function, "format": self.nonlinear_format}
        return NonlinearSpec(
            **common,
            lanes=self.columns,
            tables=self.tables,
            max_row=self.max_row,
            given_maximum=NonlinearSpec(**common).has_softmax,
        )

    @cached_property
    def input_encoder(self) -> EncoderSpec:
        return EncoderSpec(
            format=self.activations_format,
            input_type="fp32",
            exponent_bits=self.a.exponent_bits,
            lanes=self.rows,
            rounding=self.rounding,
            stages=2,
        )

    @cached_property
    def output_encoder(self) -> EncoderSpec:
        """The max unit has done the first stage's search."""
        return replace(self.input_encoder, stages=1)

    @cached_property
    def activations(self) -> Format:
        return Format.parse(self.a, block_size=self.rows)

    @cached_property
    def weights(self) -> Format:
        return Format.parse(self.b, block_size=self.rows)

    @property
    def bus_bits(self) -> int:
        """A beat holds one block of FP32 values."""
        return self.rows * WORD_BITS

    @property
    def slot_bits(self) -> int:
        """The room that one weight block takes in a beat."""
        return 1 << (block_bits(self.weights) - 1).bit_length()

    @property
    def slots(self) -> int:
        """Weight blocks in a beat."""
        return min(self.bus_bits // self.slot_bits, self.columns)

    @property
    def tile_beats(self) -> int:
        return self.columns // self.slots

    @property
    def latency(self) -> int:
        """From a command's header to its status, when the command is refused."""
        return SIZE_CYCLES + 2

    @property
    def full_rate(self) -> bool:
        return False

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"weight_slot_bits": self.slot_bits, "weight_slots": self.slots}
