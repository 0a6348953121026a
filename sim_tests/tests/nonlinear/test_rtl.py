"""What the presets' benches leave out: every input, long rows, rates, faults and commands."""

import json
from dataclasses import replace

import numpy as np
import pytest
from click.testing import CliRunner

from blockspike.golden.nonlinear.functions import SOFTMAX, Function
from blockspike.golden.nonlinear.model import NAN, evaluate, padded_bits
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.nonlinear.traffic import row_beats
from blockspike.golden.traffic import join_beats
from blockspike.hdl.emit import emit
from blockspike.hdl.nonlinear.units import NONLINEAR
from blockspike.scripts.cli import cli
from blockspike.sim_tests.harness.batch import simulate
from blockspike.sim_tests.harness.configurations import pairwise_specs
from blockspike.sim_tests.harness.nonlinear import simulate_function
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.errors import VerificationError

EVERY = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
ROM = NonlinearSpec(lanes=4)
LOADED = NonlinearSpec(function="silu", lanes=2, tables="loaded")


def run_and_compare(name, x, spec, **options):
    y, timing = simulate_function(name, x, spec, **options)
    expected = evaluate(name, x, replace(spec, tables="rom"))
    np.testing.assert_array_equal(y.view(np.uint16), expected.view(np.uint16))
    return timing


@pytest.mark.parametrize("name", ["sigmoid", "silu", "gelu"])
def test_every_input_in_order_and_shuffled(name):
    x = np.stack([EVERY, np.random.default_rng(0).permutation(EVERY)])
    assert run_and_compare(name, x, ROM).stall_cycles == 0


@pytest.mark.parametrize("length", [1, 5, 33, 8192])
def test_softmax_rows_follow_with_no_gap(length):
    rng = np.random.default_rng(length)
    count = 65_536 // length
    x = rng.normal(size=(count, length)) * rng.choice([0, 0.01, 1, 4, 30], (count, 1))
    x[rng.random(x.shape) < 0.2] = -np.inf
    timing = run_and_compare("softmax", x, ROM)
    assert timing.stall_cycles == 0
    assert timing.cycles == timing.beats + ROM.latency + 2 * (timing.beats // count - 1)


@pytest.mark.parametrize(("lanes", "max_row"), [(8, 64), (2, 64), (2, 66)])
def test_the_smallest_buffers_sustain_the_stated_rate(lanes, max_row):
    class NeverStalls(NonlinearSpec):
        full_rate = True

    spec = NeverStalls(function="softmax", lanes=lanes, max_row=max_row)
    rows = padded_bits(np.random.default_rng(0).normal(size=(5, max_row)), lanes)
    verify(NONLINEAR, spec, inputs={"i": row_beats(SOFTMAX, rows, spec)})


def test_row_buffers_are_single_port_rams_of_exactly_a_row():
    rams = emit(NONLINEAR, NonlinearSpec(lanes=4, max_row=512)).manifest["rams"]
    shapes = [(ram["ports"], ram["depth"], ram["width"], len(ram["instances"])) for ram in rams]
    assert shapes == [(1, 64, 64, 2), (1, 64, 60, 2)]


def test_softmax_of_any_two_values():
    rng = np.random.default_rng(0)
    near = np.clip(np.arange(1 << 16) + rng.integers(-40, 40, 1 << 16), 0, 0xFFFF)
    for other in (rng.permutation(EVERY), EVERY[near]):
        run_and_compare("softmax", np.stack([EVERY, other], axis=1), ROM)


def test_a_row_past_the_limit_is_flagged_and_the_next_is_not():
    rows = [padded_bits(np.zeros((1, length)), 4) for length in (8193, 4, 30_000, 8192)]
    inputs = join_beats(row_beats(SOFTMAX, row, ROM) for row in rows)
    out = simulate(NONLINEAR, ROM, {"i": inputs}, {"o": len(inputs["last"])}).outputs["o"]
    refused = np.repeat([True, False, True, False], [row.size // 4 for row in rows])
    np.testing.assert_array_equal(out["error"], refused)
    assert (out["values"][refused] == NAN).all()
    assert set(out["values"][~refused].astype(np.uint16).view(np.float16).flat) == {0.25, 2.0**-13}


def test_loaded_tables_give_the_roms_bits_with_a_slow_irregular_memory():
    x = np.stack([EVERY, np.random.default_rng(0).permutation(EVERY)])
    timing = run_and_compare("silu", x, LOADED, memory_delay=(1, 60))
    assert timing.stall_cycles and timing.table_bits


def test_loading_overlaps_with_compute():
    """Every 50 beats need a sub-table that has left its bank, and the memory takes 4 cycles."""
    x = np.tile(np.repeat([5, 2.5, 1.2], 100), 40)
    timing = run_and_compare("silu", x, LOADED, memory_delay=(4, 4))
    loads = timing.table_bits // (128 * sum(LOADED.entries.widths.values()))
    assert loads == 120
    assert timing.stall_cycles <= 2 * loads  # in turn, each would take over 12


STRUCTURES = {
    "function": ("softmax", "softmax,gelu", "silu"),
    "tables": ("rom", "loaded"),
    "interpolate": (True, False),
    "given_maximum": (True, False),
    "format": ("bbfp6_3", "bfp6"),
    "lanes": (2,),
    "max_row": (5,),
    "address_bits": (4,),
}


@pytest.mark.parametrize("spec", pairwise_specs(NONLINEAR, STRUCTURES))
def test_each_two_structures_work_together(spec):
    assert verify(NONLINEAR, spec).output_beats


def test_user_functions_that_cross_zero_amplify_or_overflow():
    custom = (
        Function("sine", np.sin, active=(-6.3, 5), below=1e-6, above=0),
        Function("cube", lambda x: x**3, active=(-40, 60), below=-65504, above="x", gated=True),
    )
    verify(NONLINEAR, NonlinearSpec(custom=custom, function="sine,cube", lanes=2))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [("key0 > key1", "key0 < key1"), ("{5'd0, extent}", "{4'd0, extent, 1'd0}")],
)
def test_a_planted_fault_is_caught(right, wrong):
    spec = NonlinearSpec(function="softmax", lanes=2, max_row=8)
    design = emit(NONLINEAR, spec)
    assert right in design.verilog
    with pytest.raises(VerificationError, match="is wrong"):
        verify(
            NONLINEAR, spec, design=replace(design, verilog=design.verilog.replace(right, wrong))
        )


def test_the_image_is_written_beside_the_verilog(tmp_path):
    design = emit(NONLINEAR, LOADED)
    design.write(tmp_path)
    lines = (tmp_path / design.manifest["memories"]["table"]["file"]).read_text().split()
    layout = design.manifest["table_image"]
    assert len(lines) == len(layout["sides"]) * layout["levels"] * layout["words_per_table"]


def run(tmp_path, x, *arguments):
    np.save(tmp_path / "x.npy", x)
    files = ["--input", str(tmp_path / "x.npy"), "--output", str(tmp_path / "y.npy")]
    return CliRunner().invoke(cli, ["run", *arguments, *files])


@pytest.mark.parametrize("backend", ["golden", "rtl"])
@pytest.mark.parametrize(
    "x", [np.asfortranarray(np.linspace(-9, 9, 21).reshape(3, 7), ">f8"), np.arange(5), np.ones(0)]
)
def test_run_command(tmp_path, backend, x):
    options = ["--lanes", "2", "--tables", "loaded", "--backend", backend, "--json"]
    result = run(tmp_path, x, "silu", *options)
    assert json.loads(result.stdout)["shape"] == list(x.shape)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), evaluate("silu", x, LOADED))


@pytest.mark.parametrize("backend", ["golden", "rtl"])
def test_run_refuses_a_long_row(tmp_path, backend):
    result = run(tmp_path, np.ones(9), "softmax", "--max-row", "8", "--backend", backend)
    assert result.exit_code == 2 and "longer than --max-row 8" in result.stderr
    assert not (tmp_path / "y.npy").exists()


def test_run_refuses_values_beyond_fp16_that_would_spoil_the_result(tmp_path):
    for name in ("softmax", "silu", "gelu"):
        assert "holds 1e+06" in run(tmp_path, [1e6, 0], name).stderr
        assert not (tmp_path / "y.npy").exists()
    for name, x, y in (("softmax", [-1e9, 0], [0, 1]), ("sigmoid", [-1e9, 1e6], [0, 1])):
        assert run(tmp_path, x, name).exit_code == 0
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), y, atol=0.005)
