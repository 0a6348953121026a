"""The accelerator's parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from blockspike.golden.formats import Format
from blockspike.golden.linear.array import MOST_COLUMNS, ArraySpec
from blockspike.golden.linear.encoder import EncoderSpec
from blockspike.golden.nonlinear.functions import Function
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.packing import block_bits
from blockspike.golden.rounding import ROUNDINGS
from blockspike.golden.scales import SCALE_RULES
from blockspike.golden.spec import option
from blockspike.golden.vector.spec import LANES, VectorSpec
from blockspike.support.cache import digest
from blockspike.support.errors import InputError

WORD_BITS = 32
ADDRESS_BITS = 36
BUS_BITS = (32, 64, 128, 256, 512, 1024)
#: A read burst ends at a multiple of this many beats, and so never crosses a 4 KB boundary.
BURST_BEATS = 16
_MOST_FUNCTIONS = 15
#: Enough to keep the bus full behind a memory that answers in 100 cycles.
_WEIGHT_BEATS = 128
_ENCODED_SCALE_BITS = 4


class Buffer(NamedTuple):
    """`banks` single-port RAMs, which hold successive words in turn."""

    width: int
    words: int
    banks: int
    #: Whether it keeps a short row that every row of an instruction shares.
    replays: bool = False

    @property
    def depth(self) -> int:
        return -(-self.words // self.banks)

    @property
    def burst(self) -> int:
        """Beats fetched at once. A lone bank cannot be read while they arrive, so it takes few."""
        return min(BURST_BEATS, self.words // 8) if self.banks > 1 else 4


@dataclass(frozen=True, kw_only=True)
class AcceleratorSpec(ArraySpec):
    columns: int = option(32, "Block dot products a cycle.", limits=(1, MOST_COLUMNS))
    stages: int | None = option(
        None, "Fused: register stages in a column [default: 2].", kind=int, limits=(1, 6)
    )
    chain: int = option(
        None,
        "Columns that add to one sum before it returns to RAM [default: 2 if that divides them].",
        kind=int,
        choices=(1, 2, 4),
    )
    rounding: str = option("nearest-even", "How activations are rounded.", choices=ROUNDINGS)
    scale_rule: str | None = option(
        None, "How scales are chosen [default: the format's own].", kind=str, choices=SCALE_RULES
    )
    rotate: bool = option(False, "Rotate each block of both operands before rounding.")
    bus_bits: int = option(256, "Width of the AXI4 master's data.", choices=BUS_BITS)
    input_blocks: int = option(2048, "Input buffer, in blocks.", limits=(2, 1 << 20))
    weight_tiles: int | None = option(
        None,
        f"Weight buffer, in tiles [default: as many as {_WEIGHT_BEATS} beats of the bus hold].",
        kind=int,
        limits=(1, 256),
    )
    output_words: int = option(128, "Output buffer, in rows of partial sums.", limits=(2, 1 << 15))
    function: str = option("all", "Nonlinear functions: softmax, sigmoid, silu, gelu, or all.")
    nonlinear_format: str = option("bbfp10_5", "Block format inside the nonlinear unit.")
    lanes: int = option(
        None,
        "Values a cycle in the nonlinear and vector units [default: 4].",
        kind=int,
        choices=LANES,
    )
    tables: str = option("rom", "Nonlinear tables on chip or in memory.", choices=("rom", "loaded"))
    max_row: int = option(2048, "Values in the longest softmax row.", limits=(1, 1 << 17))
    #: A user's own elementwise functions, which `function` may name and "all" includes.
    custom: tuple[Function, ...] = ()

    def validate(self) -> None:
        if self.style == "fused":
            self.settle("stages", self.stages or 2)
        super().validate()
        self.settle("chain", self.chain or 2 - self.columns % 2)
        if self.columns % self.chain:
            raise InputError(
                f"--columns {self.columns} does not divide into chains of {self.chain}; use "
                f"--columns {self.columns + -self.columns % self.chain} or --chain 1"
            )
        if self.input_items < 2:
            raise InputError(f"--input-blocks must be at least {2 * self.chain}, twice --chain")
        self.settle("lanes", self.lanes or VectorSpec.lanes)
        if self.lanes > self.rows:
            raise InputError(f"--lanes must be at most a block's {self.rows} values")
        self.settle("custom", self.nonlinear.custom)
        self.settle("function", self.nonlinear.function)
        self.settle("nonlinear_format", self.nonlinear.format)
        if len(self.nonlinear.functions) > _MOST_FUNCTIONS:
            raise InputError(f"the accelerator takes at most {_MOST_FUNCTIONS} functions")
        if self.input_blocks < self.weights.block_size // self.rows:
            raise InputError("--input-blocks must hold as many values as share a weight's scale")
        self.encoder(self.activations)  # refuses activations that hardware cannot encode

    @cached_property
    def activations(self) -> Format:
        return Format.parse(self.a, rotate=self.rotate)

    @cached_property
    def weights(self) -> Format:
        return self.b.weights_for(self.activations)

    @property
    def breadth(self) -> int:
        """The results of a row that one tile of weights adds to: a group."""
        return self.columns // self.chain

    @property
    def item_values(self) -> int:
        """An item is the blocks of one row that enter the array together."""
        return self.chain * self.rows

    @property
    def input_items(self) -> int:
        return self.input_blocks // self.chain

    @property
    def bus_bytes(self) -> int:
        return self.bus_bits // 8

    @cached_property
    def array(self) -> ArraySpec:
        """One of `chain` arrays, each of which takes one block of an item."""
        shared: dict[str, Any] = {name: getattr(self, name) for name in ArraySpec.options()}
        shared["columns"] = self.breadth
        return ArraySpec(**shared)

    @cached_property
    def nonlinear(self) -> NonlinearSpec:
        return NonlinearSpec(
            function=self.function,
            format=self.nonlinear_format,
            lanes=self.lanes,
            tables=self.tables,
            max_row=self.max_row,
            custom=self.custom,
        )

    @cached_property
    def vector(self) -> VectorSpec:
        """A tensor scale is applied here, and must not be rounded."""
        return VectorSpec(lanes=self.lanes, precision=24 if self.b.scale.two_level else 12)

    @cached_property
    def encodings(self) -> dict[str, Format]:
        """The format in which the chip encodes each operand. Equal ones share an encoder.

        Blocks along the sequence are never rotated, since that would mix tokens. Keys and values
        stand where weights do; a chip whose weights need a tensor scale cannot write them.
        """
        found = {"activations": self.activations}
        found["probabilities"] = Format.parse(self.activations, rotate=False)
        if not self.b.scale.two_level:
            cached = self.b
            if cached.scale.mantissa_bits > _ENCODED_SCALE_BITS:
                cached = cached.with_scale_mantissa(_ENCODED_SCALE_BITS)
            found["keys"] = Format.parse(cached, block_size=self.rows, rotate=self.rotate)
            found["values"] = Format.parse(found["keys"], rotate=False)
        return found

    def encoder(self, fmt: Format) -> EncoderSpec:
        """It takes the vector unit's beats."""
        rule = fmt.activation_rule(self.scale_rule)
        plain = EncoderSpec(
            format=fmt.name,
            input_type="fp32",
            exponent_bits=None if fmt.scale.two_level else fmt.exponent_bits,  # type: ignore[arg-type]
            lanes=self.rows,
            width=self.lanes,
            rounding=self.rounding,
            scale_rule=rule,
            rotate=fmt.rotated,
        )
        is_simple = rule == "floor" and not (fmt.scale.mantissa_bits or fmt.rotated)
        return (
            plain
            if is_simple and self.lanes < self.rows
            else replace(plain, stages=plain.most_stages)
        )

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        """Every RAM but the nonlinear unit's. A second bank lets a write pass beside a read."""
        beats = _WEIGHT_BEATS
        if self.weight_tiles:
            bits = self.weight_tiles * self.columns * self.rows * self.weights.bits_per_value
            beats = max(1 << int(bits // self.bus_bits).bit_length(), 2 * BURST_BEATS)
        is_quick = 2 * self.lanes * WORD_BITS > self.bus_bits
        operand = Buffer(self.bus_bits, max(beats // 2, 2 * BURST_BEATS), 1 + is_quick)
        return {
            "input_buffer": Buffer(self.chain * block_bits(self.activations), self.input_items, 2),
            "weight_buffer": Buffer(self.bus_bits, beats, 2),
            "output_buffer": Buffer(self.breadth * WORD_BITS, self.output_words, 2),
            "x_buffer": operand,
            "y_buffer": operand._replace(replays=True),
        }

    @property
    def kept_bytes(self) -> int:
        """The longest y that is read only once, if its stride is 0. Its last burst needs room."""
        buffer = self.buffers["y_buffer"]
        return (buffer.words - buffer.burst - 1) * self.bus_bytes

    def parameters(self) -> dict[str, Any]:
        custom = self.nonlinear.parameters().get("custom")
        return super().parameters() | ({"custom": custom} if custom else {})

    @property
    def configuration(self) -> int:
        """32 bits by which a driver can tell that a program was made for this chip."""
        return int(digest(repr(sorted(self.parameters().items())))[:8], 16)

    @property
    def latency(self) -> int:
        """From the write that starts a program to the first read of it."""
        return 5

    @property
    def full_rate(self) -> bool:
        return False

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"configuration": self.configuration}
