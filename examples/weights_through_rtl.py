"""Send a real weight matrix through the Verilog of `encoder` and `dot`. Needs the `models` extra.

The encoder's own output feeds `dot`, which multiplies each row by the row before it.
"""

import click
import numpy as np

from blockspike import BlockTensor, quantize
from blockspike.golden.linear.dot import row_products
from blockspike.golden.tensor import as_blocks
from blockspike.hdl.catalogue import UNITS
from blockspike.models.loading import load_model
from blockspike.sim_tests.harness.batch import simulate


@click.command(help=__doc__)
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M", show_default=True)
@click.option("--weights", default="model.layers.0.mlp.gate_proj.weight", show_default=True)
@click.option("--format", "number_format", default="bbfp4_2", show_default=True)
def main(model: str, weights: str, number_format: str) -> None:
    matrix = load_model(model).get_parameter(weights).detach().numpy()
    encoder, dot = UNITS["encoder"], UNITS["dot"]

    spec = encoder.spec(format=number_format, input_type="fp32")
    blocks = as_blocks(matrix, spec.lanes).view(np.uint32)
    out = simulate(encoder, spec, {"i": {"values": blocks}}, {"o": len(blocks)}).outputs["o"]
    codes, exponents = (out[name].reshape(len(matrix), -1) for name in ("codes", "exponent"))
    wanted = quantize(matrix, spec.block)
    np.testing.assert_array_equal(out["codes"], wanted.code_blocks())
    np.testing.assert_array_equal(exponents, wanted.exponents)
    print(f"encoder: all {len(blocks):,} blocks of {weights} match the golden model")

    rows = BlockTensor(spec.block, codes, exponents)
    earlier = BlockTensor(spec.block, np.roll(codes, 1, axis=0), np.roll(exponents, 1, axis=0))
    spec, inputs = dot.spec(format=number_format, exponent_bits=8), row_products(rows, earlier)
    run = simulate(dot, spec, inputs, {"o": len(matrix)})
    np.testing.assert_array_equal(run.outputs["o"]["y"], dot.model(spec, inputs)["o"]["y"])
    print(f"dot: all {len(matrix):,} products match the golden model, in {run.cycles:,} cycles")


if __name__ == "__main__":
    main()
