"""The wheel holds all that the commands need, away from the clone."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]


def test_the_installed_package_works_from_another_folder(tmp_path):
    source, site, work = (tmp_path / name for name in ("source", "site", "my work"))
    unwanted = shutil.ignore_patterns(".*", "build", "__pycache__", "*.egg-info")
    shutil.copytree(ROOT, source, symlinks=True, ignore=unwanted)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
    subprocess.run([*pip, "--no-build-isolation", "--target", site, source], check=True)
    shutil.rmtree(source)
    assert {p.name.split("-")[0] for p in site.iterdir()} == {"bin", "blockspike"}
    kinds = ".c", ".cpp", ".csv", ".h", ".j2", ".toml"
    data = [p.relative_to(ROOT) for p in ROOT.glob("[!.b]*/**/*.*") if p.suffix in kinds]
    shipped = [p for p in data if not {"src", "tests"} & set(p.parts)]
    assert {p.suffix for p in shipped} == set(kinds)
    assert [p for p in shipped if not (site / "blockspike" / p).exists()] == []

    work.mkdir()

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=work, env=env, check=True, stdout=subprocess.PIPE).stdout

    assert os.fsencode(site) in python("-c", "import blockspike; print(blockspike.__file__)")
    python("-m", "blockspike", "verilog", "mac", "--out", ".")
    assert (work / "mac.v").exists()
    assert json.loads(python("-m", "blockspike", "verify", "int8_mac", "--json"))["passed"]
    assert json.loads(python("-m", "blockspike", "area", "mac", "--json"))["area_um2"] > 0
