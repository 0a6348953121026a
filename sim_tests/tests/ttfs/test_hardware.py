"""What the presets' benches leave out: chaining, extreme sizes and planted faults."""

import re
from dataclasses import replace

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
        ({"style": "running-sum", "silent_zero": True}, "needs --style table or mac"),
        ({"readout": True, "signed": True}, "does not fire"),
    ],
)
def test_impossible_settings_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        LayerSpec(**options)


@pytest.mark.parametrize(
    "options",
    [
        {"signed": True, "table": "loaded"},
        {"signed": True, "bits": 3, "clock": "3.5us"},
        {"style": "mac", "bits": 3},
    ],
    ids=str,
)
def test_layers_with_a_silent_zero(options):
    spec = LayerSpec(fan_in=5, neurons=3, silent_zero=True, **options)
    assert verify(TTFS_LAYER, spec).output_beats > 100


@pytest.mark.parametrize("style", ["table", "mac"])
def test_a_dead_zone_against_plain_integers(style):
    rng = np.random.default_rng(0)
    spec = LayerSpec(fan_in=6, neurons=4, signed=True, silent_zero=True, style=style)
    values, weights = rng.integers(-7, 8, (40, 6)), rng.integers(-8, 8, (4, 6))
    wanted = ((values @ weights.T + 3) // 7).clip(-7, 7)
    assert len(np.unique(wanted)) == 15
    wanted = np.where(abs(wanted) > 2, wanted + 8, 0)
    unit = 1 << spec.fraction_bits
    layer = Layer(weights, np.full(4, 3 * unit), 7 * unit, spec.nominal_table, True, 2, 8 * unit)
    levels = np.where(values, values + 8, 0)
    assert np.array_equal(layer.respond(levels), wanted)
    plain = replace(TTFS_LAYER, model=lambda *_: {"o": spike_events(spec, wanted)})
    inputs = {**layer_setup(spec, layer), "i": spike_events(spec, levels)}
    verify(plain, spec, inputs=inputs)
    design = emit(TTFS_LAYER, spec)
    broken, count = re.subn(r"(in_dead_zone = [^;]*)<=", r"\1<", design.verilog)
    assert count == 1
    with pytest.raises(VerificationError):
        verify(plain, spec, inputs=inputs, design=replace(design, verilog=broken))
