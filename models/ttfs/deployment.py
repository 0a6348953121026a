"""A student whose every product runs on spiking layers. The host keeps softmax and LayerNorm."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor, nn

from blockspike.golden.ttfs.device import Integers
from blockspike.golden.ttfs.neuron import Layer
from blockspike.models.ttfs.arithmetic import weight_codes
from blockspike.models.ttfs.batches import Batch
from blockspike.models.ttfs.export import (
    integers,
    product_layer,
    projection_layer,
    received_spikes,
    sent_levels,
)
from blockspike.models.ttfs.layers import UNIT, Activity, Block, Readout, Run, Spikes, SpikingLinear
from blockspike.models.ttfs.student import Student
from blockspike.support.errors import InputError, VerificationError

#: Gives a layer's response to input levels. The last argument is the bits of its weights.
Hardware = Callable[[Layer, Integers, int], Integers]


@dataclass(frozen=True)
class Deployed:
    """Stands in for `student`, and fails at the first spike or state that differs from its own."""

    student: Student
    hardware: Hardware

    def __call__(self, batch: Batch, run: Run) -> tuple[Tensor, list[Tensor]]:
        expected: dict[nn.Module, Activity] = {}
        _, wanted = self.student(batch, Run(run.draw_table, expected.__setitem__))
        steps = _Pass(self.student, self.hardware, batch, run, expected)
        states = [self.student.embed(batch)]
        for block, state in zip(self.student.blocks, wanted, strict=True):
            assert isinstance(block, Block)
            states.append(steps.block(block, states[-1]))
            steps.check(block, "outputs", states[-1], state)
        return self.student.classify(states[-1], batch), states[1:]


@dataclass(frozen=True)
class _Pass:
    student: Student
    hardware: Hardware
    batch: Batch
    run: Run
    #: What PyTorch did. Only its tables are used to compute; the rest is compared.
    expected: dict[nn.Module, Activity]

    def block(self, block: Block, state: Tensor) -> Tensor:
        spikes = block.attention_encoder(state)
        query, key, value = (self._fire(p, spikes) for p in (block.query, block.key, block.value))
        scores = self._scores(block, query, key)
        probabilities = block.softmax(scores, query.step * key.step, self.batch)
        context = self._context(block, block.probability_coding(probabilities), value)
        state = block.attention_norm(state + self._read_out(block.output, context))
        hidden = self._fire(block.expand, block.feed_forward_encoder(state))
        return block.output_norm(state + self._read_out(block.contract, hidden))

    def check(self, module: nn.Module, what: str, actual: Tensor, expected: Tensor) -> None:
        if wrong := (actual != expected).nonzero().tolist():
            name = next(name for name, part in self.student.named_modules() if part is module)
            first = tuple(wrong[0])
            raise VerificationError(
                f"{len(wrong)} {what} of {name} differ; at {first} the hardware gave "
                f"{actual[first]:g} and PyTorch {expected[first]:g}"
            )

    def _fire(self, layer: SpikingLinear, spikes: Spikes) -> Spikes:
        fired = received_spikes(self._project(layer, spikes), layer.coding)
        expected = self.expected[layer].fired
        assert expected is not None
        self.check(layer, "spikes", fired.levels, expected.levels)
        self._observe(layer, spikes, fired)
        return fired._replace(levels=weight_codes(fired.levels, 1)) if layer.sign_only else fired

    def _read_out(self, layer: Readout, spikes: Spikes) -> Tensor:
        self._observe(layer, spikes)
        membranes = torch.from_numpy(self._project(layer, spikes))
        return layer.values(membranes.to(layer.bias), spikes)

    def _project(self, layer: SpikingLinear | Readout, spikes: Spikes) -> Integers:
        self.check(layer, "input spikes", spikes.levels, self.expected[layer].spikes.levels)
        loaded = projection_layer(layer, spikes, self.expected[layer].table)
        return self.hardware(loaded, sent_levels(spikes), layer.weight_bits)

    def _scores(self, block: Block, query: Spikes, key: Spikes) -> Tensor:
        """For each head of each row, a neuron for each key, with that key as its weights."""
        queries = query._replace(levels=self.batch.split_heads(query.levels, block.heads))
        self._observe(block.scores, queries)
        levels, table = sent_levels(queries), self.expected[block.scores].table
        keys = integers(self.batch.split_heads(key.levels, block.heads))
        scores = np.zeros((*levels.shape[:3], levels.shape[2]), np.int64)
        for row, head, real in self._heads(block):
            loaded = product_layer(keys[row, head, real], queries, table)
            scores[row, head, real, real] = self._attend(loaded, levels[row, head, real])
        return torch.from_numpy(scores).to(query.levels) / UNIT

    def _context(self, block: Block, probabilities: Spikes, value: Spikes) -> Spikes:
        """For each head of each row, a neuron for each channel, with its values as weights."""
        expected, coding = self.expected[block.context], block.context_coding
        pairs = (self.batch.pairs(each.levels) for each in (probabilities, expected.spikes))
        self.check(block.context, "input spikes", *pairs)
        self._observe(block.context, probabilities)
        # Every step is a power of two, so each head's threshold is one too.
        thresholds = integers(UNIT * coding.step() / (probabilities.step * value.step)).flatten()
        if not thresholds.all():
            raise InputError("this student's context step is finer than a membrane; train it again")
        levels = sent_levels(probabilities)
        values = integers(self.batch.split_heads(value.levels, block.heads))
        fired = np.zeros_like(values)
        for row, head, real in self._heads(block):
            threshold = int(thresholds[head])
            firing = np.full(values.shape[-1], threshold // 2), threshold, coding
            loaded = product_layer(values[row, head, real].T, probabilities, expected.table, firing)
            fired[row, head, real] = self._attend(loaded, levels[row, head, real, real])
        spikes = received_spikes(fired, coding)
        return spikes._replace(levels=self.batch.join_heads(spikes.levels))

    def _attend(self, loaded: Layer, levels: Integers) -> Integers:
        return self.hardware(loaded, levels, self.student.shape.kv_bits)

    def _heads(self, block: Block) -> Iterator[tuple[int, int, slice]]:
        lengths = self.batch.mask.sum(1).tolist()
        for row, head in product(range(len(lengths)), range(block.heads)):
            yield row, head, slice(lengths[row])

    def _observe(self, layer: nn.Module, spikes: Spikes, fired: Spikes | None = None) -> None:
        if self.run.observe:
            self.run.observe(layer, Activity(spikes, self.expected[layer].table, fired))
