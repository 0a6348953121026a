"""The manual's quick examples run, and its generated page and links are current."""

import ast
import doctest
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from blockspike.scripts.reference import reference_page
from blockspike.sim_tests.harness.simulators import simulator_env

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [p for p in PAGES if ">>> " in p.read_text()], ids=lambda p: p.name
)
def test_python_sessions_print_what_the_page_shows(page):
    results = doctest.testfile(str(page), module_relative=False)
    assert results.attempted and not results.failed


def test_the_hand_written_top_agrees_with_the_model(tmp_path):
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/using.md").read_text(), re.DOTALL)[1]
    shutil.copy(ROOT / "examples/dot_top.v", tmp_path)
    path = (os.environ | simulator_env("icarus"))["PATH"]
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{path}"}
    run = subprocess.run(
        ["sh", "-e", "-c", script],
        cwd=tmp_path,
        env=env,
        check=True,
        stdout=subprocess.PIPE,
        text=True,
    )
    verilog, model = re.findall(r"FP32 bits: (\w+)", run.stdout)
    assert verilog == model != "00000000"


def test_the_reference_page_is_current():
    page = (ROOT / "docs/units.md").read_text()
    assert page == reference_page(), "run: blockspike list --reference > docs/units.md"


def test_links_lead_somewhere():
    links = [(p, to) for p in PAGES for to in re.findall(r"\]\((?!http)([^)#]+)", p.read_text())]
    assert links
    assert not [(page.name, to) for page, to in links if not (page.parent / to).exists()]


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.stem)
def test_an_example_imports_only_documented_names(example):
    documented = set(re.findall(r"\w+", " ".join(page.read_text() for page in PAGES)))
    imported = {
        alias.name
        for node in ast.walk(ast.parse(example.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("blockspike")
        for alias in node.names
    }
    assert imported and not imported - documented


def test_every_marked_table_has_been_written():
    assert not [p.name for p in PAGES if re.search(r"(?m)^<!-- table.*\n<!-- end", p.read_text())]
