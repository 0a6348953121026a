"""What the presets' benches leave out: chaining, extreme sizes and planted faults."""

import re
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.ttfs.events import layer_setup, spike_events
from blockspike.golden.ttfs.neuron import Layer
from blockspike.golden.ttfs.spec import LayerSpec, NeuronSpec
from blockspike.hdl.emit import emit
from blockspike.hdl.ttfs.layer import TtfsLayer
from blockspike.hdl.ttfs.units import TTFS_LAYER, TTFS_NEURON
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.errors import InputError, VerificationError


class TwoLayers(wiring.Component):
    def __init__(self, first, second):
        self.first, self.second = TtfsLayer(first), TtfsLayer(second)
        ports = {"i": In(self.first.i.signature.flip()), "o": Out(self.second.o.signature)}
        for name in ("weights", "setup"):
            ports[f"{name}1"] = self.first.signature.members[name]
            ports[f"{name}2"] = self.second.signature.members[name]
        super().__init__(ports)

    def elaborate(self, platform):
        m = Module()
        m.submodules.first, m.submodules.second = self.first, self.second
        wiring.connect(m, wiring.flipped(self.i), self.first.i)
        wiring.connect(m, self.first.o, self.second.i)
        wiring.connect(m, self.second.o, wiring.flipped(self.o))
        for name in ("weights", "setup"):
            wiring.connect(m, wiring.flipped(getattr(self, f"{name}1")), getattr(self.first, name))
            wiring.connect(m, wiring.flipped(getattr(self, f"{name}2")), getattr(self.second, name))
        return m


def test_layers_chain_port_to_port():
    rng = np.random.default_rng(3)
    specs = (
        LayerSpec(bits=3, fan_in=6, neurons=4, fraction_bits=0),
        LayerSpec(bits=3, fan_in=4, neurons=3, style="running-sum"),
    )
    levels = expected = rng.integers(0, 8, (12, 6))
    inputs = {}
    for number, spec in enumerate(specs, 1):
        weights = rng.integers(-3, 5, (spec.neurons, spec.fan_in))
        layer = Layer(weights, np.full(spec.neurons, 9), 6, spec.nominal_table)
        inputs |= {f"{name}{number}": beats for name, beats in layer_setup(spec, layer).items()}
        expected = np.clip((expected @ weights.T + 9) // 6, 0, 7)
    assert len(np.unique(expected)) > 3
    chain = replace(
        TTFS_LAYER,
        component=lambda _: TwoLayers(*specs),
        model=lambda *_: {"o": spike_events(specs[1], expected)},
        setup_streams=tuple(inputs),
    )
    verify(chain, specs[0], inputs={**inputs, "i": spike_events(specs[0], levels)})


@pytest.mark.parametrize(
    ("unit", "options"),
    [
        (TTFS_NEURON, {"bits": 1, "weight_bits": 1, "fan_in": 1, "style": "mac"}),
        (TTFS_LAYER, {"bits": 1, "weight_bits": 2, "fan_in": 1, "neurons": 1, "signed": True}),
    ],
)
def test_the_smallest_units(unit, options):
    assert verify(unit, unit.spec(**options)).output_beats > 40


def test_a_comparator_that_misses_equality_is_caught():
    spec = NeuronSpec(fan_in=4, bits=2)
    design = emit(TTFS_NEURON, spec)
    broken, count = re.subn(r"(reached = .*)>=", r"\1>", design.verilog)
    assert count == 1
    with pytest.raises(VerificationError, match="is wrong"):
        verify(TTFS_NEURON, spec, design=replace(design, verilog=broken))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"clock": "1us"}, "coarsest clock"),
        ({"clock": "1ns"}, "coarser --clock"),
        ({"style": "running-sum", "table": "loaded"}, "ideal device"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        LayerSpec(**options)


def test_the_digits_example(tmp_path, monkeypatch, capsys):
    example = Path(__file__).parents[3] / "examples" / "ttfs_digits.py"
    monkeypatch.setattr(sys, "argv", ["digits", "--out", str(tmp_path)])
    runpy.run_path(str(example), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert "equals its quantised twin on all 450" in lines[0]
    assert float(lines[2].split()[-1].rstrip("%")) > 92
    assert (tmp_path / "raster.png").exists()
