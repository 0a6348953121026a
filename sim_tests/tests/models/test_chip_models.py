"""Compiled models against transformers, and against the array model behind `perplexity --chip`."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers

from blockspike import AcceleratorSpec, GoldenBackend, InputError
from blockspike.golden.nonlinear.functions import Function
from blockspike.models.chip import ChipModel
from blockspike.models.chip_checkpoint import Checkpoint, emulation_of
from blockspike.models.conversion import convert
from blockspike.runtime.decoder.attention import PROBABILITY_GAIN
from blockspike.runtime.decoder.cost import model_cost
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.decoder.session import Session

SIZES = {"vocab_size": 101, "num_hidden_layers": 2, "max_position_embeddings": 640}
SIZES |= {"hidden_size": 42, "num_attention_heads": 3, "initializer_range": 0.15}
GATED = SIZES | {"intermediate_size": 150, "num_attention_heads": 6, "num_key_value_heads": 2}
SCALED = {"factor": 4.0, "original_max_position_embeddings": 160, "rope_theta": 500.0}
LLAMA3 = SCALED | {"rope_type": "llama3", "low_freq_factor": 2.0, "high_freq_factor": 9.0}
MODELS = {
    "llama": GATED
    | {"head_dim": 14, "attention_bias": True, "mlp_bias": True, "rope_parameters": LLAMA3},
    "mistral": GATED | {"head_dim": 32, "tie_word_embeddings": True, "sliding_window": 600},
    "qwen2": GATED | {"hidden_size": 60, "rope_parameters": SCALED | {"rope_type": "yarn"}},
    "qwen3": GATED | {"head_dim": 70, "rope_parameters": {"rope_type": "linear", "factor": 3.0}},
    "gpt2": SIZES | {"bos_token_id": 0, "eos_token_id": 0},
}
TOKENS = np.random.default_rng(0).integers(0, 101, 600)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Each family's network and folder. Gains and biases are random too, and Mistral is sharded."""
    found = {}
    for family, settings in MODELS.items():
        torch.manual_seed(1)
        config = transformers.AutoConfig.for_model(family, **settings)
        network = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
        for parameter in network.parameters():
            if parameter.ndim == 1:
                parameter += 0.3 * torch.randn_like(parameter)
        folder = tmp_path_factory.mktemp(family)
        if family == "mistral":
            network.bfloat16().save_pretrained(folder, max_shard_size="50KB")
            network = type(network).from_pretrained(folder, dtype=torch.float32)
        else:
            network.save_pretrained(folder)
        found[family] = network, folder
    return found


def start(spec, tensors, context, batch=1):
    """With the chip's own buffers, so that an instruction which overfills one is a fault."""
    backend = GoldenBackend(spec)
    backend.spec = spec
    return Session(MemoryMap(spec, tensors.shape, context, batch), tensors, backend)


def float_logits(network, tokens):
    with torch.no_grad():
        return network(torch.from_numpy(tokens)[None]).logits[0].numpy()


def error(found, expected):
    return (
        np.linalg.norm(found - expected, axis=-1).max() / np.linalg.norm(expected, axis=-1).mean()
    )


@pytest.mark.parametrize("family", MODELS)
def test_a_wide_format_gives_the_logits_of_transformers(saved, family):
    network, folder = saved[family]
    spec = AcceleratorSpec(format="bfp12", rotate=family in ("llama", "gpt2"))
    tensors, tokens = Checkpoint(folder, spec), TOKENS[:70]
    logits = ChipModel(spec, tensors, 70).logits(tokens)
    assert error(logits, float_logits(network, tokens)) < 0.02
    np.testing.assert_array_equal(start(spec, tensors, 70).feed({0: tokens})[0][0], logits[-1])


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("mistral", {"format": "bfp5_s2", "rotate": True, "input_blocks": 40, "output_words": 24}),
        ("qwen2", {"format": "mxfp4", "columns": 3, "bus_bits": 32, "tables": "loaded"}),
        ("qwen3", {"format": "mxfp8_e4m3", "columns": 48, "chain": 4, "lanes": 8}),
        ("gpt2", {"format": "bfp7", "weights_format": "int4", "weights_block": 128}),
        ("llama", {"rows": 8, "columns": 24, "input_blocks": 6, "lanes": 2, "output_words": 2}),
    ],
)
def test_any_split_of_a_prompt_gives_the_same_bits(saved, family, options):
    spec = AcceleratorSpec(**options)
    tensors, tokens = Checkpoint(saved[family][1], spec), TOKENS[: 52 if "rows" in options else 75]
    expected = ChipModel(spec, tensors, len(tokens)).logits(tokens)
    session, fed = start(spec, tensors, len(tokens)), 0
    for count in (1, 1, 2, len(tokens) - 6, 1, 1):
        logits, _ = session.feed({0: tokens[fed : fed + count]})
        fed += count
        np.testing.assert_array_equal(logits[0], expected[fed - 1])
    with pytest.raises(InputError, match=f"{fed} tokens in all"):
        session.feed({0: [1]})


@pytest.mark.parametrize("family", ["mistral", "gpt2"])
def test_a_batch_gives_each_sequence_its_own_logits(saved, family):
    """The prompts fill more than one step, and the first is cut in two."""
    spec = AcceleratorSpec()
    tensors = Checkpoint(saved[family][1], spec)
    texts = [TOKENS[: 520 if family == "mistral" else 9], TOKENS[5:7], TOKENS[9:40]]
    expected = [ChipModel(spec, tensors, len(text)).logits(text) for text in texts]
    session = start(spec, tensors, 520, batch=3)
    logits, _ = session.feed({index: text[:-1] for index, text in enumerate(texts)})
    np.testing.assert_array_equal(logits, [rows[-2] for rows in expected])
    logits, _ = session.feed({index: texts[index][-1:] for index in (2, 0)})
    np.testing.assert_array_equal(logits, [expected[2][-1], expected[0][-1]])


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_calibrated_weights_have_their_shifts_folded_into_the_norms(saved, family, tmp_path):
    network = type(saved[family][0]).from_pretrained(saved[family][1]).requires_grad_(False)
    for name, parameter in network.named_parameters():
        if parameter.ndim == 1 and ("norm" in name or "ln_" in name):
            parameter[5] *= 8
    network.save_pretrained(tmp_path)
    spec, expected = AcceleratorSpec(format="bfp12"), float_logits(network, TOKENS[:20])
    weights = convert(network, emulation_of(spec), calibration=TOKENS.reshape(-1, 60)).weights()
    assert (
        sum(getattr(blocks, "input_shifts", np.zeros(1)).any() for blocks in weights.values()) > 3
    )
    logits, _ = start(spec, Checkpoint(tmp_path, spec, weights), 20).feed({0: TOKENS[:20]})
    assert error(logits, expected[-1:]) < 0.02
    with pytest.raises(InputError, match="the accelerator takes bbfp4_2"):
        start(AcceleratorSpec(), Checkpoint(tmp_path, AcceleratorSpec(), weights), 20)
    with pytest.raises(InputError, match="another model's"):
        start(spec, Checkpoint(saved["qwen2"][1], spec, weights), 20)


def test_the_cost_from_shapes_is_that_of_the_programs_that_run(saved):
    spec = AcceleratorSpec(output_words=16)
    tensors = Checkpoint(saved["qwen3"][1], spec)
    _, usage = start(spec, tensors, 40, batch=2).feed({0: TOKENS[:40], 1: TOKENS[:40]})
    cost = model_cost(spec, tensors.shape, 40, batch=2)
    assert (usage.cycles, 8 * usage.bus_bytes, usage.macs) == (
        cost.cycles,
        cost.offchip_bits,
        cost.macs,
    )


def test_a_users_own_function_serves_as_the_activation(saved, tmp_path):
    network = transformers.AutoModelForCausalLM.from_pretrained(
        saved["llama"][1], hidden_act="tanh"
    )
    network.save_pretrained(tmp_path)
    tanh = Function("tanh", np.tanh, active=(-4, 4), below=-1, above=1)
    spec = AcceleratorSpec(format="bfp12", custom=(tanh,))
    logits, _ = start(spec, Checkpoint(tmp_path, spec), 9).feed({0: TOKENS[:9]})
    assert error(logits, float_logits(network, TOKENS[:9])[-1:]) < 0.02


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_hidden_layers": 3}, "lack layers.2.self_attn.q_proj.weight"),
        ({"intermediate_size": 151}, r"gate_proj.weight in .* is \(150, 42\)"),
        ({"hidden_act": "relu"}, "needs relu"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(saved, tmp_path, change, cause):
    folder = saved["llama"][1]
    (tmp_path / "model.safetensors").symlink_to(folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | change))
    with pytest.raises(InputError, match=cause):
        start(AcceleratorSpec(), Checkpoint(tmp_path, AcceleratorSpec()), 4)


def test_attention_averages_small_values_and_refuses_huge_ones(saved, tmp_path):
    """Each probability times its value's scale is 2^-20, which is below the exponent's range."""
    spec, network = AcceleratorSpec(format="bfp4"), copy.deepcopy(saved["qwen2"][0])
    model = ChipModel(spec, Checkpoint(saved["qwen2"][1], spec), 256)
    zeros, values = np.zeros((256, 10), np.float32), np.full((256, 10), 2.0**-12, np.float32)
    mean = model._attend(zeros[None], zeros, values)[0, -1] / PROBABILITY_GAIN
    np.testing.assert_allclose(mean, 2.0**-12, rtol=0.07)
    network.model.layers[0].self_attn.v_proj.bias += 4000
    network.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="too large"):
        ChipModel(spec, Checkpoint(tmp_path, spec), 4).logits(TOKENS[:4])
    with pytest.raises(InputError, match="too large"):
        start(spec, Checkpoint(tmp_path, spec), 4).feed({0: TOKENS[:4]})
