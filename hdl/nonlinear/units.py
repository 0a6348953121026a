"""The nonlinear unit's catalogue entry."""

from typing import Any

from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.nonlinear.stimulus import corners, stimulus
from blockspike.golden.nonlinear.traffic import memories, model
from blockspike.golden.nonlinear.workload import WORKLOAD
from blockspike.hdl.nonlinear.nonlinear import Nonlinear
from blockspike.hdl.unit import Unit

NONLINEAR = Unit(
    name="nonlinear",
    summary="Softmax, sigmoid, SiLU and GELU of FP16 rows, by segmented lookup tables.",
    spec=NonlinearSpec,
    component=Nonlinear,
    model=model,
    stimulus=stimulus,
    corners=corners,
    presets=(
        {"function": "softmax", "lanes": 8, "max_row": 64},
        {"lanes": 4, "max_row": 33},
        {"lanes": 2, "max_row": 16, "tables": "loaded"},
        {"function": "gelu", "lanes": 4, "format": "bfp10", "interpolate": False},
        {"function": "softmax,silu,gelu", "lanes": 2, "max_row": 8, "given_maximum": True},
        {"function": "softmax", "lanes": 2, "max_row": 65, "tables": "loaded"},
    ),
    memories=memories,
    workload=WORKLOAD,
)

UNITS: list[Unit[Any]] = [NONLINEAR]
