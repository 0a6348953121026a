"""Tables of macros, and the choice among them."""

import itertools
import json
import random
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from blockspike.explore.costs import Flow, cost_component, cost_unit
from blockspike.hdl.ram import SinglePortRam, TwoPortRam
from blockspike.hdl.verilog.modules import to_verilog
from blockspike.scripts.cli import cli
from blockspike.support.errors import InputError
from blockspike.synth.area import synthesize
from blockspike.synth.generic import generic_liberty
from blockspike.synth.library import Library, load_library
from blockspike.synth.macros import MacroTable, default_macros, load_macros, parse_macros
from blockspike.synth.rams import Rams, Shape
from blockspike.synth.simulator import GateSimulator

HEADER = (
    "macro,ports,words,bits,bit_mask,area_um2,access_ns_typ,read_pj_typ,write_pj_typ,leakage_nw_typ"
)
TABLE = f"{HEADER}\nfast,1,256,8,0,10000,1.5,2,3,40\nsmall,1,512,8,1,19000,3,4,5,60\n"
OTHER_PROCESS = Library.parse(generic_liberty().replace("blockspike_generic", "acme"))


def flow(table=TABLE):
    return Flow(OTHER_PROCESS, MacroTable("mine", parse_macros(table)))


@pytest.mark.parametrize(
    ("ram", "macro", "area"),
    [
        (SinglePortRam, "RM_IHPSG13_1P_256x32_c2_bm_bist", 49488),
        (TwoPortRam, "RM_IHPSG13_2P_256x32_c2_bm_bist", 96267),
    ],
)
def test_a_ram_gets_macros_with_its_ports(ram, macro, area):
    cost = cost_component(ram(32, 256))
    assert (cost["rams"][0]["macros"], cost["sram_um2"]) == ({macro: 1}, area)
    assert cost["total_um2"] == pytest.approx(cost["area_um2"] + area)
    assert 3.07 < cost["period_ns"] < 3.15


def test_a_small_ram_is_flip_flops():
    cost = cost_component(SinglePortRam(4, 4))
    assert (cost["rams"][0]["macros"], cost["memory_bits"], cost["flops"]) == ({}, 16, 0)
    assert 20 * 49 < cost["sram_um2"] < 20 * 90
    assert cost["period_ns"] < 1.5


def test_each_read_port_gets_its_own_copy():
    design = """module top(input clk, we, input [7:0] a, b, c, d, output reg [7:0] p, q);
      reg [7:0] words [0:255];
      always @(posedge clk) begin if (we) words[a] <= d; p <= words[b]; q <= words[c]; end
    endmodule"""
    synthesis = synthesize(design, "top")
    assert (synthesis.cost["memory_bits"], synthesis.cost["sram_um2"]) == (2048, 2 * 38148)
    gates = GateSimulator(synthesis.netlist)
    for cycle in ({"we": 1, "a": 5, "d": 77}, {"a": 200, "d": 9}, {"we": 0, "b": 200, "c": 5}):
        for port, value in cycle.items():
            gates.poke(port, value)
        gates.settle()
        gates.clock()
    gates.settle()
    assert (gates.peek("p"), gates.peek("q")) == (9, 77)


def test_a_slightly_smaller_macro_does_not_set_the_clock():
    ram = cost_component(SinglePortRam(8, 512), flow())["rams"][0]
    assert ram["macros"] == {"fast": 2}
    assert (ram["read_pj"], ram["write_pj"], ram["leakage_nw"]) == (2, 3, 80)
    assert 20000 < ram["area_um2"] < 20400
    assert 1.5 < ram["access_ns"] < 1.8
    much_smaller = flow(TABLE.replace("19000", "9000"))
    assert cost_component(SinglePortRam(8, 512), much_smaller)["rams"][0]["macros"] == {"small": 1}


def test_the_smaller_macro_wins_where_logic_sets_the_clock():
    design = """module top(input clk, we, input [8:0] a, input [7:0] d, output reg [7:0] q, y);
      reg [7:0] words [0:511];
      always @(posedge clk) begin if (we) words[a] <= d; else q <= words[a]; y <= y / d; end
    endmodule"""
    cost = synthesize(design, "top", OTHER_PROCESS, macros=flow().macros).cost
    assert cost["period_ns"] > 3.2
    assert cost["rams"][0]["macros"] == {"small": 1}


def test_layouts_are_the_least_that_cover_the_ram():
    library, rng = load_library(), random.Random(0)
    macros = default_macros(library).macros
    for _ in range(20):
        shape = Shape(
            rng.randint(50, 5000), rng.randint(1, 40), rng.randint(1, 2), rng.random() < 0.5
        )
        layouts = Rams(library, MacroTable("ihp", macros)).layouts(shape)
        for layout in layouts:
            assert sum(macro.bits for macro, _ in layout.slices) >= shape.bits
            for macro, banks in layout.slices:
                assert banks * macro.words >= shape.words
                assert (macro.ports >= shape.ports, macro.bit_mask >= shape.masked) == (True, True)
                assert macro.access_ns <= layout.access_ns
        usable = [m for m in macros if m.ports >= shape.ports and m.bit_mask >= shape.masked]
        least = min(
            sum(-(-shape.words // macro.words) * macro.area_um2 for macro in chosen)
            for count in (1, 2, 3)
            for chosen in itertools.combinations_with_replacement(usable, count)
            if sum(macro.bits for macro in chosen) >= shape.bits
        )
        assert least <= layouts[-1].area_um2 < 1.02 * least


def test_one_process_never_gets_anothers_macros():
    options = {"fan_in": 64, "neurons": 2}
    cost = cost_unit("ttfs_layer", Flow(OTHER_PROCESS, verify=False), **options)
    assert (cost["sram_um2"], cost["total_um2"]) == (None, None)
    assert re.search("no table of SRAM macros for acme.*--sram", cost["no_total"])
    assert not {"giga_per_s_mm2", "area_period_um2_ns"} & set(cost)
    lacking = cost_component(TwoPortRam(8, 512), flow())
    assert "needs a macro with 2 ports, and mine has none" in lacking["no_total"]


@pytest.mark.parametrize(
    "saved",
    [
        TABLE.replace(",", ";"),
        TABLE.replace(",", "\t").replace("\n", "\r\n"),
        "\ufeffOur macros, 2026\n\n" + TABLE.replace(HEADER, HEADER.upper()) + ",,,\n",
        TABLE.replace(",", ", ").replace("fast", '"fast"'),
        TABLE.replace("\n", ",note\n"),
    ],
    ids=["semicolons", "tabs", "title", "spaces", "more columns"],
)
def test_a_table_is_the_same_however_it_is_saved(tmp_path, saved):
    (tmp_path / "mine.csv").write_bytes(saved.encode())
    assert load_macros(tmp_path / "mine.csv").macros == parse_macros(TABLE)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "lacks macro, ports"),
        (TABLE.replace("area_um2", "area").encode(), "lacks area_um2;"),
        (TABLE.replace("bit_mask", "bits").encode(), "has bits twice"),
        (HEADER.encode(), "no macros"),
        (TABLE.replace("10000", "10,000").encode(), "line 2: it has more cells"),
        (TABLE.replace("19000", "nan").encode(), "line 3: area_um2 must be a number above 0"),
        (TABLE.replace("256", "2.5").encode(), "words must be a whole number"),
        (TABLE.replace("fast", '"fast').encode(), "line 2: ports"),
        (TABLE.encode("utf-16"), "not UTF-8"),
        (b" " * (1 << 21), "larger than the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.csv").write_bytes(content)
    with pytest.raises(InputError, match=f"bad.csv.*{cause}"):
        load_macros(tmp_path / "bad.csv")


def test_a_damaged_table_is_read_or_refused():
    rng, library, refused = random.Random(0), load_library(), 0
    words = [*',;\t\n"\0#', "", "0", "-1", "inf", "1e30", "1e-30", "999999999", "7", "bits"]
    for _ in range(1000):
        tokens = re.split(r"([,\n])", TABLE)
        tokens[rng.randrange(len(tokens))] = rng.choice(words)
        try:
            table = MacroTable("fuzzed", parse_macros("".join(tokens)))
        except InputError:
            refused += 1
        else:
            assert all(x.area_um2 > 0 for x in Rams(library, table).layouts(Shape(99, 9, 1, False)))
    assert 100 < refused < 950


def test_the_command_takes_a_library_its_macros_and_cells_to_avoid(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("acme.lib").write_text(OTHER_PROCESS.text)
    Path("mine.csv").write_text(TABLE.replace("fast,1", "fast,2"))
    line = "area ttfs_layer --fan-in 64 --neurons 2 --liberty acme.lib --dont-use x*or*"

    def run(*more):
        return CliRunner().invoke(cli, [*line.split(), *more], catch_exceptions=False).stdout

    assert "No total, rate or energy: there is no table of SRAM macros for acme" in run()
    assert "64 x 8 bits: 1 x fast, 1.50 ns" in run("--sram", "mine.csv", "--out", ".")
    cost = json.loads(Path("ttfs_layer.area.json").read_text())
    assert cost["total_um2"] == pytest.approx(cost["area_um2"] + 10000)
    assert not any(step["cell"].startswith("x") for step in cost["critical_path"]["steps"])


def test_gate_level_verilog_keeps_a_ram():
    first = synthesize(to_verilog(SinglePortRam(8, 256), "top"), "top")
    assert synthesize(first.gate_level_verilog(), "top").cost["memory_bits"] == 2048
