"""An export is whole, tests itself with Icarus alone, and suits the tools that it is for."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from blockspike import InputError, VerificationError
from blockspike.explore.export.rams import choose_layouts, find_models, macro_files
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.scripts.commands.export import command
from blockspike.sim_tests.harness.simulators import simulator_env
from blockspike.synth.library import load_library
from blockspike.synth.yosys import run_yosys, workspace

MAC = ["mac", "--format", "bbfp2_1", "--block-size", "4"]
SOFTMAX = ["nonlinear", "--function", "softmax", "--lanes", "2", "--max-row", "64"]
QUICK = ["--no-costs", "--period", "5"]
ECP5_CELLS = ("LUT4", "CCU2C", "TRELLIS_FF")
#: IHP's models are not ours to ship.
IHP_MODELS = os.environ.get("IHP_MODELS")


def export(out, *arguments):
    result = CliRunner().invoke(command, [*arguments, "--out", str(out)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return out


def run(folder, *words):
    env = os.environ | simulator_env("icarus") | {"MAKEFLAGS": ""}
    return subprocess.run(words, cwd=folder, env=env, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def mac(tmp_path_factory):
    return export(tmp_path_factory.mktemp("export") / "my $core", *MAC)


@pytest.mark.parametrize(
    "unit",
    [
        ["dot_core", "--format", "bfp3", "--lanes", "2"],
        ["array", "--rows", "4", "--columns", "2"],
        ["ttfs_layer", "--fan-in", "4", "--neurons", "2"],
        [*SOFTMAX, "--tables", "loaded"],
    ],
    ids=lambda unit: unit[0],
)
def test_make_test_passes(unit, tmp_path):
    done = run(export(tmp_path, *unit, *QUICK), "make", "test")
    assert done.returncode == 0 and f"PASS {unit[0]}" in done.stdout


@pytest.mark.parametrize(
    ("file", "old", "new", "report"),
    [
        ("rtl/mac.v", "a[3] ^ b[3]", "a[3] | b[3]", r"beat \d+ of o is \w+, not"),
        ("rtl/mac.v", "i_ready = o_ready | ~o_valid", "i_ready = 1'd1", "changed before"),
        ("rtl/mac.v", "if (i_ready & i_valid) begin", "if (i_ready) begin", "FAIL"),
        ("rtl/mac.v", "in_run <= 1'd0;", "if (in_run === 1'bx) in_run <= 1'd0;", "FAIL"),
        ("rtl/mac.v", "in_run ? total : 9'd0", "total", "undefined"),
        ("rtl/mac.v", "o_valid <= i_valid & i_last", "o_valid <= 1'd0", "no beat moved"),
        ("vectors/o.hex", "\n", " // ", "FAIL"),
    ],
)
def test_make_test_fails_on_a_fault(mac, tmp_path, file, old, new, report):
    path = shutil.copytree(mac, tmp_path / "core") / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    done = run(tmp_path / "core", "make", "test")
    assert done.returncode and re.search(report, done.stdout)


def test_the_accelerator_runs_its_programs_and_fails_when_it_is_wrong(tmp_path):
    small = UNITS["accelerator"].presets[0]
    words = [f"--{name.replace('_', '-')}={value}" for name, value in small.items()]
    folder = export(tmp_path, "accelerator", *words, *QUICK)
    assert "PASS accelerator" in run(folder, "make", "test").stdout
    assert (folder / "software/blockspike_registers.h").exists()
    rams = folder / "rtl/accelerator_rams.v"
    rams.write_text(rams.read_text().replace("= write_data;", "= write_data ^ 1'd1;"))
    done = run(folder, "make", "test")
    assert done.returncode and "FAIL" in done.stdout


def test_the_manuals_steps_end_in_a_pass(tmp_path):
    page = (Path(__file__).parents[3] / "docs/export.md").read_text()
    steps = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
    done = run(tmp_path, "sh", "-e", "-c", f'PATH="{Path(sys.executable).parent}:$PATH"\n{steps}')
    assert done.returncode == 0 and re.search(r"`(PASS \w+)`", page)[1] in done.stdout


def test_fusesoc_runs_the_core(mac, tmp_path):
    top = json.loads((mac / "mac.json").read_text())["top"]
    shutil.copytree(mac, tmp_path / "core")
    fusesoc = [sys.executable, "-m", "fusesoc.main", "--cores-root", "core"]
    done = run(tmp_path, *fusesoc, "run", "--target", "sim", f"blockspike:ip:{top}")
    assert f"PASS {top}" in done.stdout + done.stderr


def test_the_ecp5_script_gives_a_netlist_that_passes_the_testbench(tmp_path):
    folder = export(tmp_path, "dot", "--lanes", "4", *QUICK)
    models = ["techmap -autoproc -map +/lattice/cells_sim_ecp5.v", "opt -purge", "splitnets"]
    run_yosys(["script dot_ecp5.ys", *models, "write_verilog -noattr rtl/dot.v"], folder)
    assert all(f'"type": "{cell}"' in (folder / "dot_ecp5.json").read_text() for cell in ECP5_CELLS)
    assert "PASS dot" in run(folder, "make", "test").stdout


@pytest.mark.skipif(not shutil.which("sta"), reason="OpenSTA is not installed")
@pytest.mark.parametrize("unit", [MAC, ["dot_core", "--lanes", "2"]], ids=lambda unit: unit[0])
def test_opensta_finds_every_path_constrained(unit, tmp_path):
    name, folder = unit[0], export(tmp_path, *unit, *QUICK)
    top = json.loads((folder / f"{name}.json").read_text())["top"]
    script = f"read_liberty cells.lib; read_verilog gates.v; link_design {top}\nread_sdc unit.sdc\n"
    script += "check_setup -verbose\nreport_checks\n"
    files = {"unit.v": folder / "rtl" / f"{name}.v", "unit.sdc": folder / f"{name}.sdc"}
    with workspace(files | {"cells.lib": load_library().text, "sta.tcl": script}) as work:
        passes = [
            "read_verilog unit.v",
            f"synth -flatten -top {top}",
            "dfflibmap -liberty cells.lib",
        ]
        passes += [
            "abc -liberty cells.lib",
            "splitnets",
            "clean -purge",
            "write_verilog -noattr gates.v",
        ]
        run_yosys(passes, work)
        done = run(work, "sta", "-no_init", "-no_splash", "-exit", "sta.tcl")
    assert not re.search("Warning|Error", done.stdout + done.stderr)
    assert "slack (MET)" in done.stdout and re.search(r"5\.00 +5\.00 +clock clk", done.stdout)


def test_the_data_sheet_and_the_constraints_have_the_measured_period(mac):
    period = re.search(r"set period ([\d.]+)", (mac / "mac.sdc").read_text())[1]
    sheet = (mac / "README.md").read_text()
    assert f"| {period} |" in sheet and "most negative sum" in sheet
    assert all(f"`{port}`" in sheet for port in json.loads((mac / "mac.json").read_text())["ports"])


def test_an_export_replaces_nothing_and_a_failed_one_leaves_nothing(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    for out in (tmp_path, tmp_path / "Makefile"):
        with pytest.raises(InputError, match="replaces nothing"):
            export(out, *MAC, *QUICK)
    with pytest.raises(InputError, match="lacks RM_IHPSG13_1P_"):
        export(tmp_path / "core", *SOFTMAX, *QUICK, "--ihp-sram", str(tmp_path))
    with pytest.raises(InputError, match="give --period"):
        export(tmp_path / "core", *MAC, "--no-costs")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("Makefile", "mine")]


@pytest.mark.skipif(not IHP_MODELS, reason="IHP_MODELS does not name the folder of IHP's models")
def test_rams_from_macros_pass_with_ihps_models(tmp_path):
    folder = export(tmp_path / "core", *SOFTMAX, *QUICK, "--ihp-sram", IHP_MODELS)
    assert run(folder, "make", "test-ihp").stdout.count("PASS ") == 2

    design = emit(UNITS["mac"], UNITS["mac"].spec())
    shapes = [(1, 1, 1), (1, 600, 70), (1, 9000, 32), (2, 64, 22), (2, 1100, 45)]
    rams = [{"module": f"ram{d}", "ports": p, "depth": d, "width": w} for p, d, w in shapes]
    for period_ns in (3.3, 9):
        built = choose_layouts(rams, None, period_ns)
        models = find_models(Path(IHP_MODELS), built)
        macro_files(design, built, models)
    built[2]["slices"][0]["start"] += 1
    with pytest.raises(VerificationError, match="ram9000 gave"):
        macro_files(design, built, models)
