"""The accelerator's catalogue entry."""

from typing import Any

from blockspike.golden.accelerator import stimulus
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.accelerator.workload import WORKLOAD
from blockspike.hdl.accelerator.accelerator import Accelerator
from blockspike.hdl.unit import Unit

_SMALL = {"rows": 4, "lanes": 2, "input_blocks": 24, "output_words": 8, "max_row": 32}

ACCELERATOR = Unit(
    name="accelerator",
    summary="The whole of BBAL, on an AXI4 master and AXI4-Lite registers.",
    spec=AcceleratorSpec,
    component=Accelerator,
    model=stimulus.model,
    stimulus=stimulus.stimulus,
    corners=stimulus.corners,
    presets=[
        {**_SMALL, "columns": 4, "bus_bits": 64, "weight_tiles": 2, "function": "softmax,silu"},
        {
            **_SMALL,
            "style": "systolic",
            "columns": 3,
            "weights_format": "bbfp8_4",
            "exponent_bits": 8,
            "function": "softmax",
            "tables": "loaded",
            "bus_bits": 1024,
        },
        {
            **_SMALL,
            "columns": 12,
            "chain": 4,
            "bus_bits": 32,
            "format": "bfp5_s2",
            "rotate": True,
            "weights_format": "int4",
            "weights_block": 32,
            "function": "gelu",
        },
    ],
    workload=WORKLOAD,
    linear=True,
    by_parts=True,
    runs_programs=True,
)

UNITS: list[Unit[Any]] = [ACCELERATOR]
