"""A stall that crosses a whole engine in one cycle would set an FPGA's clock."""

from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.synth.yosys import run_yosys, workspace

#: Where a stall begins, a wire that it reaches within the cycle, and one that it must not.
STALLS = [
    ("write_port.outgoing_parked", "drain.o_ready", "accumulators.advance"),
    ("store.padder.out_parked", "vector.advance", "nonlinear.encoder.advance"),
    ("x_reader.*.room", "x_reader.*.left", "x_reader.*.asks"),
]


def test_stalls_end_at_a_register():
    unit = UNITS["accelerator"]
    design = emit(unit, unit.spec(**unit.presets[0]))
    passes = ["read_verilog design.v", f"hierarchy -top {design.top}", "proc", "flatten"]
    for start, near, far in STALLS:
        passes += [
            f"select -set reached w:{start} %coe*",
            f"select -assert-any @reached w:{near} %i",
            f"select -assert-any w:{far} @reached %d",
        ]
    with workspace({"design.v": design.verilog}) as work:
        run_yosys(passes, work)
