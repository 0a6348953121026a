"""The command line, as users call it."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from blockspike import from_hex, quantize, save_tensors
from blockspike.hdl.catalogue import UNITS
from blockspike.scripts.cli import cli


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(line, *more):
    return CliRunner().invoke(cli, [*line.split(), *more], catch_exceptions=False)


def test_verilog_writes_the_design_and_its_manifest(tmp_path):
    result = run("verilog dot_core --format BBFP(3,1) --lanes 4 --json --out", "a b")
    manifest = json.loads((tmp_path / "a b" / "dot_core.json").read_text())
    assert json.loads(result.stdout)["top"] == manifest["top"] == "dot_core_bbfp3_1_lanes4"
    assert list(manifest["ports"]) == ["a", "b", "y"]
    assert manifest["ports"]["a"]["bits"] == {"sign": [4, 4], "flag": [3, 3], "mantissa": [2, 0]}
    assert f"module {manifest['top']} (" in (tmp_path / "a b" / "dot_core.v").read_text()


def test_all_sets_the_format_of_linear_units_only():
    result = run("verilog all --format bbfp3_1 --units mac,int8_mac --out . --json")
    assert [m["top"] for m in json.loads(result.stdout).values()] == ["mac_bbfp3_1", "int8_mac"]


def test_list_names_every_unit():
    assert list(json.loads(run("list --json").stdout)["units"]) == list(UNITS)


def test_a_failed_verification_exits_with_1_and_keeps_the_waves(monkeypatch, tmp_path):
    unit = UNITS["int8_mac"]

    def wrong(spec, inputs):
        beats = unit.model(spec, inputs)["o"]
        return {"o": beats | {"y": beats["y"] ^ 1}}

    monkeypatch.setitem(UNITS, "int8_mac", replace(unit, model=wrong))
    result = run("verify int8_mac --seed 5 --waves w --json")
    assert result.exit_code == 1
    assert json.loads(result.stdout)["passed"] is False
    assert "seed: 5" in result.stderr
    assert (tmp_path / "w" / "int8_mac.fst").stat().st_size


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("verilog all --format bbfp4_7", "overlap must be from 0 to 3"),
        ("verilog all --format bbfpabc_2", "whole numbers"),
        ("verilog all --units adder", "unknown unit 'adder'"),
        ("verilog adder", "unknown unit 'adder'"),
        ("verilog mac --format mxfp4", "takes BBFP or BFP"),
        ("verilog mac --adder ripple", "sparse, full"),
        ("verilog dot_core --lanes 100000", "from 1 to 256"),
        ("verilog dot --lanes many", "not a valid integer"),
        ("verilog array --columns 4096", "from 1 to 128"),
        ("verilog array --adder full", "does not apply"),
        ("verilog accelerator --bus-bits 48", "must be one of 32, 64"),
    ],
)
def test_bad_parameters_are_refused_and_nothing_is_written(line, cause, tmp_path):
    result = run(line, "--out", "out")
    assert (result.exit_code, cause in result.stderr) == (2, True)
    assert not list(tmp_path.iterdir())


def test_an_output_that_cannot_be_written_leaves_no_part(tmp_path):
    (tmp_path / "mac.json").mkdir()
    result = run("verilog mac --out .")
    assert (result.exit_code, "mac.json" in result.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["mac.json"]
    np.save("x.npy", np.ones(4))
    assert run("run quantize --input x.npy --output y.npy --hex mac.json").exit_code == 2
    assert not (tmp_path / "y.npy").exists()


@pytest.mark.parametrize(
    "variant",
    [np.asarray, np.asfortranarray, *(lambda x, t=t: x.astype(t) for t in (">f4", "i2", "f2"))],
)
def test_run_reads_any_plain_array(variant, tmp_path):
    x = np.arange(-60.0, 60).reshape(3, 40)
    np.save("x.npy", variant(x))
    assert run("run quantize --input x.npy --output y --format bfp4 --hex y.hex").exit_code == 0
    assert np.array_equal(np.load("y"), quantize(x, "bfp4").dequantize())
    assert np.array_equal(from_hex((tmp_path / "y.hex").read_text()).dequantize(), np.load("y"))
    assert run("run matmul --input x.npy --weights x.npy --output y.npy").exit_code == 0
    rounded = quantize(x).dequantize()
    assert np.array_equal(np.load("y.npy"), rounded @ rounded.T)


def test_matmul_takes_saved_weights():
    x = np.random.default_rng(1).standard_normal((3, 40))
    np.save("x.npy", x)
    save_tensors("w.safetensors", {"up": quantize(x, "bfp6"), "down": quantize(-x, "bfp6")})
    line = "run matmul --input x.npy --weights w.safetensors --output y.npy"
    assert "give --layer" in run(line).stderr
    assert run(line, "--layer", "down").exit_code == 0
    rounded = quantize(x, "bfp6").dequantize()
    np.testing.assert_allclose(np.load("y.npy"), -rounded @ rounded.T, atol=1e-5)


def test_empty_arrays_pass_through():
    np.save("x.npy", np.zeros((0, 4)))
    np.save("w.npy", np.ones((3, 4)))
    run("run quantize --input x.npy --output q.npy")
    run("run matmul --input x.npy --weights w.npy --output y.npy")
    assert (np.load("q.npy").shape, np.load("y.npy").shape) == ((0, 4), (0, 3))


@pytest.mark.parametrize(
    ("write", "cause"),
    [
        (lambda path: None, "No such file"),
        (lambda path: path.write_bytes(b""), "not a .npy file"),
        (lambda path: path.write_text("1, 2, 3\n4, 5, 6\n"), "not a .npy file"),
        (lambda path: np.save(path, np.array([{}])), "not a .npy file of plain numbers"),
        (lambda path: np.save(path, np.ones(2, complex)), "real numbers"),
        (lambda path: np.save(path, [1e9]), "--exponent-bits 8"),
        (
            lambda path: (np.save(path, np.ones(99)), path.write_bytes(path.read_bytes()[:200])),
            "npy",
        ),
    ],
)
def test_a_bad_array_is_refused_and_the_old_output_kept(write, cause, tmp_path):
    write(tmp_path / "x.npy")
    (tmp_path / "y.npy").write_text("old")
    result = run("run quantize --input x.npy --output y.npy")
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr
    assert (tmp_path / "y.npy").read_text() == "old"


def test_outputs_keep_their_permissions_or_get_the_usual_ones(tmp_path):
    usual, new, private = (tmp_path / name for name in ("usual", "new", "private"))
    usual.touch()
    private.touch(0o600)
    save_tensors(new, {"w": quantize([1.0])})
    np.save("x.npy", np.ones(4))
    run("run quantize --input x.npy --output private")
    assert new.stat().st_mode == usual.stat().st_mode
    assert (private.stat().st_size > 0, private.stat().st_mode & 0o777) == (True, 0o600)
