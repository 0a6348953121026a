"""The float parts' Verilog against NumPy, on operands that the units rarely give them."""

from dataclasses import replace

import numpy as np
import pytest

from blockspike import VerificationError
from blockspike.hdl.emit import emit
from blockspike.sim_tests.harness.float_cases import FLOAT_PARTS
from blockspike.sim_tests.harness.verify import verify


def check(part, change=str):
    operands, results = part.cases(np.random.default_rng(0), 1200)
    unit = replace(part.unit(), model=lambda *_: {"o": results})
    design = emit(unit, unit.spec())
    design = replace(design, verilog=change(design.verilog))
    verify(unit, unit.spec(), inputs={"i": operands}, design=design)


@pytest.mark.parametrize("part", FLOAT_PARTS, ids=lambda part: part.name)
def test_a_float_part_is_ieee(part):
    check(part)


def test_an_adder_that_rounds_ties_up_is_caught():
    with pytest.raises(VerificationError, match="is wrong"):
        check(FLOAT_PARTS[0], lambda text: text.replace("!= 3'd4", "<= 3'd7"))
