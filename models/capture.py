"""Real operands from a causal language model, as NumPy arrays, for use as stimulus."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from blockspike.golden.rounding import Floats
from blockspike.models.loading import load_model, load_tokenizer
from blockspike.models.settings import FUNCTIONS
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

    from blockspike.models.activations import expose_gelus
    from blockspike.models.operators import Operators
    from blockspike.models.projections import Projection, linear_layers

    kept = Capture()

    def project(layer: Projection, x: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        kept.inputs[layer.name] = x.flatten(end_dim=-2).numpy().copy()
        return functional.linear(x, layer.weight, bias)

    def evaluate(name: str, x: Floats) -> Floats:
        given = torch.from_numpy(x)
        if name != "softmax":
            kept.activation_inputs.append(x.reshape(-1, x.shape[-1]).copy())
            return (functional.silu if name == "silu" else functional.gelu)(given).numpy()
        if given.ndim == 4:  # not a router's
            masked = given <= torch.finfo(given.dtype).min / 2
            kept.scores.append(given.masked_fill(masked, -torch.inf)[0].numpy())
        return given.softmax(-1).numpy()

    chosen = [
        layer
        for layer in linear_layers(network)
        if any(fnmatchcase(layer.name, pattern) for pattern in layers)
    ]
    if not chosen:
        raise InputError(f"no linear layer of {model} matches {', '.join(layers)}")
    kept.weights.update({layer.name: layer.weight.contiguous().numpy() for layer in chosen})
    expose_gelus(network)
    with torch.no_grad(), Operators(FUNCTIONS, evaluate, layers=chosen, project=project):
        network.base_model(torch.from_numpy(window), use_cache=False)
    return kept
