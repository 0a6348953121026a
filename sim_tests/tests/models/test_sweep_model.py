import json

import pytest
from click.testing import CliRunner

from blockspike.explore.plan.formats import losses
from blockspike.explore.sweep import runner
from blockspike.explore.sweep.accuracy import Benchmark
from blockspike.explore.sweep.operands import model_operands
from blockspike.explore.sweep.recipes import parse_recipes
from blockspike.models.perplexity import perplexity
from blockspike.models.settings import Emulation
from blockspike.scripts.cli import cli
from blockspike.sim_tests.harness.simulators import simulator_env


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """Points run here, where the simulator is already found; other tests cover the workers."""
    simulator_env("icarus")

    def run(points, flow, jobs):
        return ((p, runner._attempt(p, flow)) for p in points)

    monkeypatch.setattr(runner, "_here", run)


def blockspike(*arguments):
    small = ["--windows", "3", "--context", "32", "--json"]
    result = CliRunner().invoke(cli, [*map(str, arguments), *small], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_a_sweep_with_a_model_has_its_perplexities_and_tensors(tiny_folder, prose, tmp_path):
    model = tiny_folder("llama")
    points = ["--formats", "bfp2,mxfp4", "--units", "dot_core", "--set", "lanes=2"]
    results = blockspike("sweep", *points, "--model", model, "--text", prose, "--out", tmp_path)
    for point in results["points"]:
        alone = perplexity(model, prose, point["format"], windows=3, context=32).perplexity
        assert point["perplexity"] == pytest.approx(alone, rel=1e-5)
        assert point["rise_low_percent"] < point["rise_percent"] < point["rise_high_percent"]
    assert results["operands"] == "tensors of llama on prose.txt"
    assert str(tmp_path) not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("family", ["gpt2", "opt"])
def test_operands_are_finite_tiles_of_any_model(tiny_folder, prose, family):
    operands = model_operands(str(tiny_folder(family)), prose)
    for tile in (operands.weights, operands.inputs, operands.scores, operands.activations):
        assert 0 < abs(tile).max() < 1e4


def test_select_overlap_follows_its_weight(tiny_folder, prose, tmp_path):
    given = ["--mantissa-bits", 2, "--model", tiny_folder("llama"), "--text", prose]
    for weight, key in ((0, "perplexity"), (1, "total_um2")):
        choice = blockspike("select-overlap", *given, "--weight", weight, "--out", tmp_path)
        assert [candidate["format"] for candidate in choice["candidates"]] == ["bbfp2_0", "bbfp2_1"]
        assert choice["overlap"] == min(choice["candidates"], key=lambda c: c[key])["overlap"]
    assert (tmp_path / "overlap.png").read_bytes().startswith(b"\x89PNG")


def test_a_plan_scores_each_format_as_its_chip_computes(tiny_folder, prose):
    model = str(tiny_folder("llama"))
    recipes = parse_recipes("bfp3, bfp5_s2+rotate")
    scores = losses(recipes, {}, Benchmark(model, prose, 2, 32, chip=True))
    for recipe, emulation in zip(
        recipes, (Emulation("bfp3"), Emulation("bfp5_s2", rotate=True)), strict=True
    ):
        alone = perplexity(model, prose, emulation, windows=2, context=32, chip=True)
        assert scores[recipe]["perplexity"] == pytest.approx(alone.perplexity, rel=1e-5)
