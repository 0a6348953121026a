"""The whole chip on SmolLM2-135M: its area, clock, sustained rate, traffic and energy."""

from collections.abc import Iterator
from typing import Any

from blockspike.explore.costs import Flow, cost_unit
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.workload import synthetic_operands
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.models.chip_shapes import model_shape
from blockspike.runtime.cycles import Cost
from blockspike.runtime.decoder.cost import model_cost
from blockspike.runtime.decoder.shape import ModelShape
from blockspike.scripts.bench import peers
from blockspike.scripts.bench.record import BenchInputs, Row, Table
from blockspike.synth.library import load_library

_CHIPS: dict[str, dict[str, Any]] = {
    "`bbfp4_2`": {},
    "`mxfp4`": {"format": "mxfp4"},
    "`bfp5_s2 --rotate`": {"format": "bfp5_s2", "rotate": True},
    "`mxint8`": {"format": "mxint8"},
}
_PARTS = {
    "Array": ("array",),
    "Input buffer, weight buffer and tile register": ("matrix_feed",),
    "FP encoders, FP adders and output buffer": ("accumulators",),
    "Drain": ("drain",),
    "Vector operands and their buffers": ("x_reader", "y_reader", "function_feed", "vector_feed"),
    "Nonlinear unit, with the max unit": ("nonlinear",),
    "Vector unit": ("vector",),
    "Input and output encoder": ("store",),
    "AXI4 master": ("read_port", "write_port"),
}
_CAUSES = {
    "clock": "Clock",
    "ram": "RAMs",
    "switching": "Gates",
    "glitch": "Glitches",
    "wire": "Wires",
    "leakage": "",
}
_RAMS = {
    "input_buffer": "matrix_feed.input_buffer",
    "weight_buffer": "matrix_feed.weight_buffer",
    "output_buffer": "accumulators",
    "x_buffer": "x_reader",
    "y_buffer": "y_reader",
    "rows": "nonlinear",
}
_REST = "Control, registers and instruction fetch"


def rows(inputs: BenchInputs) -> Iterator[Row | Table]:
    shape, library = model_shape(inputs.model), load_library(inputs.liberty)
    tokens, chips = (512, _CHIPS) if not inputs.tiny else (8, {"tiny": ACCELERATOR.presets[0]})
    lines, records = list[Any](), list[Any]()
    for name, options in chips.items():
        operands = None if records or inputs.tiny else synthetic_operands()
        flow, spec = Flow(library, verify=False, operands=operands), AcceleratorSpec(**options)
        record = cost_unit(ACCELERATOR.name, flow, **options)
        area, hertz = record["total_um2"] / 1e6, 1e9 / record["period_ns"]
        prefill = model_cost(spec, shape, tokens)
        decode = model_cost(spec, shape, 1, past=tokens - 1)
        record["sustained"] = prefill.macs / prefill.cycles * hertz / 1e9 / area
        needed = _decode_bits(spec, shape, tokens) / (decode.cycles * spec.bus_bits)
        records.append(record)
        lines.append(
            [
                *(name, area, record["period_ns"], record["sustained"]),
                *(100 * prefill.utilisation(spec), tokens * hertz / prefill.cycles),
                *(prefill.offchip_bits / 8e6 / tokens, hertz / decode.cycles, 100 * needed),
            ]
        )
    prefill_header = ["GMAC/s/mm2", "% of peak", "Prefill tokens/s", "MB a token"]
    header = ["Format", "mm2", "Period ns", *prefill_header, "Decode tokens/s", "% of the bus"]
    yield Table("chip-rates", header, lines)
    yield _parts(records[0])
    yield _peers(records[0], records[-1])
    if "energy_pj" in records[0]:
        yield _energy(records[0], model_cost(AcceleratorSpec(), shape, tokens))


def _decode_bits(spec: AcceleratorSpec, shape: ModelShape, context: int) -> float:
    """What a step must read: every weight and the whole cache, at the format's own bits."""
    attention = 2 * shape.layers * shape.head_size * context
    weights = shape.macs(1, context - 1) - shape.heads * attention
    return (weights + shape.kv_heads * attention) * spec.weights.bits_per_value


def _parts(record: dict[str, Any]) -> Table:
    owners = {part: name for name, parts in _PARTS.items() for part in parts}
    lines: list[list[Any]] = []
    for name in (*_PARTS, _REST, "Whole chip"):
        parts = [p for p in record["parts"] if name in (owners.get(p["part"], _REST), "Whole chip")]
        logic, rams, energy = (
            sum(p.get(key, 0) for p in parts) for key in ("area_um2", "sram_um2", "energy_pj")
        )
        lines.append([name, logic / 1e6, rams / 1e6 or None, energy or None])
    return Table("chip-parts", ["Part", "Logic mm2", "RAM mm2", "pJ a MAC"], lines)


def _peers(first: dict[str, Any], last: dict[str, Any]) -> Table:
    whole = "Sustained. Every RAM, the DMA, the vector units and register overhead"
    ours = [
        (f"blockspike, {r['parameters']['format']}", r["sustained"], whole) for r in (first, last)
    ]
    others = {
        peers.NVDLA: "Peak. Array, sequencer and buffer; no DMA or activation functions",
        peers.ITA: "Peak. Array, softmax and GELU; no activation memory or DMA",
        peers.GEMMINI_MESH: "Peak. 64 MACs of the mesh alone",
    }
    theirs = [(f"{peer.name}, INT8", peer.giga_per_s_mm2, scope) for peer, scope in others.items()]
    return Table("chip-peers", ["Design", "GMAC/s/mm2", "What it counts"], [*ours, *theirs])


def _ram_pj(record: dict[str, Any], cost: Cost) -> float:
    """A softmax value passes two row buffers; here every function's is taken to."""
    counts, total = cost.counts.copy(), 0.0
    counts["rows reads"] = counts["rows writes"] = 2 * counts["function_cycles"]
    for name, owner in _RAMS.items():
        ram = next(r for r in record["rams"] if r["ram"].startswith(owner) and r["macros"])
        total += sum(counts[f"{name} {kind}s"] * ram[f"{kind}_pj"] for kind in ("read", "write"))
    return total


def _energy(record: dict[str, Any], prefill: Cost) -> Table:
    """The simulated run, and prefill with its own cycles and buffer accesses."""
    run, spec = record["simulated"], AcceleratorSpec()
    measured = {cause: record[f"{cause}_pj"] for cause in _CAUSES}
    slower = prefill.cycles / prefill.macs / (run["cycles"] / run["operations"])
    padding = prefill.array_cycles * spec.rows * spec.columns / prefill.macs
    scaled = {
        cause: energy * (slower if cause in ("clock", "leakage") else padding)
        for cause, energy in measured.items()
    }
    scaled["ram"] = _ram_pj(record, prefill) / prefill.macs
    shares = [
        run["operations"] / run["cycles"] / (spec.rows * spec.columns),
        prefill.utilisation(spec),
    ]
    lines = [
        [name, 100 * share, sum(energy.values()), *(energy[cause] for cause in list(_CAUSES)[:-1])]
        for name, share, energy in zip(
            ("The simulated run", "Prefill"), shares, (measured, scaled), strict=True
        )
    ]
    return Table(
        "chip-energy", ["Work", "% of peak", "pJ a MAC", *list(_CAUSES.values())[:-1]], lines
    )
