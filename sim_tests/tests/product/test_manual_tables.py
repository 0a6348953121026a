"""The benchmark rewrites its own tables in the manual, and nothing else."""

import pytest

from blockspike.scripts.bench.manual import write_table
from blockspike.scripts.bench.record import Table
from blockspike.support.errors import InputError

TABLE = Table("area", ["Unit", "um2", "ns"], [["a|b\\1", 12345.6, 4.2], ["c", 7, None]])


def test_only_the_marked_table_changes(tmp_path):
    page, other = tmp_path / "page.md", "<!-- table: other -->\n| kept |\n<!-- end -->\n"
    page.write_text(f"Before.\n\n<!-- table: area -->\n| old |\n<!-- end -->\n\n{other}")
    write_table(TABLE, tmp_path)
    assert page.read_text() == (
        "Before.\n\n<!-- table: area -->\n| Unit | um2 | ns |\n|---|---|---|\n"
        f"| a\\|b\\1 | 12,346 | 4.20 |\n| c | 7 |  |\n<!-- end -->\n\n{other}"
    )


@pytest.mark.parametrize("text", ["No marker.\n", "<!-- table: area -->\nProse.\n<!-- end -->\n"])
def test_a_missing_marker_loses_no_text(tmp_path, text):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(InputError, match="table: area"):
        write_table(TABLE, tmp_path)
    assert (tmp_path / "page.md").read_text() == text
