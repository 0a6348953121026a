"""Every benchmark subject and every example still runs, at its smallest size."""

import json
import math
import os
import runpy
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from blockspike.scripts.bench.manual import subjects
from blockspike.scripts.cli import cli

ROOT = Path(__file__).resolve().parents[3]
USUAL_CACHE = os.environ.get("BLOCKSPIKE_CACHE", "")


@pytest.fixture
def llama(tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("BLOCKSPIKE_CACHE", USUAL_CACHE)  # it holds the simulators
    monkeypatch.chdir(tmp_path)
    return str(tiny_folder("llama"))


@pytest.mark.parametrize("subject", subjects())
def test_subject(subject, llama, prose):
    texts = ["--text", str(prose), "--calibration-text", str(prose)]
    words = ["bench", "--only", subject, "--tiny", "--json", "--model", llama, *texts]
    result = CliRunner().invoke(cli, words, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    found = json.loads(result.stdout)
    assert found["rows"] or found["tables"]
    assert all(math.isfinite(row["value"]) for row in found["rows"])
    manual = "".join(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    for table in found["tables"]:
        assert table["rows"] and f"<!-- table: {table['name']} -->" in manual


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_example(example, llama, monkeypatch, capsys):
    source, words = example.read_text(), [str(example)]
    words += ["--tiny"] * ('"--tiny"' in source) + ["--model", llama] * ('"--model"' in source)
    monkeypatch.setattr(sys, "argv", words)
    try:
        runpy.run_path(str(example), run_name="__main__")
    except SystemExit as ending:
        assert not ending.code
    assert capsys.readouterr().out
