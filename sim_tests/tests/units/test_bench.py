"""The shared testbench notices each kind of fault, and says what it saw."""

import sys
import tempfile
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from blockspike import InputError, ToolError, VerificationError
from blockspike.golden.traffic import beat_count
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.sim_tests.harness.batch import simulate
from blockspike.sim_tests.harness.verify import verify

MAC = UNITS["mac"]
SPEC = MAC.spec(format="bbfp2_1", block_size=4)


def broken(old, new):
    design = emit(MAC, SPEC)
    assert design.verilog.count(old) == 1
    return replace(design, verilog=design.verilog.replace(old, new))


@pytest.mark.parametrize(
    ("old", "new", "report"),
    [
        (
            "a[3] ^ b[3]",
            "a[3] | b[3]",
            r"(?s)full rate.*input i\[.*expected: y=.*actual: +y=.*seed: 7",
        ),
        ("i_ready = o_ready | ~o_valid", "i_ready = 1'd1", "dropped a beat|under gaps"),
        ("if (i_ready & i_valid) begin", "if (i_ready) begin", "is wrong"),
        ("in_run <= 1'd0;", "if (in_run === 1'bx) in_run <= 1'd0;", "after a reset"),
        ("in_run ? total : 9'd0", "total", "y=undefined"),
    ],
)
def test_a_planted_fault_fails(old, new, report):
    with pytest.raises(VerificationError, match=report):
        verify(MAC, SPEC, seed=7, design=broken(old, new))


def test_a_space_in_the_scratch_folder_does_no_harm(tmp_path, monkeypatch):
    (tmp_path / "my files").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "my files"))
    monkeypatch.setattr(tempfile, "tempdir", None)
    assert verify(MAC, SPEC).output_beats


def test_a_wrong_latency_fails(monkeypatch):
    monkeypatch.setattr(type(SPEC), "latency", 2)
    with pytest.raises(VerificationError, match="latency of 2 cycles: it took 1"):
        verify(MAC, SPEC)


def test_a_missed_corner_case_fails():
    with pytest.raises(VerificationError, match="missed the far side"):
        verify(replace(MAC, corners=lambda *_: {"the far side": False}), SPEC)


def test_a_simulator_that_fails_or_hangs_is_one_error():
    with pytest.raises(ToolError, match="syntax error"):
        verify(MAC, SPEC, design=broken("a[3] ^ b[3]", "^^^"))
    spinning = broken("  assign so_far", "  initial forever begin end\n  assign so_far")
    with pytest.raises(ToolError, match="did not finish in 3 s"):
        verify(MAC, SPEC, design=spinning, timeout=3)


def test_a_port_too_wide_for_decimal_text_is_driven(request):
    # Python's lowest limit, so that a 2,560-bit port stands in for a 64 x 64 array's.
    request.addfinalizer(partial(sys.set_int_max_str_digits, sys.get_int_max_str_digits()))
    sys.set_int_max_str_digits(640)
    unit = UNITS["array"]
    spec = unit.spec(format="bfp4", rows=4, columns=128)
    stimulus = unit.stimulus(spec, np.random.default_rng(1))
    inputs = {n: {field: rows[-1:] for field, rows in b.items()} for n, b in stimulus.items()}
    assert verify(unit, spec, inputs=inputs).output_beats == 1


@pytest.mark.parametrize("name", ["mac", "dot_core"])
def test_the_batch_simulator_matches_the_model(name):
    unit = UNITS[name]
    spec = unit.spec(format="bbfp3_1")
    inputs = unit.stimulus(spec, np.random.default_rng(1))
    expected = unit.model(spec, inputs)["o"]
    run = simulate(unit, spec, inputs, {"o": beat_count(expected)})
    assert np.array_equal(run.outputs["o"]["y"], expected["y"])
    assert run.cycles == beat_count(inputs["i"]) + spec.latency
    inputs["i"]["a"] = inputs["i"]["a"] + 1
    with pytest.raises(InputError, match="holds 0 to 31"):
        simulate(unit, spec, inputs, {"o": 1})
