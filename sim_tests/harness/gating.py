"""Stops the clocks of the accelerator's large parts while they are idle, in the compiled simulator.

Verilator evaluates all logic that a ticking register feeds, and in decode the array works in one
cycle of twenty. A part's clock runs while any of its streams offers a beat, and for as long
afterwards as it can work unseen. A test holds bits and cycles to those of the unchanged Verilog.
"""

import re

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.vector.spec import Operation

_GATE = """\
  reg [19:0] {part}_linger = 0;
  reg {part}_awake = 1;
  wire {part}_stirred = rst | control_clear | {stirs};
  always @(posedge clk)
    {part}_linger <= {part}_stirred ? {linger} : {part}_linger - {{19'd0, |{part}_linger}};
  always @(negedge clk) {part}_awake <= {part}_stirred | {wakes} | (|{part}_linger);
  wire {part}_clk = clk & {part}_awake;
"""


def _parts(spec: AcceleratorSpec) -> dict[str, tuple[str, str, int]]:
    """For each: what sets it to work, what it acts on within a cycle, and how long it may work."""

    def offers(part: str, *streams: str) -> str:
        return " | ".join(f"{part}_{stream}_valid" for stream in streams)

    tables = ("table_request", "table_response") * (spec.tables == "loaded")
    nonlinear = 2 * spec.nonlinear.row_beats + 2 * spec.nonlinear.latency
    encoder = max(spec.encoder(fmt).latency for fmt in spec.encodings.values())
    store = 2 * spec.item_values + encoder + 8
    return {
        "array": (
            "array0_i_valid | array0_o_valid & ~array0_o_ready",
            "array0_w_valid",
            spec.array_latency,
        ),
        "accumulators": (
            offers("accumulators", "i_0", "starts", "o"),
            offers("accumulators", "passes"),
            2 * spec.chain + 1,
        ),
        "drain": (offers("drain", "jobs", "i", "o"), "1'd0", 4),
        "nonlinear": (offers("nonlinear", "i", "o", *tables), "1'd0", nonlinear),
        "vector": (
            offers("vector", "i", "o"),
            "1'd0",
            12 + spec.vector.cycles_through(Operation.MEAN),
        ),
        "store": (offers("store", "jobs", "i", "o"), "1'd0", store),
    }


def with_gated_clocks(verilog: str, spec: AcceleratorSpec) -> str:
    """The top module comes first in the text."""
    end = verilog.index("endmodule")
    top = verilog[:end]
    for part, (stirs, wakes, linger) in _parts(spec).items():
        top, found = re.subn(rf"(\s{part}\d*\s+\(\s*\.clk)\(clk\)", rf"\1({part}_clk)", top)
        assert found, part
        top += _GATE.format(part=part, stirs=stirs, wakes=wakes, linger=f"20'd{linger}")
    return top + verilog[end:]
