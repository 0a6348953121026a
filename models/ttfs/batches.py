"""Tokenised rows, grouped by length so that little of a batch is padding."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from blockspike.models.ttfs.settings import Progress

EVALUATION_TOKENS = 512


@dataclass(frozen=True)
class Batch:
    """Padded rows. Between attention products, tensors hold the real tokens only, end to end."""

    tokens: Tensor
    segments: Tensor
    mask: Tensor
    targets: Tensor

    def split_heads(self, packed: Tensor, heads: int) -> Tensor:
        """(tokens, channels) to (rows, heads, length, head size), padded with zeros."""
        padded = packed.new_zeros(*self.mask.shape, packed.shape[-1])
        padded[self.mask] = packed
        return padded.unflatten(-1, (heads, -1)).transpose(1, 2)

    def join_heads(self, split: Tensor) -> Tensor:
        return split.transpose(1, 2)[self.mask].flatten(1)

    def pairs(self, scores: Tensor) -> Tensor:
        """(rows, heads, length, length) to (heads, pairs of real tokens)."""
        return scores.transpose(0, 1)[:, self.mask[:, :, None] & self.mask[:, None]]

    def first_tokens(self, packed: Tensor) -> Tensor:
        lengths = self.mask.sum(1)
        return packed[lengths.cumsum(0) - lengths]


class Corpus:
    def __init__(
        self,
        tokenizer: Tokenizer,
        texts: Sequence[tuple[str, ...]],
        targets: Sequence[float],
        max_length: int,
        processor: torch.device,
    ) -> None:
        tokenizer.no_padding()
        tokenizer.enable_truncation(max_length)
        encoded = tokenizer.encode_batch_fast([row if row[1:] else row[0] for row in texts])
        self._tokens = [row.ids for row in encoded]
        self._segments = [row.type_ids for row in encoded]
        self.targets = np.array(targets)
        self.lengths = np.array([len(row) for row in self._tokens])
        #: How many rows were longer than `max_length` tokens, and were cut to it.
        self.cut = sum(bool(row.overflowing) for row in encoded)
        self._processor = processor

    def batch(self, rows: Sequence[int]) -> Batch:
        def padded(values: list[list[int]]) -> Tensor:
            return pad_sequence([torch.tensor(values[row]) for row in rows], batch_first=True)

        lengths = torch.from_numpy(self.lengths[rows])
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        targets = torch.from_numpy(self.targets[rows]).float()
        parts = padded(self._tokens), padded(self._segments), mask, targets
        return Batch(*(part.to(self._processor) for part in parts))

    def groups(self, rows: Iterable[int], batch_tokens: int) -> list[list[int]]:
        """The rows from short to long, in groups of at most `batch_tokens` padded tokens."""
        groups: list[list[int]] = []
        for row in sorted(rows, key=self.lengths.__getitem__):
            if not groups or (len(groups[-1]) + 1) * self.lengths[row] > batch_tokens:
                groups.append([])
            groups[-1].append(row)
        return groups

    @torch.no_grad()
    def predict(
        self,
        rows: Iterable[int],
        logits_of: Callable[[Batch], Tensor],
        progress: Progress | None = None,
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """The logits and the targets of these rows, from the shortest row to the longest."""
        groups, logits = self.groups(rows, EVALUATION_TOKENS), []
        for done, group in enumerate(groups, 1):
            logits.append(logits_of(self.batch(group)))
            if progress:
                progress("Evaluating", done, len(groups))
        return torch.cat(logits).cpu().numpy(), self.targets[np.concatenate(groups)]

    def shuffled(
        self, rows: Sequence[int], batch_tokens: int, seed: int, start: int = 0
    ) -> Iterator[Batch]:
        """Epoch after epoch of batches, from batch number `start` on."""

        def endless() -> Iterator[list[int]]:
            for epoch in count():
                rng = np.random.default_rng([seed, epoch])
                groups = self.groups(rng.permutation(rows).tolist(), batch_tokens)
                yield from (groups[index] for index in rng.permutation(len(groups)))

        return map(self.batch, islice(endless(), start, None))
