"""Add tanh to the nonlinear unit: measure its error, verify the RTL and write the Verilog.

python examples/nonlinear_tanh.py [FOLDER]
"""

import sys
from pathlib import Path

import numpy as np

from blockspike.golden.nonlinear.functions import Function
from blockspike.golden.nonlinear.model import evaluate
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.sim_tests.harness.verify import verify

tanh = Function("tanh", np.tanh, active=(-4, 4), below=-1, above=1)
spec = NonlinearSpec(custom=(tanh,), function="gelu,tanh", lanes=4)

x = np.linspace(-6, 6, 10_000).astype(np.float16)
error = np.abs(evaluate("tanh", x, spec) - np.tanh(x.astype(np.float64)))
print(f"largest error: {error.max():.5f}")

unit = UNITS["nonlinear"]
verdict = verify(unit, spec)
print(f"the RTL matches the model on {verdict.output_beats} beats")
print(f"select tanh with function code {spec.code('tanh')}")

folder = Path(sys.argv[1] if len(sys.argv) > 1 else "build/tanh")
print("wrote", *emit(unit, spec).write(folder))
