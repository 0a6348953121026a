import functools
import gzip
import hashlib
import http.server
import random
import re
import threading

import pytest

from blockspike.support.errors import InputError, ToolError
from blockspike.synth import library
from blockspike.synth.area import synthesize
from blockspike.synth.functions import truth_table
from blockspike.synth.generic import generic_liberty
from blockspike.synth.kinds import Kinds
from blockspike.synth.library import Library, download, load_library

GOOD = generic_liberty()

# Other units, axes in the other order, and the looser syntax that vendors use.
VENDOR = """/* header */ library ("vendor") {
  time_unit : "1ps" ; capacitive_load_unit (1, "pf"); leakage_power_unit : 1uW
  nom_voltage : 0.8 /* no semicolon */
  lu_table_template (t) {
    variable_1 : total_output_net_capacitance; variable_2 : input_net_transition;
    index_1 ("0.001, 0.003"); index_2 ("10, 20");
  }
  cell ("B") { area : 2; leakage_power () { value : 1; } leakage_power () { value : 3; }
    pin (I) { direction : input; capacitance : 0.002; }
    pin (Z) { direction : output; function : "(I)";
      timing () { cell_rise (t) { values ( "1, 50", \\
                                           "2, 70" ); } }
      internal_power () { rise_power (scalar) { values ("0.004"); } }
    }
  }
}"""


def test_units_and_table_axes_are_honoured():
    cell = Library.parse(VENDOR).cells["B"]
    assert cell.leakage_nw == pytest.approx(2000)
    assert cell.pins["I"].capacitance_ff == pytest.approx(2)
    output = cell.pins["Z"]
    assert (output.delay_ns, output.ns_per_ff, output.toggle_fj) == pytest.approx((0.04, 0.01, 4))


def test_the_built_in_library_reads_back_as_its_table():
    generic = load_library()
    assert generic.driving_cell == "buf_4"
    nand = generic.cells["nand2_1"].pins["Y"]
    assert (nand.delay_ns, nand.ns_per_ff) == pytest.approx((0.049, 0.00425), rel=1e-3)
    edges = {
        cell: {
            (arc.source, arc.source_edge == arc.edge) for arc in generic.cells[cell].pins["Y"].arcs
        }
        for cell in ("nand2b_1", "mux2_1")
    }
    assert edges["nand2b_1"] == {("A", True), ("B", False)}
    assert edges["mux2_1"] == {("A", True), ("B", True), ("S", True), ("S", False)}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ('it\'s a "lib".lib', GOOD.encode()),
        ("cells.LIB.GZ", gzip.compress(GOOD.encode())),
        ("windows.lib", GOOD.replace("\n", "\r\n").encode("utf-8-sig")),
    ],
    ids=["quotes", "gzip", "windows"],
)
def test_a_file_gives_the_same_library_however_it_is_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert load_library(tmp_path / name) == load_library()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "0 library groups"),
        (GOOD + GOOD, "2 library groups"),
        (GOOD[: GOOD.index("pin (Y)")], "cut short"),
        (GOOD + "}", "is not Liberty syntax"),
        ("<html>\n404", "line 1 is not Liberty syntax"),
        ("library (x) {\n}", "no buffer"),
        (GOOD.replace("area : 5.4432", "area : big"), "must be numeric"),
        (re.sub(r"area : [\d.]+;", "", GOOD), "has no area"),
        (GOOD.replace('"1ns"', '"1 fortnight"'), "time_unit"),
        (VENDOR.replace('"2, 70"', '"2"'), "3 values, not 4"),
    ],
    ids=lambda value: value[:12],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, cause):
    (tmp_path / "bad.lib").write_text(content)
    with pytest.raises(InputError, match=f"bad.lib.*{cause}"):
        load_library(tmp_path / "bad.lib")


def test_missing_truncated_and_oversized_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="No such file"):
        load_library(tmp_path / "absent.lib")
    (tmp_path / "cut.lib.gz").write_bytes(gzip.compress(GOOD.encode())[:500])
    with pytest.raises(InputError, match=r"ended before|cut short"):
        load_library(tmp_path / "cut.lib.gz")
    (tmp_path / "big.lib").write_text(GOOD)
    monkeypatch.setattr(library, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit"):
        load_library(tmp_path / "big.lib")


def test_an_oversized_file_is_refused_unread(tmp_path, monkeypatch):
    with (tmp_path / "big.lib").open("wb") as file:
        file.truncate(library.MAX_BYTES + 1)
    (tmp_path / "big.lib.gz").write_bytes(b"not even gzip" + (1 << 30).to_bytes(4, "little"))
    monkeypatch.setattr(library, "open", None, raising=False)
    for name in ("big.lib", "big.lib.gz"):
        with pytest.raises(InputError, match="larger than the limit of 512 MiB"):
            load_library(tmp_path / name)


def test_each_supply_rails_figures_are_added():
    leakage = """leakage_power () { value : 66; when : "I"; related_pg_pin : VDD; }
      leakage_power () { value : 0; when : "I"; related_pg_pin : VSS; }
      leakage_power () { value : 49; related_pg_pin : VDD; }
      leakage_power () { value : 1; related_pg_pin : VSS; }"""
    power = "".join(
        f"""internal_power () {{ related_pg_pin : {rail};
          rise_power (scalar) {{ values ("{rise}"); }}
          fall_power (scalar) {{ values ("{fall}"); }} }}"""
        for rail, rise, fall in (("VDD", 0.12, -0.03), ("VSS", -0.04, 0.13))
    )
    text = re.sub(r"leakage_power \(.*", leakage, VENDOR)
    cell = Library.parse(re.sub("internal_power.*", power, text)).cells["B"]
    assert (cell.leakage_nw, cell.pins["Z"].toggle_fj) == pytest.approx((50_000, 90))


@pytest.fixture
def halves(tmp_path):
    """The built-in library as two files: its flip-flop, and its gates."""
    first, flop = GOOD.index("  cell ("), GOOD.index("  cell (dff_1)")
    (tmp_path / "gates.lib").write_text(GOOD[:flop] + "}")
    flops = (GOOD[:first] + GOOD[flop:]).replace("slew_by_load", "other_template")
    (tmp_path / "flops.lib").write_text(flops.replace("generic", "generic_flops"))
    return tmp_path / "flops.lib", tmp_path / "gates.lib"


def test_several_files_are_one_library(halves):
    merged = load_library(*halves, halves[0])
    assert merged == load_library(*reversed(halves))
    assert merged.cells == Library.parse(merged.text).cells == load_library().cells
    design = "module top(input clk, a, output reg y); always @(posedge clk) y <= y ^ a; endmodule"
    whole, joined = (synthesize(design, "top", cells).cost for cells in (None, merged))
    assert joined | {"library": ""} == whole | {"library": ""}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"1ns"', '"1ps"', "disagree: time_unit is 1ns in .*gates.lib but 1ps in .*flops.lib"),
        ("(1, ff)", "(1, pf)", "disagree: capacitive_load_unit"),
        ("nom_voltage : 1.2", "nom_voltage : 1.08", "disagree: nom_voltage"),
        ("dff_1", "inv_1", "both .* define inv_1"),
    ],
)
def test_files_that_disagree_are_refused(halves, old, new, cause):
    halves[0].write_text(halves[0].read_text().replace(old, new))
    with pytest.raises(InputError, match=cause):
        load_library(*halves)


def test_special_and_unwanted_cells_are_left_out():
    text = GOOD.replace("(nor2_1)", "(lpflow_isobuf)").replace("(buf_8)", "(probe_p)")
    text = text.replace("(and2_1) {", "(and2_1) { is_isolation_cell : true;")
    chosen = Library.parse(text, dont_use=["X*_1"])
    gone = {"nor2_1", "buf_8", "and2_1", "xor2_1", "xnor2_1"}
    assert set(load_library().cells) - set(chosen.cells) == gone
    assert re.findall(r"cell \((\w+)", chosen.text) == list(chosen.cells)
    with pytest.raises(InputError, match="xor matches no cell"):
        load_library(dont_use=["xor"])


def test_a_flip_flop_is_never_resized_to_another_clock_edge():
    flop = GOOD[GOOD.index("  cell (dff_1)") : -2]
    others = flop.replace("dff_1", "dff_2") + flop.replace("dff_1", "falling").replace(
        'clocked_on : "', 'clocked_on : "!'
    )
    kinds = Kinds(Library.parse(GOOD[:-2] + others + "}"))
    assert {kinds.names[kind] for kind in kinds.sizes[kinds.number["dff_1"]]} == {"dff_1", "dff_2"}


def test_damaged_text_is_read_or_refused():
    rng = random.Random(0)
    kept = (GOOD[: GOOD.index("  cell (")], GOOD[GOOD.index("  cell (dff_1)") : -2])
    base = (
        kept[0] + kept[1] + GOOD[GOOD.index("  cell (buf_1)") : GOOD.index("  cell (buf_2)")] + "}"
    )
    words = [*'{}();:,"\\', "", "", "0", "-1", "nan", "1e999", "pin", "/*", "A", "1, 1"]
    refused = 0
    for _ in range(600):
        tokens = re.split(r"([\w.]+|\S)", rng.choice([base, VENDOR]))
        for _ in range(rng.randint(1, 3)):
            tokens[rng.randrange(1, len(tokens), 2)] = rng.choice(words)
        try:
            assert len(Kinds(Library.parse("".join(tokens))).arcs.tables)
        except InputError:
            refused += 1
    assert 100 < refused < 590


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A local server's address for a library, and the file behind it."""
    monkeypatch.setenv("BLOCKSPIKE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    file = tmp_path / "cells.lib"
    file.write_text(GOOD)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/cells.lib", file
        server.shutdown()


def test_sg13g2_is_downloaded_once(served, monkeypatch):
    url, file = served
    monkeypatch.setattr(library, "SG13G2_URL", url)
    monkeypatch.setattr(library, "SG13G2_SHA256", hashlib.sha256(file.read_bytes()).hexdigest())
    assert load_library("sg13g2").text == GOOD
    file.unlink()
    assert load_library("SG13G2").text == GOOD


def test_a_wrong_or_missing_download_leaves_nothing_in_the_cache(served, tmp_path):
    url, _ = served
    with pytest.raises(ToolError, match="pinned SHA-256"):
        download(url, "0" * 64)
    with pytest.raises(ToolError, match=r"404.*--liberty"):
        download(url + ".absent", "0" * 64)
    assert not list((tmp_path / "cache").rglob("cells.lib"))


@pytest.mark.parametrize(
    ("function", "table"),
    [
        ("!(A*B)", "1110"),
        ("A B'", "0100"),
        ("A + B & C", "01010111"),
        ("A ^ B & C", "00000110"),
        ("(A|B)' !C", "10000000"),
        ("1", "1"),
        ("0", "0"),
    ],
)
def test_functions_follow_liberty_precedence(function, table):
    assert "".join(map(str, truth_table(function))) == table


@pytest.mark.parametrize("function", ["", "(A", "A +", "A)", "A.B", "A ? B"])
def test_a_malformed_function_is_refused(function):
    with pytest.raises(InputError, match="not a Boolean expression"):
        truth_table(function)
