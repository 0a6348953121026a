"""The parts of a spiking encoder block.

A tensor of spikes is held as its levels. A signed level is the spike's own less (T + 1) / 2. In
the papers' coding the lowest level is the silent one; with a dead zone, zero is.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from blockspike.golden.ttfs.device import Integers, ideal_table
from blockspike.golden.ttfs.neuron import zero_level
from blockspike.models.ttfs.arithmetic import fire, integrate, rounded, sign, through
from blockspike.models.ttfs.batches import Batch
from blockspike.models.ttfs.settings import Architecture

BITS = 4
FRACTION_BITS = 3
UNIT = 1 << FRACTION_BITS


class Spikes(NamedTuple):
    levels: Tensor
    #: The real value of one level.
    step: Tensor
    #: The level for which no spike is sent.
    silent: int = 0
    #: What must be added to a level to get its spike's own.
    zero: int = 0


@dataclass(frozen=True)
class Activity:
    """What one layer took in, and the spikes that it fired, if it fires."""

    spikes: Spikes
    table: Integers
    fired: Spikes | None = None


@dataclass(frozen=True)
class Run:
    """One forward pass: where each layer gets its decay table, and who watches."""

    draw_table: Callable[[], Integers]
    observe: Callable[[nn.Module, Activity], None] | None = None


IDEAL = Run(lambda: ideal_table(BITS, FRACTION_BITS))


def responses(spikes: Spikes, table: Integers) -> Tensor:
    """Each spike's table entry, less the correction for signed levels."""
    by_level = torch.tensor([0, *table[::-1]], device=spikes.levels.device) - spikes.zero * UNIT
    if spikes.silent == 0:
        by_level[spikes.zero] = 0
    index = spikes.levels.detach().int().add_(spikes.zero)
    return by_level.short().index_select(0, index.flatten()).view(index.shape)


class Coding(nn.Module):
    """A tensor's range of levels and its learned power-of-two step.

    With a `dead_zone`, a signed level of at most that magnitude becomes zero and sends no spike.
    """

    def __init__(
        self, signed: bool, dead_zone: int | None = None, shape: tuple[int, ...] = ()
    ) -> None:
        super().__init__()
        self.zero, self.dead_zone = zero_level(BITS, signed), dead_zone
        self.low = (dead_zone is not None) - self.zero
        self.high = (1 << BITS) - 1 - self.zero
        self.log_step = nn.Parameter(torch.zeros(shape))

    def step(self) -> Tensor:
        return torch.exp2(rounded(self.log_step))

    def spikes(self, levels: Tensor) -> Spikes:
        return Spikes(levels, self.step(), self.low if self.dead_zone is None else 0, self.zero)

    def fire(self, drive: Tensor) -> Spikes:
        """The spikes of membranes that stand `drive` threshold steps high."""
        return self.spikes(fire(drive, self.low, self.high, self.dead_zone))

    def forward(self, values: Tensor) -> Spikes:
        """The nearest levels: half a step of bias turns the threshold's floor into rounding."""
        return self.fire(values / self.step() + 0.5)


class Encoder(nn.Module):
    """LayerNorm's output to spikes.

    A few channels are tens of times larger than the rest. Each channel's shift and gain bring it
    into range, and the largest are sent on several lines, so that no weight has to be large.
    """

    sources: Tensor

    def __init__(self, channels: int, lines: int, dead_zone: int | None) -> None:
        super().__init__()
        self.shift = nn.Parameter(torch.zeros(channels))
        self.log_gain = nn.Parameter(torch.zeros(channels))
        self.register_buffer("sources", torch.zeros(lines - channels, dtype=torch.long))
        self.coding = Coding(True, dead_zone)

    def forward(self, values: Tensor) -> Spikes:
        scaled = (values - self.shift) * self.log_gain.exp()
        return self.coding(torch.cat([scaled, scaled[:, self.sources]], 1))


class Projection(nn.Module):
    """Integer weights on spikes. `latent` counts in weight steps, each worth exp(log_scale)."""

    def __init__(self, inputs: int, outputs: int, weight_bits: int, scales: int) -> None:
        super().__init__()
        self.weight_bits = weight_bits
        self.latent = nn.Parameter(torch.zeros(outputs, inputs))
        self.log_scale = nn.Parameter(torch.zeros(scales))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def integrate(self, spikes: Spikes, table: Integers) -> Tensor:
        return integrate(
            spikes.levels, self.latent, responses(spikes, table), self.weight_bits, UNIT
        )

    def resolution(self, spikes: Spikes) -> Tensor:
        """The real value of one count of the membrane."""
        return self.log_scale.exp() * spikes.step / UNIT


class Readout(Projection):
    """Neurons whose membranes go to a floating-point LayerNorm, each with its own scale."""

    def __init__(self, inputs: int, outputs: int, weight_bits: int) -> None:
        super().__init__(inputs, outputs, weight_bits, scales=outputs)

    def forward(self, spikes: Spikes, run: Run) -> Tensor:
        table = run.draw_table()
        if run.observe:
            run.observe(self, Activity(spikes, table))
        return self.values(self.integrate(spikes, table), spikes)

    def values(self, membranes: Tensor, spikes: Spikes) -> Tensor:
        return torch.addcmul(self.bias, membranes, self.resolution(spikes))


class SpikingLinear(Projection):
    """Neurons that fire against one threshold schedule, as `ttfs_layer` does."""

    def __init__(
        self, inputs: int, outputs: int, weight_bits: int, coding: Coding, sign_only: bool = False
    ) -> None:
        super().__init__(inputs, outputs, weight_bits, scales=1)
        self.coding = coding
        self.sign_only = sign_only

    def integers(self, spikes: Spikes) -> tuple[Tensor, Tensor]:
        """The biases and the threshold step, in counts of the membrane."""
        resolution = self.resolution(spikes)
        threshold = self.coding.step() / resolution
        bias = self.bias / resolution + (0 if self.sign_only else threshold / 2)
        return rounded(bias), through(threshold.round().clamp(min=1), threshold)

    def forward(self, spikes: Spikes, run: Run) -> Spikes:
        table = run.draw_table()
        bias, threshold = self.integers(spikes)
        drive = (self.integrate(spikes, table) + bias) / threshold
        fired = self.coding.fire(drive)
        if run.observe:
            run.observe(self, Activity(spikes, table, fired))
        return fired._replace(levels=sign(drive)) if self.sign_only else fired


class AttentionProduct(nn.Module):
    """Spikes against keys or values, which act as weights. The result counts in levels."""

    def forward(self, spikes: Spikes, weights: Tensor, run: Run) -> Tensor:
        table = run.draw_table()
        if run.observe:
            run.observe(self, Activity(spikes, table))
        actual = responses(spikes, table).float() @ weights.detach() / UNIT
        return through(actual, spikes.levels @ weights) if torch.is_grad_enabled() else actual


class Block(nn.Module):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        channels, hidden, heads = shape.channels, shape.hidden, shape.heads
        lines = channels + shape.spare_lines
        weight_bits, epsilon, sign_only = shape.weight_bits, shape.epsilon, shape.kv_bits == 1
        self.heads = heads
        dead_zone = shape.dead_zone
        # A dead zone would hide the sign of a small negative value.
        kv_zone = 0 if sign_only and dead_zone else dead_zone
        self.attention_encoder = Encoder(channels, lines, dead_zone)
        self.query = SpikingLinear(lines, channels, weight_bits, Coding(True, dead_zone))
        self.key = SpikingLinear(lines, channels, weight_bits, Coding(True, kv_zone), sign_only)
        self.value = SpikingLinear(lines, channels, weight_bits, Coding(True, kv_zone), sign_only)
        self.scores = AttentionProduct()
        self.log_sharpness = nn.Parameter(torch.zeros(heads, 1, 1))
        self.probability_coding = Coding(signed=False, shape=(heads, 1, 1))
        self.context = AttentionProduct()
        self.context_coding = Coding(True, dead_zone)
        self.output = Readout(channels, channels, weight_bits)
        self.attention_norm = nn.LayerNorm(channels, epsilon)
        self.feed_forward_encoder = Encoder(channels, lines, dead_zone)
        self.expand = SpikingLinear(lines, hidden, weight_bits, Coding(False))
        self.contract = Readout(hidden, channels, weight_bits)
        self.output_norm = nn.LayerNorm(channels, epsilon)

    def probabilities(self, query: Spikes, key: Spikes, batch: Batch, run: Run) -> Tensor:
        queries = query._replace(levels=batch.split_heads(query.levels, self.heads))
        keys = batch.split_heads(key.levels, self.heads).transpose(2, 3)
        return self.softmax(self.scores(queries, keys, run), query.step * key.step, batch)

    def softmax(self, scores: Tensor, step: Tensor, batch: Batch) -> Tensor:
        scores = scores * (step * self.log_sharpness.exp())
        return scores.masked_fill(~batch.mask[:, None, None], -torch.inf).softmax(-1)

    def mix(self, probabilities: Tensor, value: Spikes, batch: Batch, run: Run) -> Tensor:
        spikes = self.probability_coding(probabilities)
        mixed = self.context(spikes, batch.split_heads(value.levels, self.heads), run)
        return batch.join_heads(mixed * (spikes.step * value.step))

    def forward(self, state: Tensor, batch: Batch, run: Run) -> Tensor:
        spikes = self.attention_encoder(state)
        query, key, value = (part(spikes, run) for part in (self.query, self.key, self.value))
        context = self.mix(self.probabilities(query, key, batch, run), value, batch, run)
        state = self.attention_norm(state + self.output(self.context_coding(context), run))
        hidden = self.expand(self.feed_forward_encoder(state), run)
        return self.output_norm(state + self.contract(hidden, run))
