import json
from collections import defaultdict
from dataclasses import replace

import pytest
from click.testing import CliRunner

from blockspike.explore.ttfs import energy
from blockspike.explore.ttfs.energy import Product, Rates, Scenario
from blockspike.scripts.cli import cli

RATES = Rates(spike_rate=0.02, density=0.4, mean_magnitude=1.5)
ONE_NEURON = Product("projections", neurons=1, fan_in=100, weight_bits=4, rates=RATES)
SCENARIO = Scenario(energy.load_constants(), hops=2, sharing=10, movement="sparse")
ADD, READ = 0.05448, 10 / 64
SPIKING_REST = 15 * ADD + 15 * 0.002 + 4 * READ


@pytest.mark.parametrize(
    ("model", "by_hand"),
    [
        ("fp32", 100 * (4.6 + 32 * READ + 32 * 2 * 3) + 2 * ADD + 0.002 + 32 * READ),
        ("quantised", 40 * (ADD + 0.05 + 4 * READ + 4 * 2 * 3) + 2 * ADD + 0.002 + 4 * READ),
        ("rate-coded", 150 * (ADD + 4 * READ + 2 * 3) + SPIKING_REST),
        ("digital TTFS", 30 * (ADD + 4 * READ + 2 * 3 + 0.05 + 0.1) + SPIKING_REST),
        ("optical TTFS", 30 * (ADD + 4 * READ + 2 * 3 + 0.5 / 10) + SPIKING_REST),
    ],
)
def test_one_neuron_against_the_equations(model, by_hand):
    parts = energy.product_energy(model, ONE_NEURON, SCENARIO)
    assert tuple(parts) == energy.PARTS
    assert sum(parts.values()) == pytest.approx(by_hand)


def test_dense_movement_reverses_the_ranking():
    sparse = energy.totals([ONE_NEURON], SCENARIO)
    assert min(sparse, key=sparse.get) == "optical TTFS"
    busy = replace(ONE_NEURON, rates=replace(RATES, spike_rate=0.06))
    dense = energy.totals([busy], replace(SCENARIO, movement="dense"))
    assert min(dense, key=dense.get) == "quantised"


@pytest.mark.parametrize(
    ("share", "quantised", "spiking"), [(0.9, 1, 1), (0.2, 1, 0.6), (0.05, 0.6, 0.15)]
)
def test_by_default_each_network_moves_data_its_cheaper_way(share, quantised, spiking):
    product = replace(ONE_NEURON, rates=Rates(share / 15, share, share))
    for model, each in (("quantised", quantised), ("optical TTFS", spiking), ("fp32", 8)):
        moved = energy.product_energy(model, product, Scenario(SCENARIO.constants))["movement"]
        assert moved == pytest.approx(100 * each)
    default, paper = (
        json.loads(run(*more, "--json").stdout) for more in ([], ["--sparse-movement"])
    )
    assert default["paper_totals"] == paper["totals"] != default["totals"]


def test_an_encoder_has_its_known_count_of_products():
    shape = {"channels": 8, "hidden": 32, "heads": 2, "blocks": 3, "spare_lines": 0}
    shape |= {"weight_bits": 4, "kv_bits": 1}
    products = list(energy.encoder_products(shape, 5, defaultdict(lambda: RATES)))
    counts = {
        group: sum(p.neurons * p.fan_in for p in products if p.group == group)
        for group in energy.GROUPS
    }
    assert counts == {"projections": 3 * 5 * 12 * 8**2, "attention": 3 * 2 * 5**2 * 8}
    assert sum(product.written for product in products) == 3 * 2 * 5 * 8


def run(*arguments):
    return CliRunner().invoke(cli, ["ttfs", "energy", *map(str, arguments)])


def test_the_constants_file_can_be_edited(tmp_path):
    path = tmp_path / "constants.toml"
    path.write_text(run("--print-constants").stdout.replace("value = 0.5\n", "value = 5\n"))
    before, after = (
        json.loads(run(*more, "--json").stdout) for more in ([], ["--constants", path])
    )
    reads = [r["energy"]["optical TTFS"]["attention"]["analog read"] for r in (before, after)]
    assert reads[1] == pytest.approx(10 * reads[0])
    assert after["totals"] == pytest.approx(before["variants"]["analog_read x 10"])
    assert "mix process nodes" in run().stdout


@pytest.mark.parametrize("text", ["analog = 1", "leakage = -1", "leakage = nan", "[leakage]", "="])
def test_bad_constants_are_refused(tmp_path, text):
    (tmp_path / "c.toml").write_text(text)
    result = run("--constants", tmp_path / "c.toml")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "--print-constants" in result.stderr
