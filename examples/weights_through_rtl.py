"""Send a real weight matrix through the Verilog of `encoder` and `dot`. Needs the `models` extra.

The encoder's own output feeds `dot`, which multiplies each row by the row before it.
"""

import click
import numpy as np
from transformers import AutoModelForCausalLM

from blockspike import quantize
from blockspike.hdl.catalogue import UNITS
from blockspike.sim_tests.harness.batch import simulate


@click.command(help=__doc__)
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M", show_default=True)
@click.option("--weights", default="model.layers.0.mlp.gate_proj.weight", show_default=True)
@click.option("--format", "number_format", default="bbfp4_2", show_default=True)
def main(model: str, weights: str, number_format: str) -> None:
    network = AutoModelForCausalLM.from_pretrained(model)
    matrix = network.get_parameter(weights).detach().float().numpy()
    encoder, dot = UNITS["encoder"], UNITS["dot"]

    spec = encoder.spec(format=number_format, input_type="fp32")
    matrix = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % spec.lanes)])
    blocks = matrix.reshape(-1, spec.lanes).view(np.uint32)
    out = simulate(encoder, spec, {"i": {"values": blocks}}, {"o": len(blocks)}).outputs["o"]
    wanted = quantize(matrix, spec.block)
    np.testing.assert_array_equal(out["codes"].ravel(), wanted.codes.ravel())
    np.testing.assert_array_equal(out["exponent"], wanted.exponents.ravel())
    print(f"encoder: all {len(blocks):,} blocks of {weights} match the golden model")

    row_blocks = len(blocks) // len(matrix)
    beats = {"a": out["codes"], "a_exponent": out["exponent"]}
    beats["b"] = np.roll(beats["a"], row_blocks, axis=0)
    beats["b_exponent"] = np.roll(beats["a_exponent"], row_blocks)
    beats["last"] = np.arange(len(blocks)) % row_blocks == row_blocks - 1
    spec, inputs = dot.spec(format=number_format, exponent_bits=8), {"i": beats}
    run = simulate(dot, spec, inputs, {"o": len(matrix)})
    np.testing.assert_array_equal(run.outputs["o"]["y"], dot.model(spec, inputs)["o"]["y"])
    print(f"dot: all {len(matrix):,} products match the golden model, in {run.cycles:,} cycles")


if __name__ == "__main__":
    main()
