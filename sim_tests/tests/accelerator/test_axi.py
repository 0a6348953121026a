"""Packets written from the manual's description alone, sent under random stalls."""

import json
import shutil
import struct
from pathlib import Path

import numpy as np

from blockspike import AcceleratorSpec
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.sim_tests.harness.launch import run_cocotb

BEAT = 16  # bytes, for 4 rows


def header(opcode, rows=0, depth=0, width=0, start=0, source=0):
    fields = struct.pack("<BBHHHH", opcode, start, rows, depth, width, 0)
    return fields + source.to_bytes(3, "little") + bytes(3)


def floats(values):
    return np.array(values, "<f4").tobytes().ljust(BEAT, b"\0")


def weight_block(values):
    """Whole numbers below 16 in BBFP(4,2): with field 18 the unit is 1."""
    codes = [abs(int(v)) | (32 if v < 0 else 0) for v in values]
    return struct.pack("<I", sum(code << 6 * k for k, code in enumerate(codes)) | 18 << 24)


def test_a_hand_written_driver_works(tmp_path):
    rng = np.random.default_rng(1)
    x, w, bias = rng.integers(-7, 8, (5, 8)), rng.integers(-15, 16, (4, 8)), [0.5, 1, -2, 3]
    load = header(1, rows=5, depth=2, source=3) + b"".join(map(floats, x.reshape(-1, 4)))
    multiply = header(2, rows=5, depth=2, width=4, start=1, source=3)
    for column in (0, 2):
        multiply += floats(bias[column : column + 2])
        for block in (0, 4):
            tile = b"".join(map(weight_block, w[column : column + 2, block : block + 4]))
            multiply += tile.ljust(BEAT, b"\0")
    product = b"".join(map(floats, (x @ w.T + bias).reshape(-1, 2)))
    exchanges = [
        (load, b"", 0),
        (multiply, product, 0),
        (header(7) + load, b"", 1),
        (header(1, rows=9, depth=9) + floats([1]), b"", 2),
        (multiply[: -2 * BEAT], b"", 4),
        (multiply + multiply, b"", 4),
        (header(1, rows=1, depth=1) + floats([1e30]), b"", 8),
        (multiply, product, 0),
    ]

    spec = AcceleratorSpec(rows=4, columns=2, input_blocks=16, output_words=16, function="sigmoid")
    design = emit(UNITS["accelerator"], spec)
    (tmp_path / "commands.json").write_text(json.dumps([sent.hex() for sent, _, _ in exchanges]))
    shutil.copy(Path(__file__).with_name("axi_bench.py"), tmp_path)
    run_cocotb(design.verilog, design.top, "axi_bench", tmp_path)

    expected = [(data + status.to_bytes(BEAT, "little")).hex() for _, data, status in exchanges]
    assert json.loads((tmp_path / "replies.json").read_text()) == expected
