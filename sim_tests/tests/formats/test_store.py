import json
import random
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from blockspike import Format, InputError, from_hex, pack, quantize, to_hex, unpack
from blockspike.golden import store
from blockspike.golden.packing import pack_rows, unpack_rows
from blockspike.golden.smoothing import with_shifts
from blockspike.golden.store import load_tensors, save_tensors

X = np.random.default_rng(0).normal(size=(5, 45))
ROTATED = Format.parse("e2m1_s3", rotate=True)
TENSORS = {
    "z.codes": quantize(X, "bbfp10_5", block_size=8, exponent_bits=8),
    "a": quantize(X.T, "mxint8"),
    "scalar": quantize(np.nan),
    "empty": quantize(X[:0], "nvfp4"),
    "fp8": quantize(X, "mxfp8_e5m2"),
    "int": quantize(X, "int4", block_size=128, exponent_bits=8),
    "nv": quantize(X, "nvfp4"),
    "activations": quantize(X, ROTATED),
    "weights": quantize(X, Format.parse("nvfp4").weights_for(ROTATED)),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.safetensors"


def assert_same(found, saved):
    assert (found.format, found.format.name) == (saved.format, saved.format.name)
    assert_array_equal(found.codes, saved.codes, strict=True)
    assert_array_equal(found.scales, saved.scales, strict=True)
    assert_array_equal(found.dequantize(), saved.dequantize(), strict=True)


def test_tensors_come_back_as_saved(path):
    smoothed = with_shifts(TENSORS["weights"], np.arange(45, dtype=np.int8) % 3)
    save_tensors(path, saved := TENSORS | {"smoothed": smoothed})
    loaded = load_tensors(path)
    assert list(loaded) == list(saved)
    for name, tensor in saved.items():
        assert_same(loaded[name], tensor)


@pytest.mark.parametrize("name", TENSORS)
def test_hex_and_packing_lose_nothing(name):
    t = TENSORS[name]
    assert_same(from_hex(to_hex(t)), t)
    assert_same(from_hex(to_hex(t).upper()), t)
    assert_same(unpack(pack(t), t.format, t.shape, t.tensor_scale), t)


def test_a_missing_tensor_scale_is_not_taken_for_one():
    t = TENSORS["nv"]
    with pytest.raises(InputError, match="tensor_scale="):
        unpack(pack(t), "nvfp4", t.shape).dequantize()
    with pytest.raises(InputError, match=r"tensor scale .* missing"):
        from_hex(to_hex(t).replace(f"tensor_scale={t.tensor_scale}", ""))


@pytest.mark.parametrize("bits", [1, 3, 8, 13, 18, 33, 63])
def test_rows_pack_as_python_integers_do(bits):
    rng = np.random.default_rng(bits)
    lead, values = rng.integers(0, 8, 6), rng.integers(-(1 << bits - 1), 1 << bits - 1, (6, 19))
    packed = pack_rows([(lead, 3), (values, bits)])
    for first, row, octets in zip(lead.tolist(), values.tolist(), packed, strict=True):
        word = sum(value % 2**bits << lane * bits for lane, value in enumerate(row))
        assert int.from_bytes(octets.tobytes(), "little") == word << 3 | first
    assert_array_equal(unpack_rows(packed, 3, 19, bits, signed=True), values)


@pytest.mark.parametrize("name", ["mxfp4", "nvfp4", "bbfp4_2", "int4"])
def test_a_file_costs_its_format_s_bits(path, name):
    t = quantize(np.ones((256, 512)), name)
    save_tensors(path, {"w": t})
    assert 8 * path.stat().st_size / t.codes.size == pytest.approx(
        t.format.bits_per_value, rel=0.02
    )


def test_another_version_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "VERSION", 3)
        save_tensors(path, {"w": quantize(X)})
    with pytest.raises(InputError, match="version 3"):
        load_tensors(path)
    with pytest.raises(InputError, match="version 3"):
        from_hex(to_hex(quantize(X)).replace("v1", "v3"))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"codes": np.full(X.shape, 64, np.uint8)}, "codes|6 bits"),
        ({"scales": np.full((5, 2), 32, np.uint8)}, "5 bits"),
        ({"scales": np.zeros((5, 1), np.uint8)}, "each block"),
    ],
)
def test_impossible_blocks_are_neither_saved_nor_read(path, damage, message):
    t = replace(quantize(X), **damage)
    with pytest.raises(InputError, match=message):
        save_tensors(path, {"w": t})
    header = json.dumps({"version": 1, "formats": {"w": {"name": "bbfp4_2"}}})
    save_file({"w.codes": t.codes, "w.exponents": t.scales}, path, {"blockspike": header})
    with pytest.raises(InputError, match=message):
        load_tensors(path)


def test_other_files_are_refused(path):
    for missing in (path, path.parent):
        with pytest.raises(InputError, match="no file"):
            load_tensors(missing)
    save_file({"w": X}, path)
    with pytest.raises(InputError, match="metadata"):
        load_tensors(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot read"):
        load_tensors(path)


def test_damage_raises_nothing_but_input_errors(path):
    rng = random.Random(0)
    save_tensors(path, {name: TENSORS[name] for name in ("int", "weights")})
    stored, text = path.read_bytes(), to_hex(TENSORS["weights"]).encode()

    def damaged(data, reach):
        at = rng.randrange(reach)
        return data[:at] + bytes([rng.choice(b'0129-.ex_ "[]')]) + data[at + 1 :]

    for _ in range(400):
        path.write_bytes(damaged(stored, 500))
        with suppress(InputError):
            assert all(t.dequantize().shape == t.shape for t in load_tensors(path).values())
        with suppress(InputError):
            t = from_hex(damaged(text, 140).decode())
            assert t.dequantize().shape == t.shape
