"""The float adders and rounders against NumPy, on directed cases in the compiled simulator."""

from collections.abc import Iterator

import numpy as np

from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.sim_tests.harness.batch import simulate
from blockspike.sim_tests.harness.float_cases import FLOAT_PARTS

_CASES = 1_000_000


def rows(inputs: BenchInputs) -> Iterator[Table]:
    count = 1000 if inputs.tiny else _CASES
    results: list[list[str | float]] = []
    for part in FLOAT_PARTS[: 1 if inputs.tiny else None]:
        unit, (operands, expected) = part.unit(), part.cases(np.random.default_rng(1), count)
        found = simulate(unit, unit.spec(), {"i": operands}, {"o": count}).outputs["o"]
        wrong = np.any([found[name] != expected[name] for name in expected], axis=0)
        results.append([part.name, count, int(wrong.sum())])
    yield Table("linear-floats", ["Part", "Cases", "Wrong"], results)
