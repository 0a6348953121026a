"""Predicts the accelerator's cycles and off-chip traffic without simulating.

The host is taken to send and receive a beat every cycle, and tables to be on chip. The fixed
terms are the depths of the hardware's pipelines.
"""

from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass

from blockspike.golden.accelerator.commands import FUNCTIONS, Destination, Header, Opcode, Start
from blockspike.golden.accelerator.spec import WORD_BITS, AcceleratorSpec
from blockspike.golden.packing import block_bits
from blockspike.runtime.tiling import LayerShape, passes, steps

#: From reading a sum in the output buffer to being able to read its new value.
ACCUMULATE_CYCLES = 3


@dataclass(frozen=True)
class Cost:
    cycles: int = 0
    #: Cycles in which the array takes a block, and the products among them that are not padding.
    array_cycles: int = 0
    macs: int = 0
    beats_in: int = 0
    beats_out: int = 0
    #: Bits of operands and results that cross the bus, without headers and unused lanes.
    offchip_bits: int = 0
    #: Bits read from and written to the three buffers.
    buffer_bits: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*(a + b for a, b in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, times: int) -> "Cost":
        return Cost(*(times * figure for figure in astuple(self)))

    def utilisation(self, spec: AcceleratorSpec) -> float:
        """The share of the array's multipliers that do useful work, over all cycles."""
        return self.macs / (self.cycles * spec.rows * spec.columns)


def chain_cost(spec: AcceleratorSpec, rows: int, layers: Sequence[LayerShape]) -> Cost:
    """What `Driver.chain` costs for this many rows of input."""
    plan = (step for span in passes(spec, layers) for step in steps(spec, rows, layers[span]))
    macs = rows * sum(layer.inputs * layer.outputs for layer in layers)
    return sum((command_cost(spec, step.header) for step in plan), Cost(macs=macs))


def decoder_cost(
    spec: AcceleratorSpec,
    tokens: int,
    *,
    hidden: int,
    intermediate: int,
    heads: int,
    kv_heads: int,
    layers: int = 1,
    vocabulary: int = 0,
    past: int = 0,
) -> Cost:
    """A Llama-style decoder on `tokens` new tokens after `past` cached ones.

    With `vocabulary`, the output head for the last token is included.
    """
    head, context = hidden // heads, past + tokens

    def each(*chains: Iterable[LayerShape]) -> Cost:
        return sum((chain_cost(spec, tokens, list(chain)) for chain in chains), Cost())

    scores = LayerShape(head, context, function="softmax", visible=past + 1)
    layer = each([scores, LayerShape(context, head)]) * heads + each(
        *[
            [LayerShape(hidden, width)]
            for width in (hidden, head * kv_heads, head * kv_heads, hidden)
        ],
        [LayerShape(hidden, intermediate, function="silu")],
        [LayerShape(hidden, intermediate)],
        [LayerShape(intermediate, hidden)],
    )
    output = chain_cost(spec, 1, [LayerShape(hidden, vocabulary)]) if vocabulary else Cost()
    return layer * layers + output


def command_cost(spec: AcceleratorSpec, header: Header) -> Cost:
    a_bits, b_bits = block_bits(spec.activations), block_bits(spec.weights)
    blocks, overhead = header.rows * header.depth, spec.latency + 1
    framing = Cost(
        overhead, beats_in=header.beats_in(spec) + 1, beats_out=header.beats_out(spec) + 1
    )
    if header.opcode != Opcode.MULTIPLY:
        loads = header.opcode == Opcode.LOAD
        return framing + Cost(
            cycles=blocks + (spec.input_encoder.stages + 1 if loads else 2),
            offchip_bits=blocks * (spec.bus_bits if loads else a_bits),
            buffer_bits=blocks * a_bits,
        )
    groups, word = header.groups(spec), spec.columns * WORD_BITS
    tiles, words, has_bias = groups * header.depth, header.rows * groups, header.start == Start.BIAS
    sums_read = words * (header.depth - (header.start != Start.HELD))
    return (
        framing
        + _finish_cost(spec, header)
        + Cost(
            cycles=_multiply_cycles(spec, header),
            array_cycles=tiles * header.rows,
            offchip_bits=tiles * spec.columns * b_bits + has_bias * groups * word,
            buffer_bits=tiles * (2 * spec.columns * b_bits + header.rows * (a_bits + word))
            + sums_read * word,
        )
    )


def _multiply_cycles(spec: AcceleratorSpec, header: Header) -> int:
    has_bias = header.start == Start.BIAS
    tile = max(header.rows, spec.tile_cycles)
    next_block = max(tile, ACCUMULATE_CYCLES, spec.tile_beats)
    within_group = (header.depth - 1) * next_block
    tail = header.rows + spec.array_latency + 5  # from a tile's arrival to its last sum
    group = max(
        (header.depth - 1) * max(tile, ACCUMULATE_CYCLES) + tile,
        header.depth * spec.tile_beats + has_bias,
        has_bias * tail / spec.weight_tiles,  # a bias keeps its place in the queue until it is used
    )
    first_tile = spec.tile_beats + has_bias
    return first_tile + round((header.groups(spec) - 1) * group) + within_group + tail


def _finish_cost(spec: AcceleratorSpec, header: Header) -> Cost:
    """Draining the output buffer, through the function, to its destination."""
    if header.destination == Destination.HOLD:
        return Cost()
    groups, word, function = (
        header.groups(spec),
        spec.columns * WORD_BITS,
        FUNCTIONS[header.function],
    )
    reads = header.rows * groups * (2 if function == "softmax" else 1)
    cycles = reads + 3 + (spec.nonlinear.latency + 1 if function else 0)
    if function == "softmax":
        cycles += header.rows * spec.nonlinear.maximum_stages + groups - 1
    elif function and spec.nonlinear.has_softmax:
        cycles -= spec.nonlinear.reciprocal_wait
    if header.destination == Destination.HOST:
        return Cost(cycles, offchip_bits=header.rows * groups * word, buffer_bits=reads * word)
    written = header.rows * header.result_blocks(spec) * block_bits(spec.activations)
    return Cost(cycles + spec.output_encoder.stages + 1, buffer_bits=reads * word + written)
