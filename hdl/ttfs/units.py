"""The catalogue entries of the spiking neuron and layer."""

from typing import Any

from blockspike.golden.ttfs import workload
from blockspike.golden.ttfs.events import layer_model, neuron_model
from blockspike.golden.ttfs.spec import LayerSpec, NeuronSpec
from blockspike.golden.ttfs.stimulus import corners, stimulus
from blockspike.hdl.ttfs.layer import TtfsLayer
from blockspike.hdl.ttfs.neuron import TtfsNeuron
from blockspike.hdl.unit import Unit

TTFS_NEURON = Unit(
    name="ttfs_neuron",
    summary="A time-to-first-spike neuron: a digital stand-in for a decaying synapse.",
    spec=NeuronSpec,
    component=TtfsNeuron,
    model=neuron_model,
    stimulus=stimulus,
    corners=corners,
    presets=(
        {"fan_in": 40},
        {"fan_in": 16, "weight_bits": 1, "signed": True, "table": "loaded", "bits": 3},
        {"fan_in": 9, "style": "running-sum", "weight_bits": 8, "bits": 3},
        {"fan_in": 16, "style": "mac", "signed": True},
    ),
    setup_streams=("setup", "table"),
    workload=workload.NEURON,
)

TTFS_LAYER = Unit(
    name="ttfs_layer",
    summary="A layer of spiking neurons, with weight memory and events in and out.",
    spec=LayerSpec,
    component=TtfsLayer,
    model=layer_model,
    stimulus=stimulus,
    corners=corners,
    presets=(
        {"fan_in": 12, "neurons": 5, "table": "loaded", "signed": True},
        {"fan_in": 8, "neurons": 4, "style": "running-sum", "weight_bits": 1, "bits": 3},
        {"fan_in": 6, "neurons": 3, "bits": 3, "clock": "3.5us"},
        {"fan_in": 9, "neurons": 3, "silent_zero": True, "signed": True, "style": "mac"},
        {"fan_in": 7, "neurons": 2, "silent_zero": True, "readout": True, "weight_bits": 1},
    ),
    setup_streams=("weights", "setup", "table"),
    workload=workload.LAYER,
)

UNITS: list[Unit[Any]] = [TTFS_NEURON, TTFS_LAYER]
