"""How good the testbench is: planted faults, random configurations and synthesised netlists."""

import random
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from blockspike.golden.formats import MX_FORMATS
from blockspike.golden.spec import Spec
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import Design, emit
from blockspike.hdl.unit import Unit
from blockspike.scripts.bench.record import BenchInputs, Row
from blockspike.sim_tests.harness.verify import verify
from blockspike.support.errors import InputError, VerificationError
from blockspike.synth.area import synthesize

FAULTS_A_UNIT = 6
CONFIGURATIONS = 55
_SWAPS = {
    " & ": " | ",
    " | ": " & ",
    " ^ ": " | ",
    " + ": " - ",
    " - ": " + ",
    " == ": " != ",
    "~": "",
}
# Small designs keep each run to a few seconds.
_SMALL: dict[str, Any] = {
    "lanes": 4,
    "rows": 4,
    "columns": 2,
    "block_size": 4,
    "max_row": 32,
    "input_blocks": 24,
    "output_words": 20,
    "fan_in": 12,
    "neurons": 3,
}


def rows(inputs: BenchInputs) -> Iterator[Row]:
    caught = [found for unit in UNITS.values() for found in planted_faults(unit)]
    yield Row("planted faults caught", sum(caught), f"of {len(caught)}")
    rng, units = random.Random(1), list(UNITS.values())
    configurable = [unit for unit in units if len(unit.spec.options()) > 1]
    drawn = [configurable[k % len(configurable)] for k in range(CONFIGURATIONS)]
    passed = [_passes(unit, random_spec(unit, rng)) for unit in drawn]
    yield Row("random configurations verified", sum(passed), f"of {len(passed)}")
    passed = [_passes(unit, small_spec(unit), netlist=True) for unit in units]
    yield Row("synthesised netlists verified", sum(passed), f"of {len(passed)}")


def small_spec(unit: Unit[Any]) -> Spec:
    sizes = {name: size for name, size in _SMALL.items() if name in unit.spec.options()}
    return unit.spec(**sizes | ({"lanes": 2} if "columns" in sizes and "lanes" in sizes else {}))


def planted_faults(unit: Unit[Any], count: int = FAULTS_A_UNIT, seed: int = 1) -> Iterator[bool]:
    """Change one operator at a time, and tell whether the testbench fails."""
    spec = small_spec(unit)
    design = emit(unit, spec)
    text = re.sub(r"//.*", "", design.verilog)
    sites = list(re.finditer("|".join(map(re.escape, _SWAPS)), text))
    for site in random.Random(seed).sample(sites, count):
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


def random_spec(unit: Unit[Any], rng: random.Random) -> Spec:
    """A legal configuration: each option is left alone or drawn, and sizes stay small."""
    while True:
        settings: dict[str, Any] = {}
        for name, option in unit.spec.options().items():
            if name not in _SMALL and rng.random() < 0.4:
                continue
            most = 3 * _SMALL.get(name, 4)
            if name.endswith("format"):
                m = rng.randint(2, 12)
                names = [f"bbfp{m}_{rng.randrange(m)}", f"bfp{m}", rng.choice(list(MX_FORMATS))]
                settings[name] = rng.choices(names, [3, 1, 1])[0]
            elif option.choices:
                fitting = [c for c in option.choices if name not in _SMALL or c <= most]
                settings[name] = rng.choice(fitting)
            elif option.limits:
                low, high = option.limits
                settings[name] = rng.randint(low, max(min(high, most), low))
            elif option.kind is bool:
                settings[name] = rng.random() < 0.5
        try:
            return unit.spec(**settings)
        except InputError:
            continue


def _passes(unit: Unit[Any], spec: Spec, *, netlist: bool = False) -> bool:
    design: Design = emit(unit, spec)
    if netlist:
        mapped = synthesize(design.verilog, design.top, map_memories=True)
        # Gates pass on an undefined bit even where the logic ignores it, so every flip-flop
        # powers up at random instead, as in silicon.
        gates = re.sub(r"\breg (\w+);", r"reg \1 = $random;", mapped.gate_level_verilog())
        design = replace(design, verilog=gates)
    try:
        verify(unit, spec, design=design)
    except VerificationError as error:
        print(f"{spec.departures()}: {error}", file=sys.stderr)
        return False
    return True
