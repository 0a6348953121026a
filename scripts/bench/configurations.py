"""Whether configurations beyond the presets pass lint and the testbench."""

import random
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from blockspike.golden.spec import Spec
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.hdl.unit import Unit
from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.sim_tests.harness.configurations import pairwise_specs, random_spec
from blockspike.sim_tests.harness.lint import lint
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.errors import VerificationError

RANDOM_A_UNIT = 5


def rows(inputs: BenchInputs) -> Iterator[Table]:
    units = [UNITS["int8_mac"]] if inputs.tiny else [u for u in UNITS.values() if u.spec.options()]
    table = []
    for unit in units:
        rng = random.Random(1)
        drawn = [random_spec(unit, rng) for _ in range(1 if inputs.tiny else RANDOM_A_UNIT)]
        table.append([f"`{unit.name}`", passing(unit, pairwise_specs(unit)), passing(unit, drawn)])
    header = ["Unit", "Pairwise configurations that pass", "Random ones that pass"]
    yield Table("verification-configurations", header, table)


def passing(unit: Unit[Any], specs: Sequence[Spec]) -> str:
    passed = 0
    for spec in specs:
        design = emit(unit, spec)
        try:
            lint(design.verilog)
            verify(unit, spec, design=design)
            passed += 1
        except VerificationError as error:
            print(f"{unit.name} {spec.departures()}: {error}", file=sys.stderr)
    return f"{passed} of {len(specs)}"
