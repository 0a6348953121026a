"""Text from a language model that runs on the accelerator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.tensor import BlockTensor
from blockspike.models.chip_checkpoint import Checkpoint, emulation_of
from blockspike.models.chip_shapes import model_shape
from blockspike.models.loading import load_tokenizer, model_folder
from blockspike.models.weights import quantised_weights
from blockspike.runtime.backends import Backend, GoldenBackend
from blockspike.runtime.cycles import DEFAULT_LATENCY, check_latency
from blockspike.runtime.decoder.image import Progress
from blockspike.runtime.decoder.memory_map import MemoryMap, spec_for
from blockspike.runtime.decoder.session import Session, Usage
from blockspike.runtime.decoder.shape import read_config
from blockspike.support.errors import InputError


@dataclass(frozen=True)
class Generation:
    #: For each prompt, the new text and the ids of its tokens.
    texts: list[str]
    sequences: list[list[int]]
    #: Reading the prompts, which gives each its first new token; and all the steps after that.
    prefill: Usage
    decode: Usage
    spec: AcceleratorSpec

    @property
    def text(self) -> str:
        """The first prompt's."""
        return self.texts[0]

    @property
    def tokens(self) -> list[int]:
        """The first prompt's."""
        return self.sequences[0]


def generate(
    model: str | Path,
    prompt: str | Sequence[str],
    *,
    max_tokens: int = 20,
    backend: Callable[..., Backend] | None = None,
    latency: int = DEFAULT_LATENCY,
    calibrate: str | Path | None = None,
    weights: Mapping[str, BlockTensor] | None = None,
    temperature: float = 0.0,
    seed: int = 0,
    stream: Callable[[str], object] = lambda text: None,
    progress: Progress = lambda what, done, total: None,
    **options: Any,
) -> Generation:
    """Continue a prompt, or several as one batch, until the model ends or for `max_tokens`.

    `options` are those of AcceleratorSpec. `backend=RtlBackend` runs the Verilog. `calibrate` names
    a text on which to round the weights, or `weights` gives their blocks by the layers' names.
    `stream` hears the first prompt's new text as it comes.
    """
    prompts = [prompt] if isinstance(prompt, str) else list(prompt)
    if not prompts or max_tokens < 1:
        raise InputError("give at least one prompt, and ask for at least one token")
    if seed < 0 or not 0 <= temperature < np.inf:
        raise InputError("the temperature and the seed must be finite, and at least 0")
    check_latency(latency)
    AcceleratorSpec(**options)  # a mistake here should not wait for a download
    shape, folder = model_shape(model), model_folder(model)
    tokenizer = load_tokenizer(folder)
    given = [_tokens(tokenizer, text) for text in prompts]
    context = max(map(len, given)) + max_tokens - 1
    shape.check_length(context)
    spec = spec_for(context, **options)
    memory = MemoryMap(spec, shape, context, len(prompts))
    runner = backend(spec, latency=latency) if backend else GoldenBackend(spec)
    tensors = load_checkpoint(folder, spec, calibrate, weights, progress)
    session = Session(memory, tensors, runner, latency, progress)

    endings, rng = ending_tokens(folder), np.random.default_rng(seed)
    sequences: list[list[int]] = [[] for _ in prompts]
    waiting, usages, shown = dict(enumerate(given)), [], ""
    while waiting:
        logits, usage = session.feed(waiting)
        usages.append(usage)
        for index, row in zip(list(waiting), logits, strict=True):
            waiting[index] = [_pick(row, temperature, rng)]
            sequences[index] += waiting[index]
            if sequences[index][-1] in endings or len(sequences[index]) == max_tokens:
                del waiting[index]
        text = _new_text(tokenizer, given[0], sequences[0])
        if 0 in waiting:
            text = text.rstrip("\ufffd")  # the rest of a character is still to come
        stream(text[len(shown) :])
        shown = text
        progress("tokens", len(usages) if waiting else max_tokens, max_tokens)
    texts = [_new_text(tokenizer, *pair) for pair in zip(given, sequences, strict=True)]
    return Generation(texts, sequences, usages[0], sum(usages[1:], Usage()), spec)


def load_checkpoint(
    model: str | Path,
    spec: AcceleratorSpec,
    calibrate: str | Path | None,
    weights: Mapping[str, BlockTensor] | None,
    progress: Progress,
) -> Checkpoint:
    if calibrate and weights is not None:
        raise InputError("saved weights take the place of calibration; give one or the other")
    if calibrate:
        context = min(model_shape(model).positions or 512, 512)
        settings: dict[str, Any] = {
            "calibrate": calibrate,
            "context": context,
            "progress": progress,
        }
        weights = quantised_weights(model, emulation_of(spec), **settings)
    return Checkpoint(model, spec, weights)


def ending_tokens(folder: Path) -> list[int]:
    path = folder / "generation_config.json"
    found = read_config(path if path.exists() else folder / "config.json").get("eos_token_id")
    return [
        token for token in (found if isinstance(found, list) else [found]) if type(token) is int
    ]


def _tokens(tokenizer: Any, prompt: str) -> list[int]:
    try:
        prompt.encode()
    except UnicodeEncodeError:
        raise InputError("the prompt is not valid UTF-8 text") from None
    if not (tokens := tokenizer(prompt).input_ids):
        raise InputError("the prompt is empty; give some text to continue")
    return list(tokens)


def _new_text(tokenizer: Any, prompt: list[int], new: list[int]) -> str:
    """Decoded after the prompt, since some tokenizers drop the space that begins a text."""
    before, after = (
        tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        for tokens in (prompt, prompt + new)
    )
    return after[len(before) :]


def _pick(logits: NDArray[np.float32], temperature: float, rng: np.random.Generator) -> int:
    if not temperature:
        return int(logits.argmax())
    return int((logits + temperature * rng.gumbel(size=len(logits))).argmax())
