import functools
import gzip
import hashlib
import http.server
import re
import threading

import pytest

from blockspike.support.errors import InputError, ToolError
from blockspike.synth import library
from blockspike.synth.functions import truth_table
from blockspike.synth.generic import generic_liberty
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
    assert (nand.delay_ns, nand.ns_per_ff) == pytest.approx((0.048, 0.0043), rel=1e-3)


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
    with pytest.raises(InputError, match="ended before"):
        load_library(tmp_path / "cut.lib.gz")
    (tmp_path / "big.lib").write_text(GOOD)
    monkeypatch.setattr(library, "MAX_BYTES", 1000)
    with pytest.raises(InputError, match="larger than the limit"):
        load_library(tmp_path / "big.lib")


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
