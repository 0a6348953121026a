"""The accelerator's catalogue entry."""

from typing import Any

from blockspike.golden.accelerator import machine, stimulus
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.hdl.accelerator.accelerator import Accelerator
from blockspike.hdl.nonlinear.units import NONLINEAR
from blockspike.hdl.unit import Unit

_SMALL = {"rows": 4, "input_blocks": 24, "output_words": 20, "max_row": 32}

ACCELERATOR = Unit(
    name="accelerator",
    summary="The whole of BBAL, behind AXI4-Stream.",
    spec=AcceleratorSpec,
    component=Accelerator,
    model=machine.model,
    stimulus=stimulus.stimulus,
    corners=stimulus.corners,
    presets=[
        {**_SMALL, "columns": 2},
        {
            **_SMALL,
            "style": "systolic",
            "columns": 4,
            "weights_format": "bbfp8_4",
            "exponent_bits": 8,
            "function": "gelu",
            "tables": "loaded",
            "weight_tiles": 2,
        },
    ],
    memories=lambda spec: NONLINEAR.memories(spec.nonlinear),
    linear=True,
)

UNITS: list[Unit[Any]] = [ACCELERATOR]
