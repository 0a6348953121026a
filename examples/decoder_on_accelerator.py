"""Run a Llama-style decoder on the accelerator's Verilog, checked against the golden model.

Every matrix product, softmax and SiLU runs in the emitted Verilog. The host does the rest:
embedding, normalisation, rotary embedding, residuals, the gate product, and encoding weights,
keys and values into blocks. Needs the `models` extra.

    python examples/decoder_on_accelerator.py                  # one layer, real activations
    python examples/decoder_on_accelerator.py --whole-model    # predict the next token
"""

import time
from collections.abc import Callable
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from blockspike import AcceleratorSpec, Driver, GoldenBackend, Layer, RtlBackend, decoder_cost
from blockspike.models.loading import load_model, load_tokenizer
from blockspike.support.progress import progress_bars

PASSAGE = (
    "A chip that multiplies small numbers is smaller than one that multiplies large ones, so "
    "architects ask how few bits a language model needs before its answers get worse. The "
    "answer depends on the model and on the number format."
)
Floats = NDArray[np.float32]


class CheckedChip:
    """Runs each chain of layers on both back ends, and insists on the same bits."""

    def __init__(self, spec: AcceleratorSpec, on_step: Callable[[int], None]) -> None:
        self.hardware, self.on_step = RtlBackend(spec), on_step
        self.drivers = Driver(self.hardware), Driver(GoldenBackend(spec))
        self.steps = self.values = 0

    def __call__(self, x: Floats, *layers: Layer) -> Floats:
        simulated, modelled = (driver.chain(x, layers) for driver in self.drivers)
        if simulated.tobytes() != modelled.tobytes():
            raise click.ClickException(f"the Verilog and the model differ in step {self.steps}")
        self.steps, self.values = self.steps + 1, self.values + simulated.size
        self.on_step(self.steps)
        return simulated


def array(tensor: Any) -> Floats:
    return tensor.detach().numpy()


def normalised(x: Floats, norm: Any) -> Floats:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + norm.variance_epsilon) * array(norm.weight)


def decoder_layer(chip: CheckedChip, layer: Any, x: Floats, cos: Floats, sin: Floats) -> Floats:
    attention, mlp, size = layer.self_attn, layer.mlp, layer.self_attn.head_dim

    def project(values: Floats, linear: Any, function: str | None = None) -> Floats:
        bias = None if linear.bias is None else array(linear.bias)
        return chip(values, Layer(array(linear.weight), bias, function))

    def rotated(heads: Floats) -> Floats:
        first, second = np.split(heads, 2, axis=-1)
        return heads * cos + np.concatenate([-second, first], axis=-1) * sin

    inputs = normalised(x, layer.input_layernorm)
    queries, keys, values = (
        project(inputs, linear).reshape(len(x), -1, size).swapaxes(0, 1)
        for linear in (attention.q_proj, attention.k_proj, attention.v_proj)
    )
    queries, keys, sharing = rotated(queries) / size**0.5, rotated(keys), len(queries) // len(keys)
    # The scores and their softmax never leave the chip.
    heads = [
        chip(q, Layer(keys[h // sharing], None, "softmax", 1), Layer(values[h // sharing].T))
        for h, q in enumerate(queries)
    ]
    x = x + project(np.hstack(heads), attention.o_proj)
    inputs = normalised(x, layer.post_attention_layernorm)
    gated = project(inputs, mlp.gate_proj, "silu") * project(inputs, mlp.up_proj)
    return x + project(gated, mlp.down_proj)


@click.command(help=__doc__)
@click.option("--model", "name", default="HuggingFaceTB/SmolLM2-135M", show_default=True)
@click.option("--format", "number_format", default="bbfp4_2", show_default=True)
@click.option("--layer", "index", default=5, show_default=True)
@click.option("--whole-model", is_flag=True)
@click.option("--prompt")
def main(name: str, number_format: str, index: int, whole_model: bool, prompt: str | None) -> None:
    spec = AcceleratorSpec(format=number_format)
    model, tokenizer = load_model(name).requires_grad_(False), load_tokenizer(name)
    config, body = model.config, model.model
    prompt = prompt or ("One, two, three, four," if whole_model else PASSAGE)
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    floating = model(ids, output_hidden_states=True)
    positions = ids.new_tensor([range(ids.shape[1])])
    cos, sin = (array(part[0]) for part in body.rotary_emb(floating.hidden_states[0], positions))
    layers = body.layers if whole_model else body.layers[index : index + 1]
    x = before = array(floating.hidden_states[0 if whole_model else index][0])
    total = len(layers) * (7 + config.num_attention_heads) + whole_model

    RtlBackend(spec).execute([])  # compile the simulator before the clock starts
    start = time.perf_counter()
    with progress_bars() as report:
        chip = CheckedChip(spec, lambda done: report("Products", done, total))
        for layer in layers:
            x = decoder_layer(chip, layer, x, cos, sin)
        if whole_model:
            logits = chip(normalised(x[-1], body.norm), Layer(array(model.lm_head.weight)))
    seconds = time.perf_counter() - start

    predicted = decoder_cost(
        spec,
        len(x),
        hidden=config.hidden_size,
        intermediate=config.intermediate_size,
        heads=config.num_attention_heads,
        kv_heads=config.num_key_value_heads,
        layers=len(layers),
        vocabulary=config.vocab_size * whole_model,
    )
    cycles = chip.hardware.counters["busy_cycles"]
    print(f"{len(x)} tokens, {len(layers)} layer(s): all {chip.values:,} results match the model")
    print(f"{cycles:,} cycles ({predicted.cycles:,} predicted), simulated in {seconds:.0f} s")
    print(
        f"{predicted.macs / (cycles * spec.rows * spec.columns):.1%} of the MAC cycles are useful"
    )
    if whole_model:
        ours, theirs = (tokenizer.decode(int(y.argmax())) for y in (logits, floating.logits[0, -1]))
        print(f"Next token after {prompt!r}: {ours!r} (in float32: {theirs!r})")
    elif index + 1 < len(body.layers):  # the last hidden state is already normalised
        wanted = array(floating.hidden_states[index + 1][0])
        error = np.linalg.norm(x - wanted) / np.linalg.norm(wanted - before)
        print(f"The layer's update differs from float32's by {error:.1%}")


if __name__ == "__main__":
    main()
