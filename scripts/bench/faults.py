"""How good the testbench is: planted faults, and synthesised netlists."""

import random
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.hdl.unit import Unit
from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.sim_tests.harness.configurations import small_spec
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.errors import VerificationError
from blockspike.synth.area import synthesize

FAULTS_A_UNIT = 6
_SWAPS = {
    " & ": " | ",
    " | ": " & ",
    " ^ ": " | ",
    " + ": " - ",
    " - ": " + ",
    " == ": " != ",
    "~": "",
}


def rows(inputs: BenchInputs) -> Iterator[Table]:
    units = [UNITS["mac"]] if inputs.tiny else list(UNITS.values())
    count = 1 if inputs.tiny else FAULTS_A_UNIT
    checks = {
        f"One operator changed at random in the Verilog, {count} times in each unit: caught": [
            caught for unit in units for caught in planted_faults(unit, count)
        ],
        "Each netlist but the accelerator's, with flip-flops that power up at random: passes": [
            netlist_passes(unit) for unit in units if not unit.runs_programs
        ],
    }
    table = [[check, f"{sum(results)} of {len(results)}"] for check, results in checks.items()]
    yield Table("verification-faults", ["Check", "Result"], table)


def planted_faults(unit: Unit[Any], count: int, seed: int = 2) -> Iterator[bool]:
    """Change one operator at a time, and tell whether the testbench fails."""
    spec = small_spec(unit)
    design = emit(unit, spec)
    text = re.sub(r"//.*", "", design.verilog)
    sites = list(re.finditer("|".join(map(re.escape, _SWAPS)), text))
    for site in random.Random(seed).sample(sites, min(count, len(sites))):
        faulty = text[: site.start()] + _SWAPS[site[0]] + text[site.end() :]
        try:
            verify(unit, spec, design=replace(design, verilog=faulty))
        except VerificationError:
            yield True
        else:
            start, stop = text.rfind(";", 0, site.start()) + 1, text.find(";", site.end())
            where = f"{text[start : site.start()]}>>{site[0]}<<{text[site.end() : stop]}"
            print(f"not caught in {unit.name}: {' '.join(where.split())}", file=sys.stderr)
            yield False


def netlist_passes(unit: Unit[Any]) -> bool:
    spec = small_spec(unit)
    design = emit(unit, spec)
    mapped = synthesize(design.verilog, design.top, map_memories=True)
    # Gates pass on an undefined bit even where the logic ignores it, so every flip-flop powers up
    # at random instead, as in silicon.
    gates = re.sub(r"\breg (\w+);", r"reg \1 = $random;", mapped.gate_level_verilog())
    try:
        verify(unit, spec, design=replace(design, verilog=gates))
    except VerificationError as error:
        print(f"the netlist of {unit.name}: {error}", file=sys.stderr)
        return False
    return True
