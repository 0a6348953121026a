"""The vector unit's catalogue entry."""

from typing import Any

from blockspike.golden.vector import traffic
from blockspike.golden.vector.spec import VectorSpec
from blockspike.hdl.unit import Unit
from blockspike.hdl.vector.vector import Vector

UNITS: list[Unit[Any]] = [
    Unit(
        name="vector",
        summary="RMSNorm, LayerNorm, rotary embedding, sums and products of FP32 rows.",
        spec=VectorSpec,
        component=Vector,
        model=traffic.model,
        stimulus=traffic.stimulus,
        corners=traffic.corners,
        presets=[{}, {"lanes": 2, "precision": 24}],
        workload=traffic.WORKLOAD,
    )
]
