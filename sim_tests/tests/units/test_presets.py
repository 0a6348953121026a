"""Every preset of every unit: lint, and the shared testbench on its emitted Verilog."""

import os
import re
import subprocess
import sys

import pytest

from blockspike import hdl
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit, module_name
from blockspike.sim_tests.harness.configurations import pairwise_specs, small_spec
from blockspike.sim_tests.harness.lint import lint
from blockspike.sim_tests.harness.simulators import simulator_env
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.processes import run_tool

PRESETS = [(unit, k) for unit in UNITS.values() for k in range(len(unit.presets))]
UNFIT = {
    "an attribute, escaped name or path": r"\(\*|\\|/\w+/",
    "a start value": r"\binitial\b|\breg [^;,]*=",
    "a constant condition": r"if \(1'd",
    "a signal with no name": r"\bsignal(_?\d+)?\b",
}


@pytest.mark.parametrize(("unit", "index"), PRESETS, ids=[f"{u.name}-{k}" for u, k in PRESETS])
def test_preset_is_clean_and_matches_its_model(unit, index):
    spec = unit.spec(**unit.presets[index])
    design = emit(unit, spec)
    code = re.sub(r"//.*", "", design.verilog)
    assert not [fault for fault, pattern in UNFIT.items() if re.search(pattern, code)]
    assert not re.search(r"lint_off|\n\nmodule|\(\n  (in|out)put", design.verilog), "no comment"
    lint(design.verilog)
    # Icarus treats time 0 differently in its two language modes, so presets take turns.
    verdict = verify(unit, spec, design=design, flags=["-g2005" if index % 2 else "-g2012"])
    assert verdict.output_beats and verdict.corners


def test_designs_that_differ_have_different_names():
    for unit in UNITS.values():
        specs = {unit.spec(), small_spec(unit), *pairwise_specs(unit)}
        assert len({module_name(unit, spec) for spec in specs}) == len(specs)
        assert all(unit.spec(**spec.departures()) == spec for spec in specs)


def test_a_pairwise_set_has_every_legal_pair():
    unit = UNITS["nonlinear"]
    specs = pairwise_specs(unit)
    assert len(specs) < 25
    assert len({(s.function, s.tables) for s in specs}) == 6
    assert len({(s.function, s.given_maximum) for s in specs}) == 5  # SiLU takes no maximum


def test_verilator_can_run_the_testbench(tmp_path):
    unit = UNITS["int8_mac"]
    verify(unit, unit.spec(), simulator="verilator", waves=tmp_path / "mac.vcd")
    assert "o_valid" in (tmp_path / "mac.vcd").read_text()


def test_configurations_compile_together(tmp_path):
    settings = [{}, {"adder": "full"}, {"format": "bbfp6_3"}, {"weights_format": "bfp4"}]
    designs = [emit(UNITS["mac"], UNITS["mac"].spec(**setting)) for setting in settings]
    paths = [design.write(tmp_path / str(k))[0] for k, design in enumerate(designs)]
    command = ["iverilog", "-g2005", "-gverilog-ams", "-o", tmp_path / "all", *paths]
    run_tool("iverilog", command, timeout=60, env=simulator_env("icarus"))
    assert [design.top for design in designs[:2]] == ["mac_bbfp4_2", "mac_bbfp4_2_adder_full"]
    for part in ("multiplier", "product_word", "window_shift_mux", "window_adder", "carry_chain"):
        assert f"module mac_bbfp4_2__{part} (" in designs[0].verilog


def test_every_run_gives_the_same_bytes(tmp_path):
    small = ["--rows", "4", "--columns", "2", "--function", "softmax,silu"]
    for seed in "12":
        command = [sys.executable, "-m", "blockspike", "verilog", "accelerator", *small]
        env = os.environ | {"PYTHONHASHSEED": seed}
        subprocess.run([*command, "--out", tmp_path / seed], check=True, env=env)
    for name in ("accelerator.v", "accelerator.json"):
        assert (tmp_path / "1" / name).read_bytes() == (tmp_path / "2" / name).read_bytes()


def test_every_unit_can_be_imported():
    exported = {getattr(hdl, name) for name in hdl.__all__}
    assert all({unit.component, unit.spec} <= exported for unit in UNITS.values())
