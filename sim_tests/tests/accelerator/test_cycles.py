"""Each of the cycle model's stalls, in an instruction so long that the stall sets its time."""

import pytest

from blockspike import AcceleratorSpec, RtlBackend
from blockspike.golden.accelerator.instructions import Output, Product, RowOperation, Start
from blockspike.golden.accelerator.layout import layout_of
from blockspike.golden.accelerator.machine import Outcome
from blockspike.golden.accelerator.program import Window, link
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.runtime.cycles import program_cost

#: An item is 3/4 of a beat, and the array takes a tile more slowly than the bus brings one.
SIZES = {"rows": 16, "columns": 16, "bus_bits": 256, "input_blocks": 96, "weight_tiles": 12}
SPEC = AcceleratorSpec(**ACCELERATOR.presets[0] | SIZES | {"output_words": 32})
RESULTS = 1 << 18
ROWS = {"rows": 60, "width": 32, "x_stride": 128, "result": RESULTS}


def product(rows, depth, **fields):
    weights = {"width": 400, "group_stride": layout_of(SPEC).packed_bytes(depth)}
    return Product(rows=rows, depth=depth, **weights, result=RESULTS, result_stride=1600, **fields)


INSTRUCTIONS = {
    "even rows": product(16, 3),
    "odd rows, which end in the bank where the next pass begins": product(15, 3),
    "one row, which waits for each tile": product(1, 24),
    "a run of one beat for each row's start": product(32, 1, start_kind=Start.ROWS),
    "strips of values, which hold up the encoder": RowOperation(
        **ROWS, result_kind=Output.VALUE_CODES, result_stride=6, piece_stride=384
    ),
    "softmax": RowOperation(**ROWS, function=1, result_stride=128),
}


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_a_long_instruction_takes_the_predicted_cycles(name):
    window, program = Window(SPEC), link(SPEC, [INSTRUCTIONS[name]])
    window.reserve(2 * RESULTS)
    chip = RtlBackend(SPEC)
    assert chip.execute(window.job(program)) == Outcome()
    predicted = program_cost(SPEC, program).cycles
    assert predicted == pytest.approx(chip.counters["busy_cycles"], rel=0.02)
