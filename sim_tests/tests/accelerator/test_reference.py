"""The manual's registers, fields and faults are the chip's."""

from itertools import accumulate
from pathlib import Path

import pytest

from blockspike.golden.accelerator.instructions import Fault, Product, RowOperation
from blockspike.golden.accelerator.registers import REGISTERS

PAGE = (Path(__file__).resolve().parents[3] / "docs/programming.md").read_text()


def test_every_register_and_fault_is_listed():
    rows = [f"| {r.offset:#04x} | `{r.name}` | {r.bits} |" for r in REGISTERS.values()]
    rows += [f"| {fault.value} | {fault.name} |" for fault in Fault if fault]
    assert not [row for row in rows if row not in PAGE]


@pytest.mark.parametrize("kind", [Product, RowOperation])
def test_every_field_is_listed_at_its_bits(kind):
    starts = accumulate(kind.widths().values(), initial=4)
    for (name, bits), start in zip(kind.widths().items(), starts, strict=False):
        assert f"| {start + bits - 1}:{start} | `{name}` |" in PAGE
