import os
import tempfile
from pathlib import Path

import pytest

from blockspike.support.errors import InputError, ToolError
from blockspike.synth import mapping, yosys
from blockspike.synth.area import synthesize
from blockspike.synth.generic import generic_liberty
from blockspike.synth.library import Library, load_library
from blockspike.synth.mapping import Mapper, module_areas
from blockspike.synth.yosys import run_yosys, workspace

NAND = """module top(input clk, input [3:0] a, b, output reg [3:0] y);
  always @(posedge clk) y <= ~(a & b);
endmodule
"""

RAM = """module top(input clk, we, input [{0}:0] a, input [7:0] d, output reg [7:0] q);
  reg [7:0] words [0:(2 << {0}) - 1];
  always @(posedge clk) begin if (we) words[a] <= d; q <= words[a]; end
endmodule
"""

NESTED = """module adder(input [3:0] a, b, output [3:0] y); assign y = a + b; endmodule
module top(input [3:0] a, b, c, output [3:0] y);
  wire [3:0] t;
  adder first(a, b, t), second(t, c, y);
endmodule
"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    folder = tmp_path / 'it\'s a "cache"; really'
    monkeypatch.setenv("BLOCKSPIKE_CACHE", str(folder))
    return folder


def test_area_is_the_sum_of_the_cells():
    cost, cells = synthesize(NAND, "top").cost, load_library().cells
    sizes = [round(4 * cells[name].area_um2, 1) for name in ("nand2_1", "nand2_2")]
    assert cost["logic_um2"] in sizes
    assert cost["total_um2"] == cost["area_um2"] == round(cost["logic_um2"] + cost["flop_um2"], 1)
    assert cost["flop_um2"] == pytest.approx(4 * cells["dff_1"].area_um2, abs=0.1)
    assert (cost["cells"], cost["flops"], cost["memory_bits"]) == (8, 4, 0)
    assert 0.03 < cost["delay_ns"] < 0.12


def test_a_ram_is_counted_apart_unless_it_is_mapped():
    macro = synthesize(RAM.format(1), "top").cost
    mapped = synthesize(RAM.format(1), "top", map_memories=True).cost
    assert (macro["memory_bits"], macro["flops"]) == (32, 0)
    assert (mapped["memory_bits"], mapped["flops"]) == (0, 32 + 8)


def test_modules_are_measured_one_by_one():
    library = load_library()
    modules = Mapper(library, "default", False, 60).each_module(NESTED, "top")
    top, adder = module_areas(modules, "top", library)
    assert (adder["module"], adder["depth"], adder["instances"]) == ("adder", 1, 2)
    assert top["area_um2"] == pytest.approx(2 * adder["area_um2"], abs=0.2)


@pytest.mark.parametrize("script", mapping.ABC_SCRIPTS)
def test_the_netlist_is_equivalent_to_its_source(script):
    gates = synthesize(NESTED, "top", script=script).gate_level_verilog()
    check = """module check(input [3:0] a, b, c, output ok);
      wire [3:0] y, sum = a + b + c;
      top gates(.a(a), .b(b), .c(c), .y(y));
      assign ok = y == sum;
    endmodule
"""
    passes = ["read_verilog all.v", "prep -flatten -top check", "sat -prove ok 1"]
    with workspace({"all.v": gates + check}) as folder:
        assert "SUCCESS" in run_yosys(passes, folder)


def test_the_cache_follows_design_library_and_script(monkeypatch):
    first = synthesize(NAND, "top")

    def refuse(*args, **kwargs):
        raise LookupError

    monkeypatch.setattr(mapping, "run_yosys", refuse)
    assert synthesize(NAND, "top").cost == first.cost
    other = Library.parse(generic_liberty().replace("area : 7.2576", "area : 8"))
    for change in ({"verilog": NAND + " "}, {"library": other}, {"script": "area"}):
        with pytest.raises(LookupError):
            synthesize(**{"verilog": NAND, "top": "top", **change})


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("{}")])
def test_a_damaged_cache_is_rebuilt(cache, damage):
    cost = synthesize(NAND, "top").cost
    files = [file for name in ("record.json", "netlist.npz") for file in cache.rglob(name)]
    assert len(files) == 2
    for file in files:
        damage(file)
    again = synthesize(NAND, "top")
    assert (again.cost, len(again.netlist.ports)) == (cost, 4)


def test_failures_name_their_cause_and_leave_no_record(cache):
    with pytest.raises(ToolError, match="syntax error"):
        synthesize("module top(; endmodule", "top")
    with pytest.raises(InputError, match="not a plain Verilog module name"):
        synthesize(NAND, "top; stat")
    text = generic_liberty()
    no_flop = Library.parse(text[: text.index("  cell (dff_1)")] + "}")
    with pytest.raises(ToolError, match="flip-flops are not supported"):
        synthesize(NAND, "top", no_flop)
    assert not list(cache.rglob("*.json"))


def test_a_hanging_tool_is_stopped(cache, tmp_path, monkeypatch):
    pid_file = tmp_path / "pid"
    hang = f"import os, time; open({str(pid_file)!r}, 'w').write(str(os.getpid())); time.sleep(99)"
    monkeypatch.setattr(yosys, "_RUN_PASSES", hang)
    with pytest.raises(ToolError, match="did not finish in 2 s"):
        synthesize(NAND, "top", timeout=2)
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid_file.read_text()), 0)
    assert not list(cache.rglob("*.json"))


def test_the_temporary_folder_may_have_spaces_and_quotes(tmp_path, monkeypatch):
    awkward = tmp_path / "Ada's scratch"
    awkward.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(awkward))
    assert synthesize(NAND, "top").cost["flops"] == 4
