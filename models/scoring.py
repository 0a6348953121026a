"""Running a causal language model on windows of tokens."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from blockspike.support.errors import InputError

_ROWS_AT_ONCE = 16  # of logits, so that no second array of their size is needed
#: What the families call their longest sequence.
_LENGTH_LIMITS = ("max_position_embeddings", "max_seq_len", "max_target_positions", "n_positions")


def check_model(model: Any, name: str, windows: NDArray[np.int64]) -> None:
    """Refuse a model that cannot give these windows a perplexity."""
    context = windows.shape[1]
    limits = (getattr(model.config.get_text_config(), field, None) for field in _LENGTH_LIMITS)
    longest = next(filter(None, limits), context)
    if 0 < longest < context:
        raise InputError(f"{name} takes {longest} tokens at most; give --context {longest} or less")
    if windows.max() >= len(model.get_input_embeddings().weight):
        raise InputError(f"the tokenizer of {name} gives tokens that its model does not have")
    with torch.no_grad():
        first, second = model(torch.tensor([[3, 4], [3, 5]]), use_cache=False).logits[:, 0]
    if (first - second).abs().max() > 1e-4 * first.abs().max():
        raise InputError(f"{name} sees later tokens, so it has no perplexity; give a causal model")


def window_loss(model: Any, window: NDArray[np.int64]) -> float:
    """The mean negative log-likelihood of every token but the first."""
    tokens = torch.from_numpy(window)
    return mean_loss(model(tokens[None], use_cache=False).logits[0, :-1], tokens[1:])


def mean_loss(logits: torch.Tensor, targets: torch.Tensor) -> float:
    parts = zip(logits.split(_ROWS_AT_ONCE), targets.split(_ROWS_AT_ONCE), strict=True)
    total = sum(float(functional.cross_entropy(*part, reduction="sum")) for part in parts)
    return total / len(logits)
