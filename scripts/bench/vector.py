"""The vector unit's RMSNorm beside an open one, by the peers' own measure."""

from collections.abc import Iterator
from typing import Any

from blockspike.explore.costs import Flow, cost_unit
from blockspike.golden.accelerator.instructions import RowOperation
from blockspike.golden.accelerator.layout import layout_of
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.vector.spec import Operation
from blockspike.runtime.timing import timing
from blockspike.scripts.bench.peers import MASE_RMSNORM
from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.synth.library import load_library

_ROWS, _WIDTHS = 1000, (64, 576, 4096)


def rows(inputs: BenchInputs) -> Iterator[Table]:
    lanes, peer = 2 if inputs.tiny else 8, MASE_RMSNORM
    cost = cost_unit("vector", Flow(load_library(inputs.liberty), verify=False), lanes=lanes)
    area, delay = cost["abc_area_um2"], cost["delay_ns"]
    layout = layout_of(AcceleratorSpec(lanes=lanes, bus_bits=1024))  # so that it never waits
    table: list[list[Any]] = []
    for width in _WIDTHS:
        norm = RowOperation(operation=Operation.NORMALISE, rows=_ROWS, width=width)
        rate = _ROWS * width / timing(layout, norm, latency=1).busy * 1e6 / area / delay
        table.append([f"Ours, {lanes} lanes of FP32, rows of {width:,}", area, delay, rate])
    label = f"{peer.name} ({peer.source}), 8 lanes of 8 bits, rows of 64"
    table.append([label, peer.area_um2, peer.delay_ns, peer.giga_per_s_mm2])
    yield Table("vector-peers", ["RMSNorm", "Area um2", "Delay ns", "G values/s/mm2"], table)
