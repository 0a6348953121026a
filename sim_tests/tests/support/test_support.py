"""Nothing is overwritten, half written, trusted when damaged or left running."""

import os
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from blockspike.support.cache import cached_folder, cached_record, store_record, stored_record
from blockspike.support.errors import InputError, ToolError
from blockspike.support.files import atomic_folder, check_outputs, scratch_folder, write_text
from blockspike.support.processes import run_tool


@pytest.fixture
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("BLOCKSPIKE_CACHE", "cache")
    Path("model").mkdir()
    for name in ("in.npy", "blob", "model/config.json"):
        Path(name).write_text(name)
    Path("model/weights").symlink_to("../blob")
    Path("soft").symlink_to("in.npy")
    Path("hard").hardlink_to("in.npy")
    Path("here").symlink_to(".")
    return tmp_path


INPUTS = {"--input": Path("in.npy"), "--model": ["model"], "--text": None}


@pytest.mark.parametrize(
    "output",
    [
        "in.npy",
        "soft",
        "hard",
        "here/in.npy",
        ".",
        "model",
        "model/config.json",
        "blob",
        "here/new",
    ],
)
def test_an_output_may_not_be_an_input_or_another_output(work, output):
    with pytest.raises(InputError, match=r"--hex .* would overwrite"):
        check_outputs({"--hex": output, "--output": "new"}, INPUTS)


def test_outputs_that_overwrite_nothing_are_allowed(work):
    outputs = {"--a": "model/new", "--b": "new", "--c": os.devnull, "--d": os.devnull}
    assert check_outputs(outputs, INPUTS) is None


def test_a_link_is_written_through(work):
    write_text(Path("soft"), "new")
    assert Path("soft").is_symlink() and Path("in.npy").read_text() == "new"


@pytest.mark.parametrize("folder", ["model", "deep/new"])
def test_a_folder_arrives_whole_or_not_at_all(work, folder):
    before = set(work.rglob("*"))
    with pytest.raises(KeyboardInterrupt), atomic_folder(Path(folder)) as new:
        (new / "config.json").write_text("half")
        raise KeyboardInterrupt
    assert set(work.rglob("*")) == before
    assert Path("model/config.json").read_text() != "half"
    with atomic_folder(Path(folder)) as new:
        write_text(new / "config.json", "a")
        write_text(new / "rtl/top.v", "b")
    assert [Path(folder, name).read_text() for name in ("config.json", "rtl/top.v")] == ["a", "b"]
    assert Path("model/weights").exists() and not list(work.rglob(".*"))


@pytest.mark.parametrize(
    "damage",
    [
        lambda entry: (entry / "record.json").write_text('{"area": 8}'),
        lambda entry: (entry / "record.json").unlink(),
        lambda entry: [file.write_text("") for file in entry.iterdir()],
        lambda entry: [file.write_text("{}") for file in entry.iterdir()],
        lambda entry: [file.unlink() for file in entry.iterdir()],
        lambda entry: [shutil.rmtree(entry), entry.touch()],
    ],
)
def test_a_damaged_cache_entry_is_rebuilt(work, damage):
    store_record("topic", "key", {"area": 7})
    damage(cached_folder("topic", "key", pytest.fail))
    assert stored_record("topic", "key") is None
    assert cached_record("topic", "key", lambda: {"area": 9}) == {"area": 9}
    assert cached_record("topic", "key", pytest.fail) == {"area": 9}


def test_a_tool_and_its_children_end_with_a_killed_parent(work):
    os.mkfifo("alive")
    script = (
        "from blockspike.support.processes import run_tool\n"
        "run_tool('sh', ['sh', '-c', 'sleep 100 > alive & wait'], timeout=100)"
    )
    with subprocess.Popen([sys.executable, "-c", script]) as parent, Path("alive").open() as alive:
        parent.kill()
        assert select.select([alive], [], [], 30)[0]  # the pipe closes when `sleep` ends


def test_a_tool_s_failure_is_told_by_its_error_and_not_by_a_signal_s_name():
    log = "for k in 1 2 3; do echo tag_error top.error; done; echo ERROR: no room; seq 9; exit 1"
    with pytest.raises(ToolError, match=r"status 1: ERROR: no room$"):
        run_tool("sh", ["sh", "-c", log], timeout=60)


def test_a_slow_tool_is_stopped():
    with pytest.raises(ToolError, match="did not finish"):
        run_tool("sleep", ["sleep", "100"], timeout=0.05)


def test_tools_never_see_a_scratch_path_with_a_space(work, monkeypatch):
    (work / "a b").mkdir()
    monkeypatch.setenv("TMPDIR", str(work / "a b"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    with scratch_folder() as folder:
        assert " " not in run_tool("sh", ["sh", "-c", "echo $TMPDIR$PWD"], timeout=60, cwd=folder)
