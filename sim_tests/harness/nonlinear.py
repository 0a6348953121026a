"""Whole arrays through the nonlinear unit's Verilog."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockspike.golden.nonlinear.model import as_rows
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.golden.nonlinear.traffic import row_beats
from blockspike.golden.tensor import from_blocks, real_array
from blockspike.golden.traffic import beat_count
from blockspike.hdl.nonlinear.units import NONLINEAR
from blockspike.sim_tests.harness.batch import simulate


@dataclass(frozen=True)
class Timing:
    beats: int = 0
    cycles: int = 0
    #: Cycles in which the unit refused an input beat.
    stall_cycles: int = 0
    #: Bits read from the outside memory of loaded tables.
    table_bits: int = 0


def simulate_function(
    name: str, x: ArrayLike, spec: NonlinearSpec, memory_delay: tuple[int, int] = (1, 1)
) -> tuple[NDArray[np.float16], Timing]:
    """What `evaluate` gives, from the compiled simulator, and how long it took."""
    function = spec.functions[spec.code(name)]
    values = real_array(x)
    inputs = row_beats(function, as_rows(values, function, spec), spec)
    beats = beat_count(inputs)
    if not beats:
        return np.empty(values.shape, np.float16), Timing()
    run = simulate(NONLINEAR, spec, {"i": inputs}, {"o": beats}, memory_delay=memory_delay)
    word_bits = spec.word_entries * sum(spec.entries.widths.values())
    timing = Timing(
        beats, run.cycles, run.stalls["i"], run.beats.get("table_response", 0) * word_bits
    )
    bits = run.outputs["o"]["values"].astype(np.uint16)
    return from_blocks(bits, values.shape).view(np.float16), timing
