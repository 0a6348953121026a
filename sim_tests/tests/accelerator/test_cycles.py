"""Each of the cycle model's stalls, in an instruction so long that the stall sets its time."""

import pytest

from blockspike import AcceleratorSpec, RtlBackend
from blockspike.golden.accelerator.instructions import Output, Product, RowOperation, Sums
from blockspike.golden.accelerator.machine import Outcome
from blockspike.golden.accelerator.program import Window, link
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.runtime.cycles import program_cost

SPEC = AcceleratorSpec(**ACCELERATOR.presets[0] | {"input_blocks": 96})
RESULTS = 1 << 16
ROWS = {"rows": 60, "width": 32, "x_stride": 128, "result": RESULTS}


def product(rows):
    sizes = {"rows": rows, "depth": 6, "width": 400, "inputs_stride": 64, "group_stride": 96}
    return Product(**sizes, result_kind=Sums.FP16, result=RESULTS, result_stride=800)


INSTRUCTIONS = {
    "even rows": product(8),
    "odd rows, which end in the bank where the next pass begins": product(7),
    "so few rows that each waits for its own sum": product(2),
    "strips of values, which hold up the encoder": RowOperation(
        **ROWS, result_kind=Output.VALUE_CODES, result_stride=2, piece_stride=128
    ),
    "softmax": RowOperation(**ROWS, function=1, result_stride=128),
}


@pytest.mark.parametrize("name", INSTRUCTIONS)
def test_a_long_instruction_takes_the_predicted_cycles(name):
    window, program = Window(SPEC), link(SPEC, [INSTRUCTIONS[name]])
    window.reserve(2 * RESULTS)
    chip = RtlBackend(SPEC, latency=4)
    assert chip.execute(window.job(program)) == Outcome()
    predicted = program_cost(SPEC, program, latency=4).cycles
    assert predicted == pytest.approx(chip.counters["busy_cycles"], rel=0.02)
