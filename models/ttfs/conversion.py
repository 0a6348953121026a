"""A teacher's weights to a student's, one layer after another on a sample of the training text.

Each layer is refitted by least squares to give the teacher's output from the student's own
spikes. That absorbs most of the change from GELU to ReLU, and the errors of earlier layers.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import hardshrink, scaled_dot_product_attention

from blockspike.models.gptq import spread_errors, upper_factor
from blockspike.models.ttfs.arithmetic import gradient_type, integer_product, weight_codes
from blockspike.models.ttfs.batches import Batch
from blockspike.models.ttfs.layers import (
    IDEAL,
    Block,
    Coding,
    Encoder,
    Projection,
    Readout,
    Spikes,
    SpikingLinear,
)
from blockspike.models.ttfs.settings import Progress
from blockspike.models.ttfs.student import Student
from blockspike.models.ttfs.teacher import Teacher, TeacherBlock

#: How strongly a refit is pulled to the teacher's weights, as a share of the mean input energy.
RIDGE = 0.1
SEARCH_VALUES = 1 << 17
SAMPLE_TOKENS = 2048
SPARE_NEURON_RATIO = 24
TINY = 1e-6


@torch.no_grad()
def convert(teacher: Teacher, student: Student, batch: Batch, progress: Progress) -> None:
    for name, module in teacher.float_parts().items():
        student.get_submodule(name).load_state_dict(module.state_dict())
    wanted = state = student.embed(batch)
    for done, (source, block) in enumerate(zip(teacher.blocks(), student.blocks, strict=True), 1):
        assert isinstance(block, Block)
        state, wanted = _convert_attention(source, block, state, wanted, batch)
        state, wanted = _convert_feed_forward(source, block, state, wanted)
        progress("Converting", done, len(student.blocks))


def _convert_attention(
    source: TeacherBlock, block: Block, state: Tensor, wanted: Tensor, batch: Batch
) -> tuple[Tensor, Tensor]:
    """The student's state and the teacher's after this half of the block."""
    query, key, value = (_apply(part, wanted) for part in (source.query, source.key, source.value))
    by_head = [batch.split_heads(part, block.heads) for part in (query, key, value)]
    attended = scaled_dot_product_attention(
        by_head[0], by_head[1], by_head[2], batch.mask[:, None, None]
    )
    context = batch.join_heads(attended)
    summed = wanted + _apply(source.output, context)

    spikes, spread = _encode(block.attention_encoder, state)
    inputs = _Inputs(spikes)
    queries, query_gain = inputs.fit_spiking(block.query, spread(source.query), query, block.heads)
    # Softmax ignores a shift of the keys, and the output's bias takes up a shift of the values.
    key, value = key - key.mean(0), value - context.mean(0)
    keys, key_gain = inputs.fit_spiking(block.key, spread(source.key), key, block.heads)
    values, value_gain = inputs.fit_spiking(
        block.value, spread(source.value), value, value.shape[1]
    )
    sharpness = attended.shape[-1] ** -0.5 / (query_gain * key_gain)
    block.log_sharpness.copy_(sharpness.log()[:, None, None])
    probabilities = block.probabilities(queries, keys, batch, IDEAL)
    _choose_power_of_two(block.probability_coding, batch.pairs(probabilities))
    mixed = block.mix(probabilities, values, batch, IDEAL)
    _choose_power_of_two(block.context_coding, mixed.view(1, -1))

    spikes = block.context_coding(mixed)
    _Inputs(spikes).fit_readout(block.output, source.output.weight / value_gain, summed - state)
    block.attention_norm.load_state_dict(source.attention_norm.state_dict())
    return block.attention_norm(state + block.output(spikes, IDEAL)), source.attention_norm(summed)


def _convert_feed_forward(
    source: TeacherBlock, block: Block, state: Tensor, wanted: Tensor
) -> tuple[Tensor, Tensor]:
    expanded = _apply(source.expand, wanted)
    summed = wanted + _apply(source.contract, source.activation(expanded))
    # Neurons that ReLU leaves nearly silent make way for copies of the largest.
    sizes = expanded.amax(0).relu() * source.contract.weight.norm(dim=0)
    spare = len(sizes) // SPARE_NEURON_RATIO
    neurons = torch.cat([sizes.argsort()[spare:], _copies(sizes, spare)])
    spikes, spread = _encode(block.feed_forward_encoder, state)
    hidden, gain = _Inputs(spikes).fit_spiking(
        block.expand, spread(source.expand)[neurons], expanded[:, neurons], len(neurons)
    )
    start = source.contract.weight[:, neurons] / (gain * neurons.bincount()[neurons])
    _Inputs(hidden).fit_readout(block.contract, start, summed - state)
    block.output_norm.load_state_dict(source.output_norm.state_dict())
    return block.output_norm(state + block.contract(hidden, IDEAL)), source.output_norm(summed)


def _apply(linear: nn.Linear, values: Tensor) -> Tensor:
    kind = gradient_type(values.device)
    return (values.to(kind) @ linear.weight.T.to(kind)) + linear.bias


def _encode(encoder: Encoder, state: Tensor) -> tuple[Spikes, Callable[[nn.Linear], Tensor]]:
    """Centre every channel, and give each the gain at which a step of 1 suits it best.

    Gives the spikes, and what turns a teacher's weights into weights on them.
    """
    encoder.shift.copy_(state.mean(0))
    steps = _best_steps((state - encoder.shift).T, encoder.coding.low, encoder.coding.high)
    encoder.log_gain.copy_(-steps.log())
    encoder.sources.copy_(_copies(steps, len(encoder.sources)))
    lines = torch.cat([torch.arange(len(steps), device=steps.device), encoder.sources])
    return encoder(state), lambda linear: (linear.weight * steps / lines.bincount())[:, lines]


def _copies(sizes: Tensor, count: int) -> Tensor:
    """Which items to repeat, `count` times in all, so that the largest share is smallest."""
    shares = sizes / torch.arange(1, count + 1, device=sizes.device)[:, None]
    return shares.flatten().topk(count).indices % len(sizes)


def _best_steps(
    rows: Tensor, low: int, high: int, candidates: Tensor | None = None, dead_zone: int = 0
) -> Tensor:
    """For each row, the step with the least squared error on levels from `low` to `high`."""
    wanted = max(SEARCH_VALUES // len(rows), 2 * SAMPLE_TOKENS)
    if rows.shape[1] > wanted:
        rows = rows[:, torch.randint(rows.shape[1], (wanted,))]
    if candidates is None:
        widest = rows.abs().amax(1).clamp(min=TINY) / high
        candidates = widest * torch.logspace(0, -4, 17, base=2, device=rows.device)[:, None]
    errors = [
        hardshrink((rows / step).round_().clamp_(low, high), dead_zone)
        .mul_(step)
        .sub_(rows)
        .square_()
        .sum(1)
        for step in candidates[:, :, None]
    ]
    return candidates.gather(0, torch.stack(errors).argmin(0, keepdim=True))[0]


def _weight_steps(rows: Tensor, bits: int) -> Tensor:
    if bits == 1:
        return rows.abs().mean(1).clamp(min=TINY)
    return _best_steps(rows, -(1 << bits - 1), (1 << bits - 1) - 1)


def _choose_power_of_two(coding: Coding, rows: Tensor) -> None:
    powers = torch.logspace(-10, 2, 13, base=2, device=rows.device)[:, None].expand(-1, len(rows))
    # One step serves channels of all sizes, so a coarse one would leave most in the dead zone.
    steps = _best_steps(rows, coding.low, coding.high, powers, coding.dead_zone or 0)
    coding.log_step.copy_(steps.log2().view_as(coding.log_step))


class _Inputs:
    """The spikes that reach a layer, with the statistics that every fit to them shares."""

    def __init__(self, spikes: Spikes) -> None:
        self.spikes = spikes
        self.mean = spikes.levels.mean(0)
        self.centred = (spikes.levels - self.mean).to(gradient_type(self.mean.device))
        columns = spikes.levels.to(torch.int8).T.contiguous()
        covariance = integer_product(columns, columns) / len(spikes.levels)
        covariance -= self.mean.outer(self.mean)
        self.power = covariance.trace()
        covariance.diagonal().add_(RIDGE * covariance.diagonal().mean() + 1e-4)
        # The inputs that matter most are rounded first, while the rest can still make up for it.
        self.order = covariance.diagonal().argsort(descending=True)
        self.factor = upper_factor(covariance, self.order)

    def fit_readout(self, layer: Readout, start: Tensor, target: Tensor) -> None:
        """Give `layer` the integer weights, near `start`, that best map the spikes to `target`."""
        weights = self._refit(start, target)
        self._store(layer, weights, _weight_steps(weights, layer.weight_bits), target.mean(0))

    def fit_spiking(
        self, layer: SpikingLinear, start: Tensor, target: Tensor, groups: int
    ) -> tuple[Spikes, Tensor]:
        """Likewise, to `target` times a gain for each group of neurons. Gives spikes and gains.

        The layer has one weight step and one output step. The gains, which the next layer undoes,
        keep a few very large neurons from setting both.
        """
        weights, coding = self._refit(start, target), layer.coding
        weight_steps = _weight_steps(weights.reshape(groups, -1), layer.weight_bits)
        sample = target[torch.randperm(len(target))[:SAMPLE_TOKENS]].T.reshape(groups, -1)
        if layer.sign_only:
            output_steps = sample.abs().mean(1).clamp(min=TINY)
        else:
            sample = sample if coding.low else sample.relu()
            output_steps = _best_steps(sample, coding.low, coding.high)
        ratios = weight_steps / output_steps
        if layer.sign_only or layer.weight_bits == 1:
            scale = ratios[sample.count_nonzero(1) >= sample.count_nonzero(1).median()].median()
            gains = scale / weight_steps
        else:
            # A weight step suits one group exactly. Others leave weight codes or levels unused.
            choices = (ratios[:, None] / weight_steps).minimum(1 / output_steps)
            noise = (1 + ratios[:, None].square() * self.power) / choices.square()
            best = (noise.log() @ sample.count_nonzero(1).float()).argmin()
            scale, gains = ratios[best], choices[best]
        each = gains.repeat_interleave(len(weights) // groups)
        self._store(layer, weights * each[:, None], scale[None], target.mean(0) * each)
        # A sign stands for the mean magnitude, whatever the gain.
        return layer(self.spikes, IDEAL), 1 / output_steps if layer.sign_only else gains

    def _refit(self, start: Tensor, target: Tensor) -> Tensor:
        """Ridge regression around `start`. The result multiplies levels, in `order`."""
        weights = start * self.spikes.step
        missing = (target - target.mean(0)).to(self.centred.dtype)
        missing -= self.centred @ weights.T.to(missing.dtype)
        pull = (self.centred.T @ missing).float()[self.order] / len(missing)
        half = torch.linalg.solve_triangular(self.factor, pull, upper=True)
        change = torch.linalg.solve_triangular(self.factor.T, half, upper=False)
        return weights[:, self.order] + change.T

    def _store(self, layer: Projection, weights: Tensor, scale: Tensor, mean: Tensor) -> None:
        layer.latent[:, self.order] = self._spread_errors(weights / scale[:, None], layer)
        layer.log_scale.copy_((scale / self.spikes.step).log())
        codes = weight_codes(layer.latent, layer.weight_bits).float()
        layer.bias.copy_(mean - scale * (codes @ self.mean))

    def _spread_errors(self, weights: Tensor, layer: Projection) -> Tensor:
        """Move each input's weights to offset the rounding of those before it, as GPTQ does."""
        rounded = partial(weight_codes, bits=layer.weight_bits)
        moved = spread_errors(weights.T.contiguous(), self.factor, rounded)
        reach = (1 << layer.weight_bits - 1) + 0.5
        return moved.T.clamp(-reach, reach)
