import contextlib
import json
import random

import numpy as np
import pytest
from click.testing import CliRunner

from blockspike.explore.ttfs.measurement import Reading, fit_files, read_runs
from blockspike.golden.ttfs.device import IN2O3
from blockspike.golden.ttfs.fit import Trace, fit_device
from blockspike.golden.ttfs.spec import NeuronSpec
from blockspike.scripts.cli import cli
from blockspike.support.errors import InputError

TIMES = np.linspace(0, 1, 41) ** 2 * 80


def current(times, tau=20.0, beta=0.6):
    return 250 * np.exp(-((times / tau) ** beta)) + 30


def true_times(start=0.0, end=80.0):
    """By interpolation on the equation itself."""
    times = start + np.linspace(0, 1, 20001) ** 2 * (end - start)
    fallen = (current(start) - current(times)) / (current(start) - current(end))
    return np.interp(np.arange(15) / 15, fallen, times) - start


def rows(pattern, times=TIMES, values=None, end="\n"):
    values = current(TIMES) if values is None else values
    return "".join(pattern.format(t, v) + end for t, v in zip(times, values, strict=True))


def fitted(tmp_path, text, start=-np.inf, end=np.inf, saved_as="utf-8", **reading):
    path = tmp_path / "decay.txt"
    path.write_bytes(text.encode(saved_as))
    return fit_files([path], Reading(**reading), start, end)[0]


FILES = {
    "comma": "time (us),current (nA)\n" + rows("{:.4f},{:.5f}"),
    "no header": rows("{:.4f}, {:.5f}"),
    "tab and CRLF": "\ufeffTime [\u00b5s]\tI [nA]\r\n" + rows("{:.4f}\t{:.5f}", end="\r\n"),
    "spaces": "# Time (us)   Current (A)\n" + rows("  {:8.4f}   {:.7f}e-9"),
    "decimal commas": "t/us;I/nA\n" + rows("{:.4f};{:.5f}").replace(".", ","),
    "decimal commas and spaces": rows("{:.4f} {:.5f}").replace(".", ","),
    "quoted decimal commas": rows('"{:.4f}","{:.5f}"').replace(".", ","),
    "titles": "Sample 7, 2 V\nPoints,41\n\ntime,current\nus,nA\n" + rows("{:.4f},{:.5f}") + "End\n",
    "comments and gaps": rows("{:.4f},{:.5f}, # ok", end="\n\n# 1,2\n"),
    "late start": rows("{:.4f},{:.5f}", TIMES + 1234.5),
    "negative": rows("{:.4f},{:.7e}", values=-1e-9 * current(TIMES)),
    "newest first": rows("{:.4f},{:.5f}", TIMES[::-1], current(TIMES)[::-1]),
    "other columns": "index,current,bias (V),time_us,note\n" + rows("7,{1:.5f},0.5,{0:.4f},ok"),
    "data frame": ",t (us),I\n"
    + rows("{1[0]:.0f},{0:.4f},{1[1]:.5f}", values=np.c_[range(41), current(TIMES)]),
    "tagged": "Dimension1, 41, 41\nDataName, Time (us), Id\n" + rows("DataValue, {:.4f}, {:.5f}"),
    "through zero": rows("{:.4f},{:.5f}", values=current(TIMES) - 200),
    "notes below": "Points,41\n\n" + rows("{:.4f},{:.5f}") + "\nMean,123\n",
    "commented out": "time,I\n# -1,OVERLOAD\n" + rows("{:.4f},{:.5f}"),
}


@pytest.mark.parametrize("name", FILES)
def test_messy_files_give_the_same_sample_times(tmp_path, name):
    fit = fitted(tmp_path, FILES[name])
    assert fit.device.sample(4).times == pytest.approx(true_times(), rel=1e-4)
    assert fit.residual < 1e-5
    assert fit.device.time_unit == (
        "us" if "us" in FILES[name] or "\u00b5" in FILES[name] else None
    )


def test_the_papers_shallow_curve_is_recovered_from_noise():
    seconds = np.linspace(0, 1e-4, 500)
    values = 110.989 * np.exp(-((seconds / 1.3425) ** 0.495)) - 109.989
    noise = np.random.default_rng(0).normal(0, 0.003, 500)
    fit = fit_device([Trace("run", seconds, values + noise)])
    assert fit.device.sample(4).times * 1e6 == pytest.approx(IN2O3.sample(4).times, abs=0.15)
    assert fit.residual == pytest.approx(0.003, rel=0.1)


def test_options_pick_the_columns_and_a_window_in_mid_decay(tmp_path):
    text = "a,b,c\n" + rows("{1:.5f},{0:.4f},{0:.4f}")
    fit = fitted(tmp_path, text, 5.0, 60.0, time_column="3", response_columns=["A"])
    assert fit.device.sample(4).times == pytest.approx(true_times(5, 60), rel=1e-3)


@pytest.mark.parametrize("layout", ["columns", "named", "stacked", "stacked with headers"])
def test_several_runs_give_a_band(tmp_path, layout):
    quick, slow = current(TIMES, tau=12), current(TIMES, tau=35)
    text = rows("{},{}", values=quick) + rows("{},{}", values=slow)
    if layout in ("columns", "named"):
        text = "t,I1 (nA),I2 (nA)\n" * (layout == "named")
        text += rows("{0},{1[0]},{1[1]}", values=np.c_[quick, slow])
    elif layout != "stacked":
        text = "".join(f"Run\nt,I\n{rows('{},{}', values=run)}\n" for run in (quick, slow))
    device = fitted(tmp_path, text).device
    lower, upper = device.band(TIMES)
    assert lower == pytest.approx((quick - quick[-1]) / np.ptp(quick), abs=1e-5)
    assert upper == pytest.approx((slow - slow[-1]) / np.ptp(slow), abs=1e-5)
    assert device.curve.response(TIMES) == pytest.approx((lower + upper) / 2, abs=0.01)


@pytest.mark.parametrize(
    "values",
    [
        300 - current(TIMES),
        current(TIMES) - 300,
        279 - current(TIMES),
        np.full(41, 5.0),
        np.random.default_rng(0).normal(5, 1, 41),
        np.cos(TIMES / 8) + 2,
    ],
)
def test_data_that_does_not_decay_is_refused(tmp_path, values):
    with pytest.raises(InputError, match="does not decay"):
        fitted(tmp_path, rows("{},{}", values=values))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "fewer than 5 rows"),
        (rows("{}"), "fewer than 5 rows"),
        (rows("{},{}") + "81,oops\n82,50\n", "line 42: 'oops'"),
        ("t,i\nabout " + rows("{},{}"), "line 2: 'about 0.0'"),
        ("t,i\n#DIV/0!,281\n" + rows("{},{}"), "line 2: '#DIV/0!'"),
        ("t,i\n,281\n" + rows("{},{}"), "line 2: a response has no time"),
        (rows("{};{}") + "81;1,234\n", "one decimal mark"),
        (rows("{},{}") + "3,50\n", "line 42: time goes back"),
        (rows("{},{}", np.arange(41) % 10), "line 11: time goes back"),
        ("t,i\n-2,OVERLOAD\n-1,OVERLOAD\n" + rows("{},{}"), "line 2: 'OVERLOAD'"),
        ("t,i\nERR,ERR\n" + rows("{},{}"), "line 2: 'ERR'"),
        ("-1,9.9E+37\n" + rows("{},{}"), "line 1: '9.9E"),
        (rows("{},{}") + "81,oops\n", "line 42: 'oops'"),
        (rows("{},{}") + "ERR,ERR\n", "line 42: 'ERR'"),
        ("t,i\n-1,1,281.5\n" + rows("{},{}"), "line 2 has more numbers"),
        ("t,I,Std\n" + rows("{0},{1},{1}"), "--response-column from column 2 .I., column 3"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        fitted(tmp_path, text)


def test_text_is_decoded_as_told_or_refused(tmp_path):
    text = FILES["tab and CRLF"][1:]
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(InputError, match="not utf-8 text"):
            fitted(tmp_path, text, saved_as=encoding)
        assert fitted(tmp_path, text, saved_as=encoding, encoding=encoding).device.time_unit == "us"
    for name in ("Time (\ufffds)", "Time (?s)", "Time (1e-6 s)"):
        assert fitted(tmp_path, f"{name},I\n" + rows("{},{}")).device.time_unit is None


@pytest.mark.parametrize(
    ("header", "row"), [("", "{1:.5f}"), ("I\n", "{1:.0f},0"), ("Index,I\n", "{0:.0f},{1:.0f}")]
)
def test_a_time_step_stands_in_for_a_time_column(tmp_path, header, row):
    times = np.arange(41) * 2.0
    fit = fitted(tmp_path, header + rows(row, times, 1e4 * current(times)), time_step="2us")
    assert fit.device.sample(4).times == pytest.approx(true_times(), rel=1e-3)
    assert fit.device.time_unit == "us"


@pytest.mark.parametrize("name", FILES)
def test_fuzzed_files_are_refused_or_lose_only_the_rows_that_were_hit(tmp_path, name):
    rng, path = random.Random(name), tmp_path / "decay.txt"
    for _ in range(60):
        text = list(FILES[name])
        for place in rng.sample(range(len(text)), 2):
            text[place] = rng.choice(["", "1e999", "x", *'"\0\n\r\t ,;.#-('])
        path.write_bytes("".join(text).encode())
        with contextlib.suppress(InputError):
            assert max(run.source["points"] for run in read_runs(path, Reading())) >= 39


def test_the_command_saves_a_device_that_the_hardware_takes(tmp_path):
    data, out = tmp_path / "decay.csv", tmp_path / "device.json"
    data.write_text(FILES["comma"])
    arguments = ["ttfs", "fit", str(data), "--out", str(out), "--json"]
    assert CliRunner().invoke(cli, [*arguments, "--clock", "5us"]).exit_code == 2
    assert not out.exists()
    record = json.loads(CliRunner().invoke(cli, arguments).stdout)
    assert record["sample_times"] == pytest.approx(true_times(), rel=1e-4)
    (source,) = record["sources"]
    assert (source["time_name"], source["response_column"], source["lines"]) == (
        "time (us)",
        2,
        [2, 42],
    )
    assert (
        "lines 2 to 42, column 2 (current (nA))" in CliRunner().invoke(cli, arguments[:-1]).stdout
    )
    for clash in (["--out", data], ["--out", tmp_path / "a.png"]):
        assert "overwrite" in CliRunner().invoke(cli, [*arguments, *map(str, clash)]).stderr
    assert (tmp_path / "device.png").read_bytes().startswith(b"\x89PNG")
    spec = NeuronSpec(device=str(out), clock="100ns")
    assert spec.ticks.tolist() == [*np.rint(true_times() * 10), 800]
    assert str(tmp_path) not in json.dumps(spec.parameters())
