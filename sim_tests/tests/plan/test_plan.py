"""The planner, on parts whose costs follow a known law. The benchmark checks it on real chips."""

import itertools
import json
import re
import subprocess
import sys

import click
import pytest
from click.testing import CliRunner

from blockspike.explore.plan import chips, run, space
from blockspike.explore.plan.run import plan
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.models.chip_shapes import model_shape
from blockspike.runtime.decoder.cost import model_cost
from blockspike.scripts.cli import cli
from blockspike.scripts.options import spec_options
from blockspike.synth.generic import generic_liberty

CONFIG = {"model_type": "llama", "hidden_size": 256, "intermediate_size": 512, "vocab_size": 1000}
CONFIG |= {"num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2}
HELD = {"context": 64, "chain": 2, "stages": 2, "output_words": 128}


def law(spec):
    bits = spec.weights.element_bits
    return {
        "array": 2000 * bits**2 * spec.columns * (4 + spec.stages) / 6,
        "accumulators": 40_000 * spec.columns,
        "matrix_feed": bits * (2000 * spec.columns + 100 * spec.bus_bits),
        "nonlinear": 50_000 + 60_000 * spec.lanes,
        "vector": 90_000 * spec.lanes + 400 * spec.bus_bits,
        "store": 30_000 * spec.lanes + 200_000 * spec.rotate,
        "read_port": 300 * spec.bus_bits,
    }


@pytest.fixture
def config(tmp_path, monkeypatch):
    def probed(points, flow, **where):
        figures = {"period_ns": 3.6, "switching_pj": 1.0, "clock_pj": 0.2}
        return [
            {
                "parts": [{"part": n, "area_um2": a, **figures} for n, a in law(p.spec).items()],
                "simulated": {"cycles": 100, "operations": 10_000},
                "operations_per_cycle": 128,
            }
            for p in points
        ]

    monkeypatch.setattr(chips, "run_points", probed)
    (tmp_path / "<b>.json").write_text(json.dumps(CONFIG))
    return tmp_path / "<b>.json"


def spec_of(design):
    parser = click.Command("spec", params=spec_options(AcceleratorSpec))
    values = parser.make_context("spec", list(design["options"])).params
    return AcceleratorSpec(**{name: value for name, value in values.items() if value is not None})


@pytest.mark.parametrize("options", [{}, {"format": "mxint8", "columns": 6, "bus_bits": 1024}])
def test_with_no_budget_one_chip_is_composed_and_scheduled(config, options):
    found = plan(config, context=64, batch=2, **options)
    best, spec = found["best"], AcceleratorSpec(**options)
    assert found["front"] == [best] and spec_of(best) == spec
    assert best["area_um2"] == pytest.approx(sum(law(spec).values()))
    assert best["sram_um2"] > 3.5 * sum(b.width * b.words for b in spec.buffers.values())
    assert ("bus_bits" in best["extrapolated"]) == bool(options)
    for phase, tokens in (("prefill", 64), ("decode", 1)):
        cost = model_cost(spec, model_shape(config), tokens, past=64 - tokens, batch=2)
        rate = 2 * tokens / cost.cycles / best["period_ns"] * 1e9
        assert best[phase]["tokens_per_s"] == pytest.approx(rate)
        assert best[phase]["dram_bytes_per_token"] == cost.offchip_bits / 8 / 2 / tokens
        assert best[phase]["joules_per_token"] > cost.offchip_bits * 20e-12 / 2 / tokens


@pytest.mark.parametrize("goal", run.GOALS)
def test_the_search_comes_near_the_best_of_all(config, monkeypatch, goal):
    axes = {"columns": (4, 8, 16, 32), "lanes": (2, 4, 8), "bus_bits": (64, 256, 1024)}
    for name, values in axes.items():
        monkeypatch.setitem(space.AXES, name, values)
    held = {**HELD, "format": "bbfp4_2", "input_blocks": 1024, "max_row": 64}
    every = [
        plan(config, **held, **dict(zip(axes, sizes, strict=True)))["best"]
        for sizes in itertools.product(*axes.values())
    ]
    most = max(run.merit(goal, design) for design in every if design["total_um2"] <= 8e6)
    found = plan(config, area=8, maximise=goal, **held)
    assert found["best"] in every and found["best"]["total_um2"] <= 8e6
    assert run.merit(goal, found["best"]) > 0.95 * most
    for values in (
        [d["total_um2"] for d in found["front"]],
        [run.merit(goal, d) for d in found["front"]],
    ):
        assert values == sorted(set(values))


def test_each_limit_is_named(config):
    def limit(phase, **options):
        return plan(config, **{"context": 256, **options})["best"][phase]["limit"]

    assert limit("prefill", columns=2) == "compute"
    assert limit("decode", bus_bits=32) == "bandwidth"
    assert limit("prefill", input_blocks=32, output_words=4) == "buffers"
    slow = plan(config, dram_gbps=0.01)["best"]["decode"]
    assert slow["tokens_per_s"] * slow["dram_bytes_per_token"] == pytest.approx(1e7)


def test_a_budget_that_nothing_meets_gets_the_smallest_design(config):
    found = plan(config, area=0.01, **HELD)
    assert found["binding"] == ["area"]
    sizes = found["best"]["sizes"]
    assert (sizes["columns"], sizes["bus_bits"]) == (2, 32)
    assert not plan(config, area=found["best"]["total_um2"] / 1e6 + 1e-6, **HELD)["binding"]


@pytest.mark.parametrize(("most", "binding"), [(5, []), (0.5, ["max_loss"])])
def test_only_formats_within_the_loss_are_kept(config, monkeypatch, most, binding):
    def scores(self, emulation):
        return {"rise_percent": {"bfp3": 50, "mxint8": 1}[emulation.weights.name]}

    monkeypatch.setattr(run.Benchmark, "describe", lambda self: {})
    monkeypatch.setattr(run.Benchmark, "scores", scores)
    config.rename(config.with_name("config.json"))
    given = {"formats": "bfp3,mxint8", "text": "text", "lanes": 4, "input_blocks": 512}
    found = plan(config.parent, area=6, max_loss=most, **given, **HELD)
    assert found["binding"] == binding
    assert {design["recipe"] for design in found["front"]} == {"mxint8"}


def test_the_command_leads_with_advice_and_writes_one_page(config, tmp_path):
    words = ["plan", str(config), "--area", "6", "--context", "64", "--lanes", "2"]
    text = CliRunner().invoke(cli, [*words, "--out", tmp_path], catch_exceptions=False).stdout
    found = json.loads((tmp_path / "plan.json").read_text())
    assert json.loads(CliRunner().invoke(cli, [*words, "--json"]).stdout) == found
    assert {spec_of(design).lanes for design in found["front"]} == {2}
    page = (tmp_path / "plan.html").read_text()
    command = f"blockspike export accelerator {' '.join(found['best']['options'])} --out chip"
    assert text.startswith("Build ") and "runner-up" in text and command in text and command in page
    assert page.count("data:image/svg+xml") == 3 and "&lt;b&gt;.json" in page
    assert not re.search(r'(src|href)="(?!data:|#)', page)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--area 0", "above 0"),
        ("--area nan", "above 0"),
        ("--batch 0", "--batch"),
        ("--context 9999", "max_position_embeddings"),
        ("--max-row 8 --area 9", "--max-row"),
        ("--max-loss 1", "--text"),
        ("--max-loss 1 --text t", "weights"),
        ("--format nvfp4", "e2m1_s3"),
        ("--format bfp4 --formats bfp5", "either"),
        ("--columns 3 --chain 2 --area 9", "chains"),
        ("--liberty LIBRARY", "--sram"),
    ],
)
def test_bad_input_is_refused_before_any_synthesis(config, tmp_path, monkeypatch, words, cause):
    monkeypatch.setattr(chips, "run_points", pytest.fail)
    (tmp_path / "LIBRARY").write_text(generic_liberty().replace("blockspike_generic", "other"))
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(cli, ["plan", str(config), *words.split(), "--out", "out"])
    assert (result.exit_code, result.stdout) == (2, "") and cause in result.stderr
    assert not (tmp_path / "out").exists()


def test_planning_needs_no_pytorch():
    script = "import sys, blockspike.explore.plan.run; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
