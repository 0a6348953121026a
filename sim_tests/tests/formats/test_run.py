"""`blockspike run` with every kind of format."""

import numpy as np
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from blockspike import Format, from_hex, quantize, save_tensors
from blockspike.scripts.cli import cli

X, W = np.random.default_rng(0).standard_t(4, (2, 6, 160)).astype(np.float32)
MATMUL = "matmul --input x.npy --output y.npy --weights"
ROTATED = Format.parse("bfp5_s2", rotate=True)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, values in {"x": X, "w": W, "b": W[:, 0]}.items():
        np.save(name, values)


def run(line, status=0):
    result = CliRunner().invoke(cli, ["run", *line.split()])
    assert result.exit_code == status, (result.output, result.exception)
    return result.stderr if status else np.load("y.npy")


def assert_product(y, a, b):
    assert_allclose(y, a.dequantize() @ b.dequantize().T, atol=2e-4)


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ("--format nvfp4", {"format": "nvfp4"}),
        ("--format int4 --scale-rule search", {"format": "int4", "scale_rule": "search"}),
        ("--rotate --block-size 16", {"rotate": True, "block_size": 16}),
    ],
)
def test_quantize(options, settings, tmp_path):
    y = run(f"quantize --input x.npy --output y.npy --hex y.hex {options}")
    assert_array_equal(y, quantize(X, **settings).dequantize())
    assert_array_equal(from_hex((tmp_path / "y.hex").read_text()).dequantize(), y)


@pytest.mark.parametrize(
    ("options", "a", "b"),
    [
        ("--format mxfp8_e5m2", quantize(X, "mxfp8_e5m2"), quantize(W, "mxfp8_e5m2")),
        ("--format nvfp4", quantize(X, "nvfp4"), quantize(W, "nvfp4")),
        (
            "--format bfp5_s2 --rotate",
            quantize(X, ROTATED),
            quantize(W, ROTATED.weights_for(ROTATED)),
        ),
        (
            "--format mxfp4 --scale-rule search",
            quantize(X, "mxfp4", scale_rule="ceil"),
            quantize(W, "mxfp4", scale_rule="search"),
        ),
        (
            "--activations-format mxint8 --weights-format int4 --weights-block 128",
            quantize(X, "mxint8"),
            quantize(W, "int4", block_size=128),
        ),
        (
            "--format e2m1_s3 --weights-format nvfp4",
            quantize(X, "e2m1_s3", block_size=16),
            quantize(W, "nvfp4"),
        ),
    ],
)
def test_matmul(options, a, b):
    assert_product(run(f"{MATMUL} w.npy --bias b.npy {options}") - W[:, 0], a, b)


@pytest.mark.parametrize(
    ("options", "a", "fmt"),
    [
        ("", quantize(X, "e2m1_s3", block_size=16), "nvfp4"),
        ("--format nvfp4", quantize(X, "nvfp4"), "nvfp4"),
        ("--format mxint8 --rows 32", quantize(X, "mxint8"), Format.parse("int4", block_size=64)),
        ("", quantize(X, ROTATED), Format.parse("bfp5_s2", block_size=64).weights_for(ROTATED)),
    ],
)
def test_saved_weights_set_the_defaults(options, a, fmt):
    save_tensors("w.safetensors", {"w": (b := quantize(W, fmt))})
    assert_product(run(f"{MATMUL} w.safetensors {options}"), a, b)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("quantize --input x.npy --output y.npy --hex x.npy", "overwrite"),
        ("quantize --input x.npy --output y.npy --hex y.npy", "overwrite"),
        ("gelu --input x.npy --output ./x.npy", "overwrite"),
        ("matmul --input x.npy --weights w.npy --output w.npy", "overwrite"),
        ("quantize --input tiny.npy --output y.npy", "--exponent-bits 8"),
        (f"{MATMUL} tiny.npy", "--exponent-bits 8"),
        (f"{MATMUL} b.npy --format nvfp4", "out x in"),
        (f"{MATMUL} w.npy --format nvfp4 --bias w.npy", "bias"),
        ("quantize --input x.npy --output y.npy --scale-rule search --backend rtl", "ceil"),
        (f"{MATMUL} w.npy --format nvfp4 --backend rtl", "e2m1_s3"),
        (f"{MATMUL} w.npy --format int4 --backend rtl", "bfp3_s4"),
    ],
)
def test_refusals_change_no_file(line, cause, tmp_path):
    np.save("tiny.npy", X * 1e-8)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in run(line, status=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
