"""Predicts a program's cycles and traffic without simulating it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from blockspike.golden.accelerator.instructions import RECORD_BYTES, Product, Record, RowOperation
from blockspike.golden.accelerator.layout import layout_of, whole
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.runtime.chains import ChainPlan, LayerShape
from blockspike.runtime.overlap import overlapped_cycles
from blockspike.runtime.timing import shape_of, shape_timing
from blockspike.support.errors import InputError

#: Cycles from a read's address to its first data, and from a write's last data to its response.
DEFAULT_LATENCY = 100
_MOST_LATENCY = 10_000


@dataclass(frozen=True)
class Cost:
    cycles: int = 0
    #: Products that are not padding.
    macs: int = 0
    #: What crosses the bus in whole beats, programs included.
    offchip_bits: int = 0
    #: Bits read from and written to the buffers in `AcceleratorSpec.buffers`.
    buffer_bits: int = 0
    #: "array_cycles", "vector_cycles" and "function_cycles", in which those units take a beat;
    #: "beats_in" and "beats_out"; and "NAME reads" and "NAME writes" for each buffer.
    counts: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(**{name: figure + vars(other)[name] for name, figure in vars(self).items()})

    def __mul__(self, times: int) -> "Cost":
        counts = Counter({name: times * count for name, count in self.counts.items()})
        figures = {name: times * figure for name, figure in vars(self).items() if name != "counts"}
        return Cost(**figures, counts=counts)

    @property
    def array_cycles(self) -> int:
        return self.counts["array_cycles"]

    @property
    def beats_in(self) -> int:
        return self.counts["beats_in"]

    @property
    def beats_out(self) -> int:
        return self.counts["beats_out"]

    def utilisation(self, spec: AcceleratorSpec) -> float:
        """The share of the array's multipliers that do useful work, over all cycles."""
        return self.macs / (self.cycles * spec.rows * spec.columns)


def check_latency(latency: int) -> None:
    if not 1 <= latency <= _MOST_LATENCY:
        raise InputError(f"the latency must be from 1 to {_MOST_LATENCY} cycles, not {latency}")


def chain_cost(
    spec: AcceleratorSpec, rows: int, layers: Sequence[LayerShape], latency: int = DEFAULT_LATENCY
) -> Cost:
    """What `Driver.chain` costs for this many rows of input."""
    if rows < 1 or not layers or min(min(k.inputs, k.outputs) for k in layers) < 1:
        raise InputError("a chain needs at least one row and one layer, with inputs and outputs")
    cost = program_cost(spec, ChainPlan(spec, rows, layers).program, latency)
    return replace(cost, macs=rows * sum(layer.inputs * layer.outputs for layer in layers))


def program_cost(
    spec: AcceleratorSpec, program: Sequence[Record], latency: int = DEFAULT_LATENCY
) -> Cost:
    """For a linked program. Its `macs` is 0, since only the caller knows what is padding."""
    check_latency(latency)
    layout, counts = layout_of(spec), Counter[str]()
    shapes = {
        index: shape_of(layout, record)
        for index, record in enumerate(program)
        if isinstance(record, Product | RowOperation)
    }
    for shape, times in Counter(shapes.values()).items():
        for name, count in shape_timing(shape, latency).counts.items():
            counts[name] += times * count
    counts["beats_in"] += 2 * whole(RECORD_BYTES, spec.bus_bytes)  # each engine reads the header
    return cost_of(spec, overlapped_cycles(spec, program, shapes, latency), counts)


def cost_of(spec: AcceleratorSpec, cycles: float, counts: Counter[str]) -> Cost:
    buffer_bits = sum(
        buffer.width * (counts[f"{name} reads"] + counts[f"{name} writes"])
        for name, buffer in spec.buffers.items()
    )
    offchip_bits = (counts["beats_in"] + counts["beats_out"]) * spec.bus_bits
    return Cost(round(cycles), 0, offchip_bits, buffer_bits, counts)
