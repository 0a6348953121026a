"""The vector unit's parameters and operations."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Any

from blockspike.golden.floats import FloatType
from blockspike.golden.spec import Spec, option

LANES = (2, 4, 8, 16, 32, 64, 128)


class Operation(IntEnum):
    ADD = 0
    MULTIPLY = 1
    ROTATE = 2
    NORMALISE = 3
    CENTRE = 4
    SQUARES = 5
    MEAN = 6


#: The pass over a row that must come before each of these operations.
REDUCTIONS = {Operation.NORMALISE: Operation.SQUARES, Operation.CENTRE: Operation.MEAN}


@dataclass(frozen=True, kw_only=True)
class VectorSpec(Spec):
    lanes: int = option(4, "Values a beat.", choices=LANES)
    precision: int = option(12, "Significant bits of the multipliers.", choices=(12, 24))

    @property
    def factor(self) -> FloatType:
        """What the multipliers take and give: FP32's range, with fewer fraction bits."""
        return FloatType(8, self.precision - 1)

    def cycles_through(self, operation: Operation) -> int:
        """From a beat's entry to its result, or to the end of the reduction that it ends."""
        if operation in REDUCTIONS.values():
            return 9 + 4 * self.lanes.bit_length()
        multipliers = {Operation.ADD: 0, Operation.CENTRE: 0, Operation.ROTATE: 1}.get(operation, 2)
        return 4 + 3 * multipliers + (multipliers > 0)

    @property
    def latency(self) -> int:
        return self.cycles_through(Operation.ADD)

    @property
    def full_rate(self) -> bool:
        """It empties before it changes operation."""
        return False

    def facts(self) -> dict[str, Any]:
        codes = {operation.name.lower(): int(operation) for operation in Operation}
        return {"values_per_cycle": self.lanes, "operation_codes": codes}
