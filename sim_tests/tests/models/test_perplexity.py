import json
import math
import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from scipy import stats

from blockspike.golden import emulation
from blockspike.golden.store import load_tensors
from blockspike.models import scoring
from blockspike.models.capture import capture
from blockspike.models.loading import load_tokenizer
from blockspike.models.perplexity import perplexity
from blockspike.models.text import token_windows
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
    linear += ["--skip *.mlp", "--context 32", "--nonlinear bfp10"]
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
    for words in ("14 linear layers", "model.layers.*.mlp.up_proj", "95% interval", "SQNR"):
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
    monkeypatch.setattr(emulation, "round_units", lambda magnitudes, *_: magnitudes)
    assert work("bbfp4_2", 1) == (1, 1)


def test_crlf_and_a_byte_order_mark_change_nothing(llama, prose, tmp_path, monkeypatch):
    expected = report(llama, prose)
    monkeypatch.setenv("BLOCKSPIKE_CACHE", str(tmp_path / "another cache"))
    prose.write_text(prose.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert report(llama, prose) == expected


def test_few_windows_tokenise_little_of_a_long_text(llama, prose):
    tokenizer, lengths = load_tokenizer(llama), []
    prose.write_text(prose.read_text() * 50)
    few = token_windows(lambda text: lengths.append(len(text)) or tokenizer(text), prose, 64, 2)
    np.testing.assert_array_equal(few, token_windows(tokenizer, prose, 64, None)[:2])
    assert sum(lengths) < 2000


def test_saved_weights_are_those_that_were_scored(tiny_folder, tiny_model, prose, tmp_path):
    folder, path = tiny_folder("gpt2"), tmp_path / "weights.safetensors"
    options = ["--weights-format", "bbfp3_1", "--calibrate", prose]
    found = report(folder, prose, *options, "--save-weights", path)
    tensors, model = load_tensors(path), tiny_model("gpt2")
    assert list(tensors) == found["layers"]
    own = folder / "model.safetensors"
    assert "part of the model" in refusal(folder, prose, *options, "--save-weights", own)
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
        ("bloom", "--format bfp6 --attention", "attention products"),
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
