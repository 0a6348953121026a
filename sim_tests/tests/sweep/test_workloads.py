from dataclasses import replace

import numpy as np
import pytest

from blockspike.explore.sweep.jobs import Flow, measure
from blockspike.explore.sweep.points import Point
from blockspike.golden.workload import synthetic_operands
from blockspike.hdl.catalogue import UNITS, find_unit
from blockspike.hdl.emit import emit
from blockspike.sim_tests.harness.activity import record_activity
from blockspike.support.errors import VerificationError
from blockspike.synth.area import synthesize
from blockspike.synth.library import load_library

OPERANDS = synthetic_operands()
SMALL = {
    "encoder": {"lanes": 4, "input_type": "bf16"},
    "dot_core": {"lanes": 3},
    "dot": {"lanes": 4, "format": "bfp3"},
    "array": {"style": "systolic", "format": "bfp3", "rows": 4, "columns": 2},
    "nonlinear": {"function": "softmax", "lanes": 2, "max_row": 8, "tables": "loaded"},
    "ttfs_neuron": {"fan_in": 16},
    "ttfs_layer": {"fan_in": 8, "neurons": 2},
    "vector": {"lanes": 2},
    "accelerator": {
        **{"rows": 4, "columns": 1, "format": "bfp3", "lanes": 2, "function": "sigmoid"},
        **{"bus_bits": 64, "input_blocks": 24, "output_words": 8, "max_row": 8},
    },
}


def energy(name, operands, **settings):
    point = Point(name, find_unit(name).spec(**settings))
    return measure(point, Flow(load_library(), verify=False, operands=operands))


@pytest.mark.parametrize("name", [name for name, unit in UNITS.items() if unit.workload])
def test_each_units_netlist_matches_its_model_under_its_workload(name):
    record = energy(name, OPERANDS, **SMALL.get(name, {}))
    assert record["switching_pj"] > record["leakage_pj"] > 0
    assert (record["clock_pj"] > 0) == (record["flops"] > 0)
    if UNITS[name].by_parts:
        by_part = sum(part["energy_pj"] for part in record["parts"])
        assert by_part == pytest.approx(record["energy_pj"], rel=0.002)
        assert record["ram_pj"] > 0


def test_energy_follows_the_data():
    silent = replace(OPERANDS, inputs=np.zeros_like(OPERANDS.inputs))
    busy, idle = energy("mac", OPERANDS), energy("mac", silent)
    assert idle["switching_pj"] < 0.7 * busy["switching_pj"]
    assert idle["clock_pj"] == busy["clock_pj"]


def test_a_wrong_netlist_gets_no_energy():
    unit = find_unit("dot_core")
    spec = unit.spec(lanes=1)
    design = emit(unit, spec)
    netlist = synthesize(design.verilog.replace(" ^ ", " | "), design.top).netlist
    with pytest.raises(VerificationError, match="wrong beat"):
        record_activity(unit, spec, design, netlist, unit.workload.traffic(spec, OPERANDS))
