"""Text files, cut into windows of tokens."""

from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.support.errors import InputError

_SPARE_TOKENS = 256  # cutting the text can change only the tokens next to the cut


def read_text(path: Path) -> str:
    """The file's text with LF line ends."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{path} holds NUL bytes, so it is not plain text; save it as UTF-8")
    if not text or text.isspace():
        raise InputError(f"{path} is empty; give a file of text")
    return text


def token_windows(tokenizer: Any, path: Path, context: int, limit: int | None) -> NDArray[np.int64]:
    """The text's first `limit` whole windows, or as many as it has, one a row.

    The text is tokenised as one string, but only as far as the windows reach. If the tokenizer
    starts a text with a special token, every window starts with it.
    """
    text, start = read_text(path), _starting_tokens(tokenizer)
    if (step := context - len(start)) < 1:
        raise InputError(f"a window of {context} tokens has no room for text; raise --context")
    wanted = len(text) if limit is None else limit * step + _SPARE_TOKENS
    length = 4 * wanted
    encode = partial(tokenizer, add_special_tokens=False)
    while len(tokens := encode(text[:length]).input_ids) < wanted and length < len(text):
        length *= 2
    if len(tokens) < step:
        raise InputError(
            f"{path} is too short: it has {len(tokens)} tokens, and one window takes {step}; "
            "give a longer text or a smaller --context"
        )
    rows = np.array(tokens[: len(tokens) - len(tokens) % step], np.int64).reshape(-1, step)[:limit]
    return np.hstack([np.tile(np.array(start, np.int64), (len(rows), 1)), rows])


def _starting_tokens(tokenizer: Any) -> list[int]:
    marked = tokenizer("a", return_special_tokens_mask=True)
    added = list(takewhile(bool, marked.special_tokens_mask))
    return list(marked.input_ids[: len(added)])
