from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from blockspike import InputError, quantize
from blockspike.golden import store
from blockspike.golden.store import load_tensors, save_tensors

X = np.random.default_rng(0).normal(size=(5, 45))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def test_tensors_come_back_as_saved(path):
    saved = {
        "z.codes": quantize(X, "bbfp10_5", block_size=8, exponent_bits=8),
        "a": quantize(X.T, "mxint8"),
        "scalar": quantize(np.nan),
    }
    save_tensors(path, saved)
    loaded = load_tensors(path)
    assert list(loaded) == list(saved)
    for name, tensor in saved.items():
        assert loaded[name].format == tensor.format
        np.testing.assert_array_equal(loaded[name].dequantize(), tensor.dequantize(), strict=True)


def test_another_version_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "VERSION", 2)
        save_tensors(path, {"w": quantize(X)})
    with pytest.raises(InputError, match="version 2"):
        load_tensors(path)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"codes": np.full(X.shape, 64, np.uint8)}, "codes"),
        ({"codes": X}, "codes"),
        ({"scales": np.full((5, 2), 32, np.uint8)}, "5 bits"),
        ({"scales": np.zeros((5, 1), np.uint8)}, "each block"),
    ],
)
def test_impossible_blocks_are_refused(path, damage, message):
    save_tensors(path, {"w": replace(quantize(X), **damage)})
    with pytest.raises(InputError, match=message):
        load_tensors(path)


def test_other_files_are_refused(path):
    with pytest.raises(InputError, match="no file"):
        load_tensors(path)
    save_file({"w": X}, path)
    with pytest.raises(InputError, match="metadata"):
        load_tensors(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot read"):
        load_tensors(path)
