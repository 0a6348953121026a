"""The bus: a driver written from the manual, and proofs of AXI's rules."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from blockspike import AcceleratorSpec
from blockspike.hdl.accelerator.read_port import ReadPort
from blockspike.hdl.accelerator.registers import Control
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.hdl.accelerator.write_port import WritePort
from blockspike.hdl.emit import emit
from blockspike.hdl.verilog.modules import to_verilog
from blockspike.sim_tests.harness.launch import run_cocotb
from blockspike.support.processes import run_tool
from blockspike.synth.yosys import run_yosys, workspace


def test_a_driver_written_from_the_manual_works(tmp_path):
    design = emit(ACCELERATOR, AcceleratorSpec(**ACCELERATOR.presets[0]))
    shutil.copy(Path(__file__).with_name("manual_bench.py"), tmp_path)
    run_cocotb(design.verilog, design.top, "manual_bench", tmp_path)


def steady(channel, *fields):
    """Reset clears valid. Otherwise a beat stays, unchanged, until it is taken."""
    payload = "{" + ", ".join(f"{channel}_{field}" for field in fields) + "}"
    return f"""
    reg {channel}_waited = 0;
    reg [255:0] {channel}_before;
    always @(posedge clk) {channel}_waited <= {channel}_valid & ~{channel}_ready & ~rst;
    always @(posedge clk) {channel}_before <= {payload};
    always @* if (begun & was_reset) assert(!{channel}_valid);
    always @* if (begun & {channel}_waited)
      assert({channel}_valid && {channel}_before == {payload});
    """


def within_a_page(channel):
    return f"""
    always @* if (begun & {channel}_valid)
      assert({channel}_addr[1:0] == 0 && {channel}_addr[11:2] + {channel}_len < 1024);
    """


#: Readers keep a request within one run of 16 beats.
READS = steady("ar", "id", "addr", "len") + within_a_page("ar")
READS += "".join(
    f"always @* assume(links_{k}_request_beat[3:0] <= links_{k}_request_final);" for k in (0, 1)
)
#: The control unit clears the port only once it is idle.
WRITES = steady("aw", "id", "addr", "len") + steady("w", "data", "strb", "last")
WRITES += within_a_page("aw") + "always @* assume(!clear | idle & halt);"
#: A response needs a request, and for a write both of its halves.
REGISTERS = steady("r", "data", "resp") + steady("b", "resp")
REGISTERS += "".join(
    f"""
    reg [2:0] {ask}_open;
    always @(posedge clk) {ask}_open <=
      rst ? 0 : {ask}_open + ({ask}_valid & {ask}_ready) - ({answer}_valid & {answer}_ready);
    always @* if (begun & {answer}_valid) assert({ask}_open != 0);
    """
    for ask, answer in (("ar", "r"), ("aw", "b"), ("w", "b"))
)


def holds_for_ever(verilog, claims):
    """From any state, a reset and then any inputs. ABC's PDR gives an unbounded proof."""
    preamble = """
    reg begun = 0, was_reset = 0;
    always @(posedge clk) {begun, was_reset} <= {1'b1, rst};
    always @* if (!begun) assume(rst);
    """
    with workspace(
        {"part.v": verilog.replace("endmodule", f"{preamble}{claims}\nendmodule", 1)}
    ) as work:
        passes = [
            "read_verilog -formal part.v",
            "prep -flatten -top part",
            "async2sync",
            "chformal -lower",
        ]
        passes += [
            "delete -output",
            "opt -keepdc -fast",
            "techmap",
            "dffunmap",
            "setundef -zero",
            "aigmap",
            "opt_clean",
        ]
        run_yosys([*passes, "write_aiger -zinit part.aig"], work)
        # Importing pyosys would make later libraries' symbols global, which breaks SciPy.
        abc = Path(find_spec("pyosys").origin).with_name("yosys-abc")
        log = run_tool(
            "ABC", [abc, "-c", "read part.aig; fold; strash; pdr"], timeout=600, cwd=work
        )
    assert "Property proved" in log or "was asserted in frame" in log, log
    return "Property proved" in log


@pytest.mark.parametrize(
    ("part", "claims"),
    [
        (lambda: ReadPort(32, 2), READS),
        (lambda: WritePort(32, 8), WRITES),
        (lambda: Control(1), REGISTERS),
    ],
    ids=["reads", "writes", "registers"],
)
def test_the_ports_keep_to_axi(part, claims):
    assert holds_for_ever(to_verilog(part(), "part"), claims)


def test_a_burst_across_a_page_is_disproved():
    assert not holds_for_ever(
        to_verilog(ReadPort(32, 2), "part"), READS.partition("always @* assume")[0]
    )
