"""Real operands from a causal language model, as NumPy arrays, for use as stimulus."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from blockspike.golden.rounding import Floats
from blockspike.models.loading import load_model, load_tokenizer
from blockspike.models.text import token_windows
from blockspike.support.errors import InputError


@dataclass(frozen=True)
class Capture:
    #: By layer name, shaped out x in.
    weights: dict[str, Floats] = field(default_factory=dict)
    #: By layer name, shaped tokens x in.
    inputs: dict[str, Floats] = field(default_factory=dict)
    #: What softmax is given in each attention layer: heads x queries x keys, -inf where masked.
    scores: list[Floats] = field(default_factory=list)
    #: What each SiLU or GELU is given, shaped tokens x width.
    activation_inputs: list[Floats] = field(default_factory=list)


def capture(
    model: str | Path, text: str | Path, *, tokens: int = 128, layers: Sequence[str] = ("*",)
) -> Capture:
    """Run the float model on the first `tokens` of a text file and keep its operands.

    `layers` holds shell-style patterns for the linear layers to keep, such as `*.0.mlp.*`.
    """
    window = token_windows(load_tokenizer(model), Path(text), tokens, limit=1)
    network = load_model(model, attn_implementation="eager")

    import torch
    from torch.nn import functional

    from blockspike.models.operators import Operators
    from blockspike.models.projections import find_projections

    kept = Capture()

    def keep_input(name: str, _: object, args: tuple[torch.Tensor, ...]) -> None:
        kept.inputs[name] = args[0].flatten(end_dim=-2).numpy().copy()

    def softmax(scores: Floats) -> Floats:
        given = torch.from_numpy(scores)
        masked = given <= torch.finfo(given.dtype).min / 2
        kept.scores.append(given.masked_fill(masked, -torch.inf)[0].numpy())
        return given.softmax(-1).numpy()

    def activation(function: Any, x: Floats) -> Floats:
        kept.activation_inputs.append(x.reshape(-1, x.shape[-1]).copy())
        return function(torch.from_numpy(x)).numpy()

    for layer in find_projections(network):
        if any(fnmatchcase(layer.name, pattern) for pattern in layers):
            kept.weights[layer.name] = layer.weight.contiguous().numpy()
            layer.module.register_forward_pre_hook(partial(keep_input, layer.name))
    if not kept.weights:
        raise InputError(f"no linear layer of {model} matches {', '.join(layers)}")
    operators = Operators(
        {
            "softmax": softmax,
            "silu": partial(activation, functional.silu),
            "gelu": partial(activation, functional.gelu),
        }
    )
    operators.expose_gelus(network)
    with torch.no_grad(), operators:
        network.base_model(torch.from_numpy(window), use_cache=False)
    return kept
