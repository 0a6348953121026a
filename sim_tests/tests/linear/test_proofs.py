"""Yosys proves emitted parts equal to plain Verilog arithmetic, for every input."""

import pytest

from blockspike import ToolError
from blockspike.golden.linear.operands import OperandSpec
from blockspike.hdl import DotCore, DotCoreSpec
from blockspike.hdl.linear.mac_parts import FullWidthAdder, SparseAdder
from blockspike.hdl.verilog.modules import to_verilog
from blockspike.synth.yosys import run_yosys, workspace


def prove(part, claim):
    with workspace({"claim.v": part + claim}) as folder:
        passes = ["read_verilog claim.v", "prep -flatten -top claim", "sat -verify -prove holds 1"]
        run_yosys(passes, folder, timeout=300)


def adder_claim(m, o, width):
    return f"""
    module claim(input [{width - 1}:0] addend, input [{2 * m - 1}:0] product,
                 input sign, input [1:0] flags, output holds);
      wire [{width - 1}:0] y, size = product << {m - o} * (flags[0] + flags[1] + 0);
      part part(.addend(addend), .word_mantissa(product), .word_sign(sign), .word_flags(flags),
                .y(y));
      assign holds = y == (sign ? addend - size : addend + size);
    endmodule"""


def adder(kind, m, o):
    spec = OperandSpec(format=f"bbfp{m}_{o}")
    width = spec.sum_bits(32)
    return to_verilog(kind(spec, width), "part"), adder_claim(m, o, width)


@pytest.mark.parametrize("kind", [SparseAdder, FullWidthAdder])
@pytest.mark.parametrize(("m", "o"), [(3, 1), (4, 2), (6, 3), (8, 4), (5, 0)])
def test_adder_adds_the_shifted_product(kind, m, o):
    prove(*adder(kind, m, o))


@pytest.mark.parametrize(("m", "o"), [(3, 1), (4, 2), (4, 3), (5, 1)])
def test_a_product_lane_multiplies(m, o):
    core = DotCore(DotCoreSpec(format=f"bbfp{m}_{o}", lanes=1))
    claim = f"""
    module claim(input [{m + 1}:0] a, b, output holds);
      wire signed [{len(core.y) - 1}:0] y;
      wire signed [31:0] product = a[{m - 1}:0] * b[{m - 1}:0];
      wire signed [31:0] size = product << {m - o} * (a[{m}] + b[{m}] + 0);
      part part(.a(a), .b(b), .y(y));
      assign holds = y == (a[{m + 1}] != b[{m + 1}] ? -size : size);
    endmodule"""
    prove(to_verilog(core, "part"), claim)


def test_a_broken_carry_chain_is_disproved():
    part, claim = adder(SparseAdder, 4, 2)
    assert "| skip" in part
    with pytest.raises(ToolError, match="proof did fail"):
        prove(part.replace("| skip", ""), claim)
