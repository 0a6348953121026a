import json

import numpy as np
import pytest

from blockspike.golden.ttfs.device import IN2O3, Decay, Device, ideal_table, load_device
from blockspike.support.errors import InputError


def paper_curve(microseconds):
    return 110.989 * np.exp(-((microseconds * 1e-6 / 1.3425) ** 0.495)) - 109.989


@pytest.mark.parametrize("bits", range(1, 9))
def test_samples_fall_on_the_levels_of_the_papers_equation(bits):
    sampling, steps = IN2O3.sample(bits), 2**bits - 1
    assert paper_curve(sampling.times) * steps == pytest.approx(np.arange(steps, 0, -1))
    assert sampling.table(5).tolist() == ideal_table(bits, 5).tolist()


def test_a_clock_rounds_the_times_and_leaves_a_sampling_error():
    sampling = IN2O3.sample(4, "500 ns")
    assert sampling.times[:4] == pytest.approx([0, 0.5, 1.5, 4])
    assert sampling.error == pytest.approx(15 * paper_curve(sampling.times) - np.arange(15, 0, -1))
    assert sampling.table(3)[:3].tolist() == [120, 111, 105]
    assert IN2O3.sample(4, "0.5\u00b5s").ticks.tolist() == sampling.ticks.tolist()


def test_a_colliding_clock_is_refused_with_the_coarsest_that_works():
    with pytest.raises(InputError, match=r"coarsest clock that works is 0\.834us"):
        IN2O3.sample(4, "1us")
    assert np.all(np.diff(IN2O3.sample(4, "0.834us").times) > 0)
    with pytest.raises(InputError, match="collide"):
        IN2O3.sample(4, "0.835us")


@pytest.mark.parametrize("clock", ["", "fast", "0ns", "-1us", "1MHz", "1e999s"])
def test_a_clock_must_be_a_period(clock):
    with pytest.raises(InputError, match="not a clock period"):
        IN2O3.sample(4, clock)


def test_a_unit_needs_a_device_that_has_one():
    with pytest.raises(InputError, match="names no time unit"):
        Device(IN2O3.curve).sample(4, "1ns")


def test_noisy_tables_fill_the_band_and_repeat_with_the_seed():
    sampling = IN2O3.with_variation(0.1).sample(4)
    rng = np.random.default_rng(5)
    tables = np.array([sampling.noisy_table(8, rng) for _ in range(400)])
    ratios = tables / ideal_table(4, 8)
    assert ratios.min(0) == pytest.approx(0.9, abs=0.005)
    assert ratios.max(0) == pytest.approx(1.1, abs=0.005)
    assert sampling.noisy_table(8, np.random.default_rng(5)).tolist() == tables[0].tolist()


def test_time_of_inverts_a_delayed_curve():
    curve = Decay(tau=3, beta=0.6, window=10, delay=2)
    times = np.linspace(0, 10, 7)
    assert curve.time_of(curve.response(times)) == pytest.approx(times)


def test_a_device_file_round_trips_and_a_foreign_one_is_refused(tmp_path):
    device, path = Device(Decay(3, 0.6, 10), "ms", (Decay(2, 0.6, 10),)), tmp_path / "d.json"
    path.write_text(json.dumps(device.record()))
    assert load_device(path) == device
    for text in ("time,current", "[]", "{}", json.dumps(device.record() | {"version": 2})):
        path.write_text(text)
        with pytest.raises(InputError, match="ttfs fit"):
            load_device(path)
