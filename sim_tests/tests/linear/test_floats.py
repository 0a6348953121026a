"""The float parts' Verilog against NumPy, on operands that the units rarely give them."""

from dataclasses import replace

import numpy as np
import pytest

from blockspike import VerificationError
from blockspike.golden.floats import FP16, FP32, float32_patterns
from blockspike.hdl.arith.float_adder import FloatAdder
from blockspike.hdl.arith.floats import FloatConverter
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.sim_tests.harness.verify import verify

COUNT = 4000


def check(component, inputs, outputs, change=str):
    """Run a combinational part through the testbench in `dot_core`'s place."""
    unit = replace(
        UNITS["dot_core"], component=lambda _: component, model=lambda *_: {"o": outputs}
    )
    design = emit(unit, unit.spec())
    design = replace(design, verilog=change(design.verilog))
    verify(unit, unit.spec(), inputs={"i": inputs}, design=design)


def floats(rng, fields):
    """Fractions with long runs of equal bits, which make ties and long carries."""
    ends = 1 << rng.integers(0, 24, (3, COUNT))
    runs = np.bitwise_xor.reduce((ends - 1) * rng.integers(0, 2, ends.shape))
    fractions = np.where(rng.random(COUNT) < 0.7, runs, rng.integers(0, 1 << 23, COUNT))
    return (rng.integers(0, 2, COUNT) << 31 | fields << 23 | fractions).astype(np.uint32)


def sums(lowest, highest):
    rng = np.random.default_rng(0)
    fields = rng.choice([*range(lowest, highest + 1), *[lowest, lowest + 1, highest] * 30], COUNT)
    gaps = rng.choice([*range(-28, 29), *[-2, -1, 0, 0, 1, 2] * 10, -100, 100], COUNT)
    a, b = floats(rng, fields), floats(rng, np.clip(fields + gaps, lowest, highest))
    a[:40], b[20:60], b[60:80] = 0, 0, a[60:80] ^ 1 << 31
    with np.errstate(all="ignore"):
        return {"a": a, "b": b}, {"y": float32_patterns(a.view("f4") + b.view("f4"))}


@pytest.mark.parametrize(("lowest", "highest"), [(0, 255), (0, 254), (30, 255), (30, 250)])
def test_the_adder_is_ieee(lowest, highest):
    adder = FloatAdder(subnormals=lowest == 0, infinities=highest > 250)
    check(adder, *sums(lowest, highest))


def test_an_adder_that_rounds_ties_up_is_caught():
    with pytest.raises(VerificationError):
        check(FloatAdder(), *sums(0, 255), lambda text: text.replace("!= 3'd4", "<= 3'd7"))


def test_narrowing_rounds_to_nearest_even_and_reports_overflow():
    rng = np.random.default_rng(0)
    x = floats(rng, rng.choice([0, 1, 254, 255, *range(98, 146)], COUNT))
    values = x.view("f4")
    with np.errstate(all="ignore"):
        halves = values.astype("f2") + np.float16(0)
    y = np.where(np.isnan(halves), FP16.nan, halves.view("u2"))
    overflow = np.isinf(halves) & np.isfinite(values)
    check(FloatConverter(FP32, FP16), {"x": x}, {"y": y, "overflow": overflow})
