"""The results of a sweep that version 0.1.0 wrote."""

import csv
import json
from pathlib import Path

from blockspike.explore.sweep.report import write_sweep
from blockspike.explore.sweep.run import sweep

STORED = json.loads((Path(__file__).parent / "sweep/results.json").read_text())


def test_they_are_written_again_whole(tmp_path):
    saved, table, page = write_sweep(STORED, tmp_path)
    assert json.loads(saved.read_text()) == STORED
    rows = csv.DictReader(table.read_text().splitlines())
    assert [row["area_um2"] for row in rows] == ["736.6", "1520.5"]
    assert "bbfp2_0" in page.read_text()


def test_a_program_that_reads_them_reads_new_ones():
    results = sweep("bfp2,bbfp2_0", "dot_core", "lanes=2", jobs=1)
    assert set(STORED) <= set(results)
    assert STORED["formats"] == results["formats"]
    for old, new in zip(STORED["points"], results["points"], strict=True):
        assert set(old) <= set(new)
        assert all(old[key] == new[key] for key in ("unit", "format", "settings"))
