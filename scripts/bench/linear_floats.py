"""The float adders and rounders against NumPy, on directed cases in the compiled simulator."""

from collections.abc import Iterator

import numpy as np

from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.sim_tests.harness.batch import simulate
from blockspike.sim_tests.harness.float_cases import FLOAT_PARTS

_BATCH, _BATCHES = 1_000_000, 4


def rows(inputs: BenchInputs) -> Iterator[Table]:
    size, batches = (1000, 1) if inputs.tiny else (_BATCH, _BATCHES)
    results: list[list[str | float]] = []
    for part in FLOAT_PARTS[: 1 if inputs.tiny else None]:
        unit, rng, wrong = part.unit(), np.random.default_rng(1), 0
        for _ in range(batches):
            operands, expected = part.cases(rng, size)
            found = simulate(unit, unit.spec(), {"i": operands}, {"o": size}).outputs["o"]
            wrong += int(np.any([found[name] != expected[name] for name in expected], axis=0).sum())
        results.append([part.name, size * batches, wrong])
    yield Table("linear-floats", ["Part", "Cases", "Wrong"], results)
