"""Attention with quantised operands, in which no output depends on a later or a masked token.

Queries and keys are blocks along the head dimension. So are a token's values, although their
product sums over tokens: a block along the sequence would share its scale with later tokens.
Each value block's scale moves into its token's probability instead. Those probabilities are blocks
along the sequence, at fixed positions, and they multiply the values' bare elements.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from blockspike.golden.formats import Format
from blockspike.golden.rows import from_blocks
from blockspike.models.settings import Emulation
from blockspike.models.tensors import through
from blockspike.support.errors import InputError

#: Weights the first few tokens' values by their probabilities, one row of them a query.
Mixer = Callable[[Tensor], Tensor]

_QUERIES_AT_ONCE = 64


@dataclass(frozen=True)
class AttentionOperands:
    """With no emulation, they stay in float."""

    emulation: Emulation | None = None

    def rounded(self, x: Tensor) -> Tensor:
        """Queries or keys, one token a row."""
        return through(partial(self.emulation.round_inputs, None), x) if self.emulation else x

    def mixer(self, values: Tensor, group: int = 1) -> Mixer:
        """For values with one token a row, each head of which serves `group` heads of queries."""
        if (emulation := self.emulation) is None:
            values = _repeated(values, group)
            return lambda shares: shares @ values[..., : shares.shape[-1], :]
        assert emulation.activations
        # Rotation cancels only along a product's reduction axis, which these blocks do not follow.
        fmt = Format.parse(emulation.activations, rotate=False)
        # Probabilities times units are tiny, and are never stored, so their exponent is wide.
        wide = Format.parse(fmt, exponent_bits=max(fmt.exponent_choices))
        codes, steps = emulation.encode(fmt, values.detach().float().contiguous().numpy())
        encoded = from_blocks(fmt.code_values[codes], values.shape), steps
        elements, units = (
            _repeated(torch.from_numpy(part).float().view(*values.shape[:-1], -1), group)
            for part in encoded
        )
        blocks = elements.split(fmt.block_size, -1)
        finite = bool(units.isfinite().all())

        def mix(shares: Tensor) -> Tensor:
            seen, parts = shares.shape[-1], []
            for index, block in enumerate(blocks):
                scaled = shares * units[..., None, :seen, index]
                if not finite:  # a masked token's NaN must not spread
                    scaled.masked_fill_(shares == 0, 0)
                rounded = through(partial(emulation.round, wide), scaled)
                parts.append(rounded @ block[..., :seen, :])
            return torch.cat(parts, -1)

        return mix


def _repeated(heads: Tensor, group: int) -> Tensor:
    return heads.repeat_interleave(group, -3) if group > 1 else heads


def attend(
    operands: AttentionOperands,
    softmax: Callable[[Tensor], Tensor] | None,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """PyTorch's scaled_dot_product_attention, step by step, a few queries at a time."""
    if dropout_p:
        raise InputError("emulated attention has no dropout; call model.eval() first")
    group = query.shape[-3] // key.shape[-3] if enable_gqa else 1
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    query, key = operands.rounded(query), _repeated(operands.rounded(key), group)
    mix = operands.mixer(value, group)
    queries, keys = query.shape[-2], key.shape[-2]
    if is_causal:
        attn_mask = torch.ones(queries, keys, dtype=torch.bool).tril()
    if attn_mask is not None:
        attn_mask = attn_mask.expand(*attn_mask.shape[:-2], queries, keys)
    parts = []
    for start in range(0, queries, _QUERIES_AT_ONCE):
        rows = slice(start, start + _QUERIES_AT_ONCE)
        seen = slice(rows.stop if is_causal else keys)  # masked keys give exactly 0
        scores = query[..., rows, :] @ key[..., seen, :].mT
        scores *= scale
        if attn_mask is not None:
            _mask(scores, attn_mask[..., rows, seen])
        if softmax:
            shares = softmax(scores)
        else:
            shares = scores.softmax(-1).masked_fill(scores.amax(-1, True).isneginf(), 0)
        parts.append(mix(shares))
    return torch.cat(parts, -2)


def _mask(scores: Tensor, mask: Tensor) -> None:
    if mask.is_floating_point():
        scores += mask
        mask = mask > torch.finfo(mask.dtype).min / 2
    scores.masked_fill_(~mask, -torch.inf)
