import json
import math
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy import stats
from tokenizers.processors import TemplateProcessing

from blockspike.golden.store import load_tensors
from blockspike.golden.tensor import BlockTensor
from blockspike.models import Emulation, conversion, keys, scoring
from blockspike.models.capture import capture
from blockspike.models.loading import load_tokenizer
from blockspike.models.perplexity import perplexity
from blockspike.models.results import Perplexity
from blockspike.models.text import token_windows
from blockspike.models.weights import quantised_weights
from blockspike.scripts.cli import cli


def run(folder, text, *options):
    arguments = ["perplexity", folder, "--text", text, "--context", 64, *options]
    return CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)


def report(*arguments):
    result = run(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refusal(*arguments):
    result = run(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    return result.stderr


@pytest.fixture
def llama(tiny_folder):
    return tiny_folder("llama")


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_the_float_figure_is_transformers_own(tiny_model, tiny_folder, prose, family):
    folder, model = tiny_folder(family), tiny_model(family)
    windows = torch.tensor(load_tokenizer(folder)(prose.read_text()).input_ids[:640]).view(
        10, 1, 64
    )
    losses = [model(window, labels=window).loss.item() for window in windows]
    found = report(folder, prose)
    assert (found["tokens"], found["layers"]) == (630, [])
    assert found["perplexity"] == pytest.approx(math.exp(np.mean(losses)), rel=1e-5)
    expected = np.exp(stats.ttest_1samp(losses, 0).confidence_interval())
    assert found["interval"] == pytest.approx(expected, rel=1e-4)


def test_every_option_changes_the_figure_and_none_shares_a_cache_entry(llama, prose):
    linear = ["--rounding truncate", "--exponent-offset 1", "--exponent-offset -1", "--attention"]
    linear += ["", "--weights-format bfp6", "--activations-format float", "--block-size 8"]
    linear += ["--skip *.mlp", "--context 32", "--nonlinear bfp10", "--rotate", "--head"]
    linear += ["--scale-rule ceil", "--scale-rule search", "--activations-scale-rule ceil"]
    linear += ["--weights-block-size 8"]
    nonlinear = ["", "--only softmax", "--only silu", "--no-clamp", "--no-interpolate"]
    choices = [[], *(["--format", "bbfp4_2", *extra.split()] for extra in linear)]
    choices += [["--nonlinear", "bfp6", *extra.split()] for extra in nonlinear]
    choices[-1] += ["--nonlinear", "bbfp10_5"]
    choices += [
        ["--format", "bbfp4_2", "--calibrate", prose, "--calibration-windows", count]
        for count in (2, 3)
    ]
    figures = {report(llama, prose, "--windows", 1, *choice)["perplexity"] for choice in choices}
    assert len(figures) == len(choices)


def test_comparison_pairs_the_windows(llama, prose):
    plain, found = report(llama, prose), report(llama, prose, "--format", "bfp5", "--compare")
    paired = stats.ttest_rel(found["window_losses"], plain["window_losses"])
    assert found["float_perplexity"] == plain["perplexity"]
    assert found["ratio_interval"] == pytest.approx(np.exp(paired.confidence_interval()))


def test_the_summary_names_the_layers_and_progress_goes_aside(llama, prose):
    result = run(llama, prose, "--format", "BBFP(4,2)", "--layer-errors", "--compare")
    for words in (
        "14 linear layers",
        "model.layers.*.mlp.up_proj",
        "95% interval",
        "SQNR",
        "output head",
    ):
        assert words in result.stdout
    assert "windows: 10 of 10" in result.stderr


def test_runs_resume_and_the_cache_follows_content(llama, prose, tiny_model, monkeypatch):
    scored, score = [], scoring.window_loss
    monkeypatch.setattr(scoring, "window_loss", lambda *a: scored.append(1) or score(*a))

    def work(name, windows):
        scored.clear()
        result = perplexity(llama, prose, name, windows=windows, context=64)
        return result.windows, len(scored)

    assert work("bbfp4_2", 3) == (3, 3)
    assert work("BBFP(4,2)", 2) == (2, 0)
    assert work("bbfp4_2", None) == (10, 7)
    assert work("bbfp4_2", 99) == (10, 0)
    prose.write_text(prose.read_text()[1:])
    assert work("bbfp4_2", 1) == (1, 1)
    tiny_model("llama").half().save_pretrained(llama)
    assert work("bbfp4_2", 1) == (1, 1)
    monkeypatch.setattr(keys, "_PACKAGES", ("numpy",))
    assert work("bbfp4_2", 1) == (1, 1)
    for path in (llama.parent / "cache").rglob("*.json"):
        path.write_text("")
    assert work("bbfp4_2", 1) == (1, 1)


def test_the_cache_key_names_all_the_code_that_a_figure_depends_on():
    chip = ("golden/accelerator", "models/chip")  # its key has all of golden/
    named = (*keys.CODE, *keys.NONLINEAR_CODE, *keys.SCHEME_CODE, *chip)
    # These shape no loss; the weights' own key has the store.
    neutral = ("support/", "golden/store", "models/keys", "models/results", "models/layer_errors")
    root = Path(keys.__file__).parents[1]
    for name in keys.CODE:
        for module in re.findall(r"from blockspike\.([\w.]+) import", (root / name).read_text()):
            assert f"{module.replace('.', '/')}.py".startswith((*named, *neutral)), (name, module)


def test_calibrated_weights_are_kept_and_can_include_the_head(llama, prose, monkeypatch):
    emulation = Emulation("bfp4_s2", rotate=True, head=True, smooth=False)
    shared = {"calibrate": prose, "context": 64}
    weights = quantised_weights(llama, emulation, **shared)
    assert weights["lm_head"].shape == (256, 48)
    assert {type(blocks) for blocks in weights.values()} == {BlockTensor}
    monkeypatch.delattr(conversion, "calibrate")
    result = perplexity(llama, prose, emulation, windows=1, **shared)
    assert result.layers == tuple(weights)
    assert "the output head" not in result.in_float


def test_the_chip_is_scored_with_nothing_left_in_float_but_the_embeddings(tiny_folder, prose):
    folder = tiny_folder("llama", hidden_size=64, num_attention_heads=2, num_key_value_heads=1)
    options = [folder, prose, "--windows", 2, "--format", "bfp7", "--compare"]
    plain, found = report(*options), report(*options, "--chip")
    assert found["in_float"] == ["the embedding look-up"]
    assert {"softmax", "attention's products", "the output head"} < set(plain["in_float"])
    assert found["perplexity"] != plain["perplexity"]
    assert found["perplexity"] == pytest.approx(found["float_perplexity"], rel=0.03)
    calibrated = report(*options, "--chip", "--calibrate", prose)
    assert calibrated["perplexity"] != found["perplexity"]
    assert calibrated["weights_scale_rule"] == "search"


def test_every_window_starts_with_the_tokenizers_own_first_token(llama, prose):
    tokenizer = load_tokenizer(llama)
    plain = tokenizer(prose.read_text()).input_ids
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    windows = token_windows(tokenizer, prose, 8, None)
    assert windows[:, 0].tolist() == [1] * 100
    assert windows[:, 1:].flatten().tolist() == plain


def test_an_interval_stays_among_possible_perplexities():
    assert Perplexity((0.1, 2.0), 64).interval[0] == 1
    assert math.isfinite(Perplexity((0.1, 200.0), 64).interval[1])


def test_olive_and_oltron_are_scored_after_calibration(llama, prose):
    options = ["--windows", 1, "--calibrate", prose, "--calibration-windows", 1]
    found = {name: report(llama, prose, *options, "--format", name) for name in ("olive", "oltron")}
    assert [record["activations_format"] for record in found.values()] == list(found)
    assert found["olive"]["perplexity"] != found["oltron"]["perplexity"]


def test_crlf_and_a_byte_order_mark_change_nothing(llama, prose, tmp_path, monkeypatch):
    expected = report(llama, prose)
    monkeypatch.setenv("BLOCKSPIKE_CACHE", str(tmp_path / "another cache"))
    prose.write_text(prose.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert report(llama, prose) == expected


def test_few_windows_tokenise_little_of_a_long_text(llama, prose):
    tokenizer, lengths = load_tokenizer(llama), []
    prose.write_text(prose.read_text() * 50)

    def counting(text, **options):
        lengths.append(len(text))
        return tokenizer(text, **options)

    few = token_windows(counting, prose, 64, 2)
    np.testing.assert_array_equal(few, token_windows(tokenizer, prose, 64, None)[:2])
    assert sum(lengths) < 2000


def test_saved_weights_are_those_that_were_scored(tiny_folder, tiny_model, prose, tmp_path):
    folder, path = tiny_folder("gpt2"), tmp_path / "weights.safetensors"
    options = ["--weights-format", "bbfp3_1", "--calibrate", prose]
    found = report(folder, prose, *options, "--save-weights", path)
    tensors, model = load_tensors(path), tiny_model("gpt2")
    assert list(tensors) == found["layers"]
    own = folder / "model.safetensors"
    (other := tmp_path / "other.txt").write_text(prose.read_text())
    for given in (own, prose, other):
        assert "would overwrite" in refusal(folder, other, *options, "--save-weights", given)
    for name, blocks in tensors.items():
        model.get_submodule(name).weight.data = torch.from_numpy(blocks.dequantize().T.copy())
    model.save_pretrained(folder)
    assert report(folder, prose)["perplexity"] == pytest.approx(found["perplexity"], rel=1e-5)


def test_the_accelerator_takes_saved_weights(llama, prose, tmp_path):
    saved, x, y = (tmp_path / name for name in ("w.safetensors", "x.npy", "y.npy"))
    options = ["--format", "bbfp4_2", "--calibrate", prose, "--save-weights", saved]
    layer = report(llama, prose, *options, "--windows", 1)["layers"][-1]
    np.save(x, np.eye(72, dtype=np.float32))
    arguments = ["run", "matmul", "--input", x, "--weights", saved, "--layer", layer, "--output", y]
    assert CliRunner().invoke(cli, list(map(str, arguments))).exit_code == 0
    np.testing.assert_array_equal(np.load(y).T, load_tensors(saved)[layer].dequantize())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \r\n", "is empty"),
        (b"too short", "it has 9 tokens, and one window takes 64"),
        (b"caf\xe9", "save it as UTF-8"),
        ("text".encode("utf-16-le"), "save it as UTF-8"),
    ],
)
def test_unusable_text(llama, prose, content, message):
    prose.write_bytes(content)
    assert message in refusal(llama, prose)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("llama", "--format bbfp4", "unknown format"),
        ("llama", "--rounding truncate", "give --format"),
        ("llama", "--calibrate other.txt", "give --format"),
        ("llama", "--layer-errors", "give --format"),
        ("llama", "--only softmax", "give --nonlinear"),
        ("llama", "--nonlinear mxfp4", "BBFP or BFP"),
        ("llama", "--nonlinear bfp10 --only gelu", "computes no gelu"),
        ("gpt2", "--context 200", "--context 160"),
        ("mpt", "--context 200", "--context 160"),
        ("llama", "--rotate", "give --format"),
        ("llama", "--format bfp6 --scale-rule up", "unknown scale rule"),
        ("llama", "--format bfp6 --activations-scale-rule search", "cannot search"),
        ("llama", "--format olive", "give --calibrate"),
        ("llama", "--format oltron --rotate", "no blocks"),
        ("llama", "--weights-format olive", "sets both operands"),
        ("mixtral", "--format bfp6", "cannot quantise"),
        ("bert", "", "causal model"),
    ],
)
def test_requests_that_cannot_be_met(tiny_folder, prose, family, options, message):
    assert message in refusal(tiny_folder(family), prose, *options.split())


def test_unusable_models(llama, prose, tiny_model):
    assert "unknown model" in refusal(llama / "no such" / "model", prose)
    assert "config.json" in refusal(prose.parent, prose)
    model, weights = tiny_model("llama"), llama / "model.safetensors"
    state = model.state_dict()
    model.save_pretrained(llama, state_dict={k: v for k, v in state.items() if "norm" not in k})
    assert "lacks weights" in refusal(llama, prose)
    state["model.norm.weight"][0] = torch.nan
    model.save_pretrained(llama)
    assert "NaN" in refusal(llama, prose)
    weights.write_bytes(weights.read_bytes()[:100])
    assert "cannot load the model" in refusal(llama, prose)
    weights.rename(llama / "pytorch_model.bin")
    assert "pickled weights are never loaded" in refusal(llama, prose)


def test_a_folder_without_a_tokenizer(tiny_folder, prose):
    folder = tiny_folder("gpt2")
    for path in folder.glob("tokenizer*"):
        path.unlink()
    assert "tokenizer" in refusal(folder, prose)


def test_a_missing_extra_is_named(llama, prose, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install 'blockspike[models]'" in refusal(llama, prose)


@pytest.mark.parametrize(("family", "last"), [("llama", "down_proj"), ("gpt2", "c_proj")])
def test_captured_operands_fit_together(tiny_folder, prose, family, last):
    kept = capture(tiny_folder(family), prose, tokens=20, layers=["*.1.mlp.*"])
    first, *_, final = kept.weights
    assert final.endswith(f"1.mlp.{last}")
    product = kept.inputs[first] @ kept.weights[first].T
    np.testing.assert_allclose(product, kept.activation_inputs[1], atol=1e-4)
    assert [scores.shape for scores in kept.scores] == [(4, 20, 20)] * 2
    np.testing.assert_array_equal(np.isneginf(kept.scores[0][0]), ~np.tri(20, dtype=bool))
