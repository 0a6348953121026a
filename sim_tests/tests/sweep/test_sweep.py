import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import psutil
import pytest
from click.testing import CliRunner

from blockspike.explore.sweep import jobs, runner
from blockspike.explore.sweep.jobs import Flow
from blockspike.explore.sweep.points import plan_points
from blockspike.explore.sweep.recipes import parse_recipes
from blockspike.explore.sweep.report import write_sweep
from blockspike.explore.sweep.run import sweep
from blockspike.golden.workload import synthetic_operands
from blockspike.scripts.cli import cli
from blockspike.sim_tests.harness.simulators import simulator_env
from blockspike.synth.energy import CAUSES
from blockspike.synth.generic import generic_liberty
from blockspike.synth.library import load_library

FORMATS = ["bbfp2_0", "bfp2", "mxfp4"]
SMALL = ["sweep", "--formats", ",".join(FORMATS), "--units", "dot_core", "--set", "lanes=2"]


def start(cache, *arguments):
    return subprocess.Popen(
        [sys.executable, "-m", "blockspike", *map(str, arguments)],
        env={**os.environ, **simulator_env("icarus"), "BLOCKSPIKE_CACHE": str(cache)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run in the background ignores Ctrl-C, and its children would too.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def finish(process):
    output, errors = process.communicate(timeout=600)
    assert "Traceback" not in errors
    return process.returncode, output, errors


def small_points(*formats):
    return plan_points(parse_recipes(formats), ["dot_core"], ["lanes=2"])[0]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A folder in which two sweeps ran at once, on one cache, with an awkward library name."""
    folder = tmp_path_factory.mktemp("it's a sweep")
    library = folder / 'my "cells".lib'
    library.write_text(generic_liberty().replace("blockspike_generic", '"=<b>$cells$"'))
    arguments = [*SMALL, "--liberty", library]
    both = [start(folder / "cache", *arguments, "--out", folder / out) for out in ("one", "two")]
    assert [finish(process)[0] for process in both] == [0, 0]
    return folder, arguments


def test_every_point_is_verified_and_costed(swept):
    folder, _ = swept
    points = json.loads((folder / "one/results.json").read_text())["points"]
    assert [point["format"] for point in points] == FORMATS
    for point in points:
        assert point["verified"]["output_beats"] > 100
        causes = sum(point[f"{cause}_pj"] for cause in CAUSES)
        assert 0 < point["energy_pj"] == pytest.approx(causes, rel=0.01)
        throughput = 2 / point["period_ns"] / (point["total_um2"] / 1e6)
        assert point["giga_per_s_mm2"] == pytest.approx(throughput, rel=0.001)
    assert "area" in min(points, key=lambda point: point["area_um2"])["pareto"]
    with (folder / "one/results.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["area_um2"]) for row in rows] == [point["area_um2"] for point in points]


def test_sweeps_that_share_a_cache_agree_and_a_repeat_runs_nothing(swept):
    folder, arguments = swept
    status, output, errors = finish(start(folder / "cache", *arguments, "--out", folder, "--json"))
    assert (status, errors) == (0, "")
    for name in ("results.json", "results.csv", "report.html"):
        assert len({(folder / out / name).read_bytes() for out in ("one", "two", ".")}) == 1
    assert json.loads(output) == json.loads((folder / "results.json").read_text())


def test_the_report_is_self_contained_and_escapes_names(swept):
    page = (swept[0] / "one/report.html").read_text()
    assert page.count("data:image/svg+xml") == 2
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert "=&lt;b&gt;$cells$" in page
    assert "<b>$cells" not in page


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_tables_sort_in_a_browser(swept, tmp_path):
    clicks = """<script>
      const heading = [...document.querySelectorAll("th")].find(h => h.innerText == "Total um2");
      const areas = () => [...heading.closest("table").tBodies[0].rows]
          .map(row => +row.cells[heading.cellIndex].dataset.value);
      heading.click(); const up = areas(); heading.click();
      document.title = JSON.stringify([up, areas()]);
    </script>"""
    page = tmp_path / "page.html"
    page.write_text((swept[0] / "one/report.html").read_text() + clicks)
    browser = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
    browser += [f"--user-data-dir={tmp_path}", "--dump-dom", page.as_uri()]
    dom = subprocess.run(browser, capture_output=True, text=True, timeout=120, check=True).stdout
    up, down = json.loads(re.search("<title>(.*)</title>", dom)[1])
    assert len(set(up)) == 3
    assert up == sorted(up) == down[::-1]


def test_an_interrupted_sweep_leaves_no_process_and_resumes(tmp_path):
    arguments = [*SMALL, "--jobs", "1", "--out", tmp_path / "out"]
    process = start(tmp_path / "cache", *arguments)
    assert [process.stderr.readline() for _ in range(2)][1] == "designs: 1 of 3\n"
    # Wait until the next point is inside a tool: below the fork server and the point's process.
    while len(family := psutil.Process(process.pid).children(recursive=True)) < 4:
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(signal.SIGINT)
    assert finish(process)[0] == 130
    for member in psutil.wait_procs(family, timeout=2)[1]:
        assert member.status() == psutil.STATUS_ZOMBIE
    assert not (tmp_path / "out").exists()
    status, _, errors = finish(start(tmp_path / "cache", *arguments))
    assert status == 0
    assert errors.splitlines() == [f"designs: {done} of 3" for done in (1, 2, 3)]


def test_a_killed_point_is_reported_and_loses_no_other(tmp_path):
    process = start(tmp_path / "cache", *SMALL, "--jobs", "1", "--out", tmp_path)
    parent = psutil.Process(process.pid)
    while not (workers := [w for server in parent.children() for w in server.children()]):
        time.sleep(0.005)
    while not workers[0].children():
        time.sleep(0.005)
    workers[0].kill()
    status, _, errors = finish(process)
    assert status == 1
    assert "Failed: dot_core bbfp2_0 lanes=2: its process was killed" in errors
    points = json.loads((tmp_path / "results.json").read_text())["points"]
    assert ["area_um2" in point for point in points] == [False, True, True]


def test_a_design_that_fails_verification_gets_no_figures(tmp_path, monkeypatch):
    def faulty(unit, spec, emit=jobs.emit):
        design = emit(unit, spec)
        broken = design.verilog.replace(" ^ ", " | ") if spec.format == "bfp3" else design.verilog
        return replace(design, verilog=broken)

    def in_this_process(points, flow, _):
        return ((p, runner._attempt(p, flow)) for p in points)

    monkeypatch.setattr(jobs, "emit", faulty)
    monkeypatch.setattr(runner, "_here", in_this_process)
    monkeypatch.setattr(runner, "stored_record", lambda topic, key: None)
    results = sweep("bfp3, bfp2", "dot_core", "lanes=2")
    bad, good = results["points"]
    assert "is wrong" in bad["error"]
    assert "area_um2" not in bad
    assert good["area_um2"] > 0
    write_sweep(results, tmp_path)
    assert "is wrong" in (tmp_path / "report.html").read_text()


def test_rotation_is_charged_its_encoder():
    results = sweep("bfp2+block4 bfp2+block4+rotate", "dot_core", "lanes=2", jobs=1)
    plain, rotated, encoder, rotating = results["points"]
    assert [point["rotate"] for point in results["points"]] == [False, True] * 2
    assert plain["total_um2"] == rotated["total_um2"]
    assert rotating["total_um2"] > encoder["total_um2"]
    for own, charge in ((plain, encoder), (rotated, rotating)):
        area = own["total_um2"] / 2 + charge["total_um2"] / 1024
        assert own["lane_um2"] == pytest.approx(area, rel=1e-3)
        assert own["lane_pj"] == pytest.approx(
            own["energy_pj"] + charge["energy_pj"] / 256, rel=1e-3
        )


def test_a_plain_script_can_sweep(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from blockspike.explore.sweep import run, runner\n"
        "runner.stored_record = lambda topic, key: None\n"
        "print(run.sweep('bfp2 mxfp4', 'dot_core', 'lanes=2', jobs=1)['advice']['best']['unit'])"
    )
    assert subprocess.check_output([sys.executable, tmp_path / "mine.py"]) == b"dot_core\n"


def test_a_cluster_with_its_own_disk_gives_the_same_results(swept, tmp_path):
    distributed = pytest.importorskip("distributed")
    folder, arguments = swept
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        local_directory=str(tmp_path / "dask"),
        env={"BLOCKSPIKE_CACHE": str(tmp_path / "theirs")},
    ) as cluster:
        remote = ["--scheduler", cluster.scheduler_address, "--out", tmp_path]
        assert finish(start(tmp_path / "ours", *arguments, *remote))[0] == 0
    assert (tmp_path / "results.json").read_text() == (folder / "one/results.json").read_text()
    assert (tmp_path / "theirs/synthesis").exists()
    assert not (tmp_path / "ours/synthesis").exists()


def test_a_worker_with_other_code_is_refused():
    record = runner._attempt_remotely(small_points("bfp4")[0], Flow(load_library()), "other")
    assert "another version" in record["error"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sweep --formats bbfp4_7", "overlap"),
        ("sweep --formats ,", "--formats is empty"),
        ("sweep --formats bfp4+rotated", "+rotate,"),
        ("sweep --max-loss nan", "percentage"),
        ("sweep --model gpt2", "go together"),
        ("sweep --liberty absent.lib", "No such file"),
        ("sweep --units dot_core --set lanes=3 --scheduler nonsense://x", "Dask"),
        ("area dot_core --liberty .", "cell library"),
        ("area dot_core --model gpt2", "--energy"),
        ("select-overlap --mantissa-bits 4 --weight nan --model m --text t", "from 0 to 1"),
        ("select-overlap --mantissa-bits 0 --weight 1 --model m --text t", "2 to 12 bits"),
    ],
)
def test_bad_input_gives_one_message_and_no_files(tmp_path, arguments, cause):
    result = CliRunner().invoke(cli, [*arguments.split(), "--out", str(tmp_path / "out")])
    assert (result.exit_code, result.stdout) == (2, "")
    assert cause in result.stderr
    assert not (tmp_path / "out").exists()


def test_area_prints_and_saves_one_record(tmp_path):
    arguments = ["area", "dot_core", "--lanes", "2", "--modules", "--energy", "--out", tmp_path]
    table = CliRunner().invoke(cli, arguments).stdout
    record = json.loads(CliRunner().invoke(cli, [*arguments, "--json"]).stdout)
    assert record == json.loads((tmp_path / "dot_core.area.json").read_text())
    assert {"area_um2", "delay_ns", "memory_bits", "library", "modules"} <= set(record)
    assert f"{record['area_um2']:,.0f}" in table
    assert f"{record['energy_pj']:.3f}" in table


def test_a_library_without_power_data_gives_no_energy(tmp_path):
    (tmp_path / "cells.lib").write_text(generic_liberty().replace("nom_voltage : 1.2;", ""))
    arguments = ["area", "mac", "--energy", "--liberty", tmp_path / "cells.lib"]
    assert "lacks nom_voltage" in CliRunner().invoke(cli, arguments).stderr
    flow = Flow(load_library(tmp_path / "cells.lib"), verify=False, operands=synthetic_operands())
    assert "energy_pj" not in jobs.measure(small_points("bfp2")[0], flow)
