"""Hex text, packed blocks and saved weights that the first release wrote still open whole."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file

from blockspike import Driver, Format, from_hex, load_tensors, pack, save_tensors, to_hex, unpack

FOLDER = Path(__file__).parent / "formats"
EXPECTED = load_file(FOLDER / "expected.safetensors")
FORMATS = {
    "bbfp4_2": Format.parse("bbfp4_2"),
    "wide": Format.parse("bbfp10_5", block_size=8, exponent_bits=8),
    "bfp5": Format.parse("bfp5", block_size=4),
    "mxfp4": Format.parse("mxfp4"),
    "mxfp6_e3m2": Format.parse("mxfp6_e3m2"),
    "mxint8": Format.parse("mxint8"),
    "scalar": Format.parse("mxfp6_e2m3"),
    "smoothed": Format.parse("bbfp4_2"),
}


def assert_whole(tensor, name):
    assert tensor.format == FORMATS[name]
    parts = {"codes": tensor.codes, "exponents": tensor.exponents, "values": tensor.dequantize()}
    for part, found in parts.items():
        assert_array_equal(found, EXPECTED[f"{name}.{part}"], strict=True)


@pytest.mark.parametrize("name", ["bbfp4_2", "wide", "mxfp4"])
def test_hex(name):
    text = (FOLDER / f"{name}.hex").read_text()
    assert_whole(from_hex(text), name)
    assert to_hex(from_hex(text)) == text


@pytest.mark.parametrize("name", list(FORMATS)[:-1])
def test_packed_blocks(name):
    packed = EXPECTED[f"{name}.packed"]
    tensor = unpack(packed, FORMATS[name], EXPECTED[f"{name}.codes"].shape)
    assert_whole(tensor, name)
    assert_array_equal(pack(tensor), packed, strict=True)


def test_saved_weights_open_and_save_again(tmp_path):
    old = load_tensors(FOLDER / "weights.safetensors")
    save_tensors(tmp_path / "new.safetensors", old)
    for tensors in (old, load_tensors(tmp_path / "new.safetensors")):
        assert list(tensors) == list(FORMATS)
        for name, tensor in tensors.items():
            assert_whole(tensor, name)
        assert_array_equal(tensors["smoothed"].input_shifts, np.arange(40) % 5 - 1)
        product = Driver().matmul(EXPECTED["x"], tensors["smoothed"])
        assert_array_equal(product, EXPECTED["smoothed.product"])
