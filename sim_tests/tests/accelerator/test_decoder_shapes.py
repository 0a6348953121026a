"""Shapes from a config.json, and costs from shapes. Neither needs PyTorch."""

import json
import random
import subprocess
import sys

import pytest

from blockspike import AcceleratorSpec, InputError
from blockspike.models.chip_shapes import model_shape
from blockspike.runtime.decoder.cost import decoder_cost, model_cost
from blockspike.runtime.decoder.shape import shape_of

SMOLLM2 = {
    "model_type": "llama",
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "num_hidden_layers": 30,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "rope_theta": 100000,
    "rope_scaling": None,
}
SHAPE = shape_of(SMOLLM2)


def test_a_shape_is_read_without_torch_or_transformers(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SMOLLM2), encoding="utf-8-sig")
    assert model_shape(tmp_path) == model_shape(tmp_path / "config.json") == SHAPE
    code = (
        "import sys; from blockspike.models.chip_shapes import model_shape as read; "
        "read(sys.argv[1]); sys.exit('torch' in sys.modules or 'transformers' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)


def test_older_and_newer_rotary_settings_agree():
    older = {"rope_scaling": {"type": "linear", "factor": 2}}
    newer = {"rope_parameters": {"rope_type": "linear", "factor": 2, "rope_theta": 100000}}
    assert shape_of(SMOLLM2 | older) == shape_of(SMOLLM2 | newer | {"rope_theta": None}) != SHAPE


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"model_type": "mixtral"}, {}, "model_type 'mixtral'"),
        ({"rope_scaling": {"rope_type": "longrope"}}, {}, "'longrope'"),
        ({"rope_scaling": {"rope_type": "yarn", "mscale": 2}}, {}, "has mscale"),
        ({"partial_rotary_factor": 0.5}, {}, "partial_rotary_factor"),
        ({"quantization_config": {"bits": 4}}, {}, "quantization_config"),
        ({"model_type": "mistral", "sliding_window": 100}, {}, "sliding_window of 100"),
        ({"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": True}, {}, "inverse_layer"),
        ({"max_position_embeddings": 100}, {}, "max_position_embeddings of 100"),
        ({"num_key_value_heads": 2}, {}, "cannot share"),
        ({"hidden_size": "576"}, {}, "hidden_size must be a positive integer"),
        ({"num_hidden_layers": 10**6}, {}, "64 GB"),
        ({}, {"function": "softmax,gelu"}, "needs silu"),
        ({}, {"max_row": 64}, "raise --max-row"),
        ({}, {"format": "e2m1_s3", "rows": 16, "weights_format": "nvfp4"}, "tensor scale"),
    ],
)
def test_what_cannot_run_is_refused_by_name(change, options, cause):
    with pytest.raises(InputError, match=cause):
        model_cost(AcceleratorSpec(**options), shape_of(SMOLLM2 | change), 128)


def test_any_config_gives_a_shape_or_a_message():
    rng, accepted = random.Random(0), 0
    junk = [None, 0, 1, -1, 3, 1.5, 1e40, float("nan"), True, "", "x", [], [1], {}, {"a": 1}]
    keys = [*SMOLLM2, "head_dim", "hidden_act", "rms_norm_eps", "sliding_window", "n_embd"]
    rotary_keys = ["factor", "rope_theta", "type", "beta_fast", "original_max_position_embeddings"]
    for _ in range(1000):
        kind = rng.choice(["linear", "llama3", "yarn"])
        config = SMOLLM2 | {"model_type": rng.choice(["llama", "mistral", "qwen3", "gpt2"])}
        config["rope_scaling"] = {"type": kind, rng.choice(rotary_keys): rng.choice(junk)}
        try:
            shape = shape_of(config | {rng.choice(keys): rng.choice(junk)})
        except InputError:
            continue
        accepted += 1
        assert not shape.rotary or abs(shape.rotary.table(3, 8)).max() < 2
    assert accepted > 50


def test_only_useful_products_count():
    sizes = {"hidden": 576, "intermediate": 1536, "heads": 9, "kv_heads": 3}
    cost = decoder_cost(AcceleratorSpec(), 3, **sizes, layers=2, vocabulary=1000, past=10, batch=5)
    weights = 576 * (2 * 576 + 2 * 192 + 3 * 1536)
    assert cost.macs == 5 * (2 * (3 * weights + (11 + 12 + 13) * 2 * 576) + 576 * 1000)
    assert SHAPE.macs(512) // 512 // 10**6 == 115


def test_prefill_keeps_the_array_busy_and_skips_masked_tiles():
    spec = AcceleratorSpec()
    cost = model_cost(spec, SHAPE, 512)
    assert cost.utilisation(spec) > 0.8
    assert cost.offchip_bits / 8 / 512 < 4e6
    assert cost.array_cycles * spec.rows * spec.columns < 1.02 * cost.macs


@pytest.mark.parametrize("name", ["bbfp4_2", "mxfp4"])
def test_decode_keeps_the_bus_busy_and_reads_the_cache_once(name):
    spec = AcceleratorSpec(format=name)
    cost = model_cost(spec, SHAPE, 1, past=511)
    values = SHAPE.macs(1) + 30 * 512 * 2 * 192
    beats = values * spec.weights.bits_per_value / spec.bus_bits
    assert beats / cost.cycles > 0.9
    assert cost.beats_in < 1.05 * beats


@pytest.mark.parametrize(("tokens", "past", "batch"), [(512, 0, 1), (1, 511, 1), (1, 300, 8)])
def test_the_quick_estimate_is_near_the_cost_of_the_programs(tokens, past, batch):
    exact, quick = (
        model_cost(AcceleratorSpec(), SHAPE, tokens, past=past, batch=batch, quick=quick)
        for quick in (False, True)
    )
    assert quick.cycles == pytest.approx(exact.cycles, rel=0.06)
    assert quick.offchip_bits == pytest.approx(exact.offchip_bits, rel=0.05)
