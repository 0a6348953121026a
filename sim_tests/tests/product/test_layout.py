"""Which folders may import which."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]
MAY_IMPORT = {
    "support": set(),
    "golden": {"support"},
    "synth": {"support"},
    "hdl": {"support", "golden"},
    "runtime": {"support", "golden"},
    "models": {"support", "golden", "runtime"},
    "sim_tests/harness": {"support", "golden", "hdl", "synth", "runtime", "sim_tests"},
    "explore": {"support", "golden", "hdl", "synth", "runtime", "models", "sim_tests"},
    "scripts": {"support", "golden", "hdl", "synth", "runtime", "models", "sim_tests", "explore"},
}


def imports(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_one_way(folder):
    found = list(imports(folder))
    ours = {part for name in found if name[0] == "blockspike" for part in name[1:2]}
    assert ours <= {folder, *MAY_IMPORT[folder]}
    assert not any(name[1:3] == ["sim_tests", "tests"] for name in found)
    if folder != "models":
        assert not any(name[0] == "transformers" for name in found)
    if folder not in ("models", "scripts"):  # a benchmark runs a PyTorch peer
        assert not any(name[0] == "torch" for name in found)


def test_no_command_loads_pytorch_or_dask_to_start():
    script = (
        "import sys; from blockspike.scripts.cli import cli\n"
        "assert 'numpy' not in sys.modules\n"
        "[cli.get_command(None, name) for name in cli.list_commands(None)]\n"
        "assert not {'torch', 'transformers', 'distributed'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
