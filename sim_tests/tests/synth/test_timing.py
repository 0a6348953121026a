"""The clock period, and designs that are mapped part by part."""

import random

import pytest

from blockspike.explore.costs import Flow, cost_unit
from blockspike.support.errors import InputError
from blockspike.synth import hierarchy, mapping
from blockspike.synth.area import synthesize
from blockspike.synth.hierarchy import split
from blockspike.synth.opensta import has_opensta, static_timing
from blockspike.synth.simulator import GateSimulator

COLUMNS = 24
CHAIN = "".join(
    f"chip__column column{n}(.clk(clk), .enable(enable), .step(4'd{n % 16}), "
    f".a(sums[{4 * n}+:4]), .y(sums[{4 * n + 4}+:4]));"
    for n in range(COLUMNS)
)
CHIP = f"""// A comment that names `chip__column`.
module chip(input wire clk, input wire go, input wire [3:0] a, output wire [3:0] y);
  wire enable, unused;
  wire [{4 * COLUMNS + 3}:0] sums;
  assign sums[3:0] = a;
  assign y = sums[{4 * COLUMNS}+:4];
  chip__control control(.clk(clk), .go(go), .enable(enable), .zero(unused));
  {CHAIN}
endmodule
module chip__control(input wire clk, input wire go, output reg enable, output wire zero);
  always @(posedge clk) enable <= go;
  assign zero = 0;
endmodule
module chip__column(input wire clk, enable, input wire [3:0] step, a, output reg [3:0] y);
  always @(posedge clk) if (enable) y <= a + step;
endmodule
"""
RAM = """module top(input clk, we, input [7:0] a, d, output reg [7:0] y);
  reg [7:0] words [0:255], q;
  always @(posedge clk) begin
    if (we) words[a] <= d; else q <= words[a];
    y <= y + q;
  end
endmodule"""


def test_the_period_matches_a_hand_calculation():
    design = """module top(input clk, a, output y);
      reg first, second;
      always @(posedge clk) begin first <= a; second <= first; end
      assign y = second;
    endmodule"""
    cost = synthesize(design, "top").cost
    load_ff = 1.16 * 1.4 + 10 * 0.2  # a data pin at its worst, and its wire
    clock_to_output = 0.170 - 0.25 * 0.1 + 0.0029 * load_ff  # with a perfectly sharp clock
    slew = 0.018 - 0.03 * 0.1 + 1.15 * 0.0029 * load_ff
    set_up = 0.145 + 0.34 * (slew - 0.1)
    assert cost["period_ns"] == pytest.approx(clock_to_output + set_up, abs=0.001)
    assert cost["critical_path"]["from"] == "first"
    assert cost["delay_ns"] == 0


@pytest.mark.parametrize(("unit", "on_sg13g2_ns"), [("mac", 2.77), ("int8_mac", 4.21)])
def test_the_built_in_library_promises_no_quicker_clock_than_the_real_one(unit, on_sg13g2_ns):
    assert 0.97 < cost_unit(unit, Flow(verify=False))["period_ns"] / on_sg13g2_ns < 1.1


@pytest.mark.skipif(not has_opensta(), reason="OpenSTA is not installed")
@pytest.mark.parametrize(("design", "top"), [(CHIP, "chip"), (RAM, "top")], ids=["parts", "ram"])
def test_the_period_agrees_with_opensta(design, top):
    synthesis = synthesize(design, top, by_parts=top == "chip")
    timing = static_timing(synthesis)
    assert synthesis.cost["period_ns"] == pytest.approx(timing["period_ns"], rel=0.04)
    assert "setup time" in timing["path"]


def test_a_path_from_a_ram_begins_with_its_access_time():
    cost = synthesize(RAM, "top").cost
    path = cost["critical_path"]
    assert (path["from"], path["to"][:2], path["ns"]) == ("words", "y[", cost["period_ns"])
    assert path["steps"][0]["ns"] == pytest.approx(2.984, abs=0.03)
    assert cost["period_ns"] > 2.984 + 0.15 + 0.2


def test_a_net_across_many_parts_is_buffered():
    synthesis = synthesize(CHIP, "chip", by_parts=True)
    cost = synthesis.cost
    assert synthesis.netlist.fanout.max() <= 24 < 4 * COLUMNS
    assert cost["abc_area_um2"] < cost["area_um2"] < 1.1 * cost["abc_area_um2"]
    assert cost["period_ns"] < cost["delay_ns"] + 0.6
    parts = {part["part"]: part for part in cost["parts"]}
    assert {name: part["instances"] for name, part in parts.items()} == {
        "top": 1,
        "control": 1,
        "column": COLUMNS,
    }
    assert sum(p["area_um2"] for p in parts.values()) == pytest.approx(cost["area_um2"], abs=0.3)
    assert parts["column"]["period_ns"] == cost["period_ns"] > parts["control"]["period_ns"]
    assert parts["control"]["critical_path"]["to"] == "control.enable"


def test_linked_and_repaired_parts_compute_what_the_verilog_says():
    gates, rng = GateSimulator(synthesize(CHIP, "chip", by_parts=True).netlist), random.Random(0)
    sums, enable = [0] * COLUMNS, 0
    for _ in range(100):
        a, go = rng.randrange(16), int(rng.random() < 0.8)
        gates.poke("a", a)
        gates.poke("go", go)
        gates.settle()
        assert gates.peek("y") == sums[-1]
        gates.clock()
        if enable:
            sums = [(value + n) % 16 for n, value in enumerate([a, *sums[:-1]])]
        enable = go


def test_only_a_changed_part_is_mapped_again(monkeypatch, tmp_path):
    monkeypatch.setenv("BLOCKSPIKE_CACHE", str(tmp_path))
    runs, run = [], mapping.run_yosys
    monkeypatch.setattr(mapping, "run_yosys", lambda *a, **k: runs.append(1) or run(*a, **k))
    synthesize(CHIP, "chip", by_parts=True)
    assert len(runs) == 3
    other = CHIP.replace("chip", "other").replace("<= go", "<= !go")
    synthesize(other, "other", by_parts=True)
    assert len(runs) == 4


def test_size_decides_what_is_cut(monkeypatch):
    assert not split(CHIP, "chip").children
    monkeypatch.setattr(hierarchy, "LARGEST_FLAT", 100)
    assert len(split(CHIP, "chip").children) == 2
    with_parameter = CHIP.replace(
        "module chip__column(", "module chip__column #(parameter W = 4) ("
    )
    assert split(with_parameter, "chip").verilog == with_parameter


def test_a_loop_through_two_parts_is_refused():
    design = """module top(input wire a, output wire y);
      wire t;
      gate one(.a(a), .b(y), .y(t));
      gate two(.a(a), .b(t), .y(y));
    endmodule
    module gate(input wire a, b, output wire y); assign y = a ^ b; endmodule"""
    with pytest.raises(InputError, match="combinational loop"):
        synthesize(design, "top", by_parts=True)
