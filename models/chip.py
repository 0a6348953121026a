"""The logits that the accelerator gives for every token of a window, bit for bit.

It does the chip's arithmetic on whole arrays, with no program or memory image, and so sooner.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator import machine
from blockspike.golden.accelerator.instructions import Fault
from blockspike.golden.accelerator.layout import unit_scale
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.floats import FLOAT_TYPES
from blockspike.golden.nonlinear.model import evaluate
from blockspike.golden.rows import chunks
from blockspike.golden.tensor import BlockTensor
from blockspike.golden.vector import model as vector
from blockspike.golden.vector.spec import Operation
from blockspike.models.settings import Emulation
from blockspike.runtime.backends import explain
from blockspike.runtime.decoder.attention import PROBABILITY_GAIN, query_scale
from blockspike.runtime.decoder.image import Parts, Tensors, layer_parts, outer_parts, rows_of
from blockspike.runtime.decoder.memory_map import check_fit, spec_for
from blockspike.support.errors import InputError

Singles = NDArray[np.float32]

#: The code behind a figure, beyond that behind any emulation.
CODE = ("golden", "runtime/decoder", "models/chip.py", "models/chip_checkpoint.py")
_NOT_ON_CHIP = ("exponent_offset", "activations_scale_rule", "skip", "only", "interpolate", "clamp")
_SPAN_TOKENS = 128
_COLUMNS_AT_ONCE, _VALUES_AT_ONCE = 2048, 1 << 15
#: The least value that rounds to FP16's infinity.
_FP16_OVERFLOW = 65520


class ChipModel:
    def __init__(self, spec: AcceleratorSpec, tensors: Tensors, context: int) -> None:
        check_fit(spec, tensors.shape, context)
        self._spec, self._tensors, self._shape = spec, tensors, tensors.shape
        self._outer = outer_parts(spec, tensors, context)
        self._layers = [layer_parts(spec, tensors, layer) for layer in range(self._shape.layers)]

    def logits(self, tokens: NDArray[np.int64]) -> Singles:
        try:
            x = self._tensors.embeddings(tokens)
            if not self._shape.rotary:
                x = self._operate(Operation.ADD, x, self._outer["positions"][: len(x)])
            for parts in self._layers:
                x = self._feed_forward(parts, self._attention(parts, x))
            return self._product(self._outer, "head", self._normalised(self._outer, "final", x))
        except machine.Stop as stop:
            raise InputError(explain(stop.args[0])) from None

    def window_loss(self, window: NDArray[np.int64]) -> float:
        """The mean negative log-likelihood of every token but the first."""
        import torch

        from blockspike.models.scoring import mean_loss

        return mean_loss(torch.from_numpy(self.logits(window[:-1])), torch.from_numpy(window[1:]))

    def _operate(self, operation: Operation, x: Any, y: Any = None, **options: Any) -> Singles:
        results = np.empty(x.shape, np.float32)
        for rows in chunks(x, _VALUES_AT_ONCE):
            other = y[rows] if np.ndim(y) == x.ndim else y
            results[rows] = machine.operate(self._spec, operation, x[rows], other, **options)
        return results

    def _encoded(self, x: Singles, operand: str = "activations") -> BlockTensor:
        """With no padding beyond the last block, which would only add zeros."""
        blocks = machine.encode_rows(self._spec, x, operand)
        return _part(blocks, slice(None), -(-x.shape[-1] // self._spec.rows))

    def _normalised(self, parts: Parts, norm: str, x: Singles) -> BlockTensor:
        hidden, has_layer_norm = self._shape.hidden, self._shape.has_layer_norm
        if has_layer_norm:
            x = self._operate(Operation.CENTRE, x, scalar=1 / hidden)
        epsilon = hidden * self._shape.epsilon
        x = self._operate(Operation.NORMALISE, x, parts[f"{norm}_gain"], scalar=epsilon)
        if has_layer_norm:
            x = self._operate(Operation.ADD, x, parts[f"{norm}_bias"])
        return self._encoded(x)

    def _product(self, parts: Parts, name: str, inputs: BlockTensor, start: Any = 0) -> Singles:
        weights = parts[name]
        sums = np.empty((len(inputs.codes), len(weights.codes)), np.float32)
        sums[:] = start + parts.get(f"{name}_bias", 0)
        for first in range(0, sums.shape[1], _COLUMNS_AT_ONCE):
            columns = slice(first, first + _COLUMNS_AT_ONCE)
            machine.add_products(sums[:, columns], inputs, rows_of(weights, columns))
        return sums

    def _halves(self, parts: Parts, name: str, inputs: BlockTensor) -> NDArray[np.float16]:
        return _to_halves(self._product(parts, name, inputs))

    def _feed_forward(self, parts: Parts, x: Singles) -> Singles:
        inputs = self._normalised(parts, "feed_forward", x)
        first, *others = (
            self._halves(parts, name, inputs) for name in ("gate", "up") if name in parts
        )
        gated = np.empty(first.shape, np.float32)
        for rows in chunks(first, _VALUES_AT_ONCE):
            gated[rows] = _singles(
                evaluate(self._shape.function, first[rows], self._spec.nonlinear)
            )
            for up in others:
                gated[rows] = vector.times(self._spec.vector, gated[rows], _singles(up[rows]))
        return self._product(parts, "down", self._encoded(gated), x)

    def _attention(self, parts: Parts, x: Singles) -> Singles:
        shape, inputs = self._shape, self._normalised(parts, "attention", x)
        q, k, v = (self._heads(parts, name, inputs) for name in "qkv")
        results = np.empty(q.shape, np.float32)
        for head in range(shape.kv_heads):
            sharing = slice(head * shape.sharing, (head + 1) * shape.sharing)
            results[sharing] = self._attend(q[sharing], k[head], v[head])
        halves = _to_halves(results.swapaxes(0, 1).reshape(len(x), -1))
        rows = self._operate(Operation.MULTIPLY, _singles(halves), scalar=1 / PROBABILITY_GAIN)
        return self._product(parts, "o", self._encoded(rows), x)

    def _heads(self, parts: Parts, name: str, inputs: BlockTensor) -> Singles:
        """Shaped heads x tokens x values."""
        shape, tokens = self._shape, len(inputs.codes)
        halves = self._halves(parts, name, inputs).reshape(tokens, -1, shape.head_size)
        x = np.ascontiguousarray(_singles(halves).swapaxes(0, 1))
        if name == "v":
            return x
        if shape.has_head_norms:
            epsilon = shape.head_size * shape.epsilon
            x = self._operate(Operation.NORMALISE, x, parts[f"{name}_gain"], scalar=epsilon)
        if shape.rotary:
            return self._operate(Operation.ROTATE, x, self._outer[f"{name}_rotary"][:tokens])
        scale = query_scale(self._spec, shape) if name == "q" else 1.0
        return self._operate(Operation.MULTIPLY, x, scalar=scale)

    def _attend(self, q: Singles, k: Singles, v: Singles) -> Singles:
        """Several heads of queries, on one of keys and values."""
        (heads, tokens, size), block = q.shape, self._spec.rows
        keys, values = self._encoded(k, "keys"), self._encoded(v, "values")
        scales = FLOAT_TYPES["bf16"].values(machine.scale_patterns(values))
        codes = np.pad(values.codes[:, :size].T, [(0, 0), (0, -tokens % block)])
        ones = np.full(
            (size, codes.shape[1] // block), unit_scale(values.format), values.scales.dtype
        )
        by_token = BlockTensor(values.format, codes, ones)
        results = np.zeros(q.shape, np.float32)
        for first in range(0, tokens, _SPAN_TOKENS):
            seen = min(first + _SPAN_TOKENS, tokens)
            scores = np.zeros((heads * (seen - first), seen), np.float32)
            machine.add_products(scores, self._encoded(q[:, first:seen]), _part(keys, slice(seen)))
            shares = self._shares(scores.reshape(heads, -1, seen))
            for index, column in enumerate(range(0, size, block)):
                scaled = vector.times(self._spec.vector, shares, scales[:seen, index])
                inputs, columns = (
                    self._encoded(scaled, "probabilities"),
                    slice(column, column + block),
                )
                weights = _part(by_token, columns, inputs.scales.shape[1])
                sums = np.zeros((len(scores), len(weights.codes)), np.float32)
                machine.add_products(sums, inputs, weights)
                results[:, first:seen, columns] = sums.reshape(heads, seen - first, -1)
        return results

    def _shares(self, scores: Singles) -> Singles:
        """The probabilities times their gain, where the rows are the last of the tokens."""
        rows = scores.shape[1]
        np.copyto(scores[..., -rows:], -np.inf, where=~np.tri(rows, dtype=bool))
        halves = evaluate("softmax", _to_halves(scores, masks=True), self._spec.nonlinear)
        return _singles(halves) * np.float32(PROBABILITY_GAIN)


def chip_for(emulation: Emulation, context: int) -> AcceleratorSpec:
    """The accelerator, at its default size, that computes in these formats."""
    weights, activations = emulation.weights, emulation.activations
    if weights is None or activations is None:
        raise InputError("--chip needs a format for both weights and activations; give --format")
    for name in _NOT_ON_CHIP:
        if getattr(emulation, name) != getattr(Emulation, name):
            raise InputError(f"the chip has no setting for {name.replace('_', ' ')}; leave it out")
    return spec_for(
        context,
        activations_format=activations.name,
        weights_format=weights.name,
        exponent_bits=emulation.exponent_bits,
        rows=activations.block_size,
        weights_block=weights.block_size,
        rounding=emulation.rounding,
        scale_rule=emulation.scale_rule,
        rotate=activations.rotated,
        nonlinear_format=emulation.nonlinear or AcceleratorSpec.nonlinear_format,
    )


def _part(blocks: BlockTensor, rows: slice, count: int | None = None) -> BlockTensor:
    """The first `count` blocks of some rows."""
    codes = blocks.codes[rows, : count and count * blocks.format.block_size]
    return replace(blocks, codes=codes, scales=blocks.scales[rows, :count])


def _to_halves(values: Singles, masks: bool = False) -> NDArray[np.float16]:
    """PyTorch converts FP16 thirty times sooner than NumPy."""
    import torch

    if values.max() >= _FP16_OVERFLOW or (not masks and values.min() <= -_FP16_OVERFLOW):
        raise machine.Stop(Fault.FP16_OVERFLOW)
    return torch.from_numpy(values).half().numpy()


def _singles(halves: NDArray[np.float16]) -> Singles:
    import torch

    return torch.from_numpy(halves).float().numpy()
