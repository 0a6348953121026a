"""Files that the first release wrote, against what that release made of them."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from blockspike.models.ttfs.dataset import read_dataset
from blockspike.models.ttfs.evaluation import measure, open_student
from blockspike.models.ttfs.layers import IDEAL
from blockspike.scripts.cli import cli

FILES = Path(__file__).parents[1] / "released" / "ttfs"
EXPECTED = json.loads((FILES / "expected.json").read_text())


def command(*arguments):
    result = CliRunner().invoke(cli, ["ttfs", *map(str, arguments), "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def test_a_device_gives_the_same_samples_and_band():
    record = command("device", "--device", FILES / "device.json", "--clock", "50ns")
    for key, values in EXPECTED["device"].items():
        assert record[key] == pytest.approx(values)


def test_a_student_scores_the_same():
    student, _, corpus = open_student(FILES / "student", read_dataset(FILES / "rows.tsv"))
    logits = measure(student, corpus, range(24), IDEAL).logits
    assert logits.ravel() == pytest.approx(EXPECTED["logits"], abs=1e-4)
    record = command("eval", FILES / "student", "--data", FILES / "rows.tsv", "--noisy")
    assert record["accuracy"] == EXPECTED["noisy"]["accuracy"]
    for name, rates in EXPECTED["noisy"]["layers"].items():
        assert record["layers"][name] == pytest.approx(rates, rel=1e-3)


def test_constants_and_a_training_record_give_the_same_energy():
    record = command("energy", FILES / "student", "--constants", FILES / "constants.toml")
    assert record["paper_totals"] == pytest.approx(EXPECTED["energy"])
