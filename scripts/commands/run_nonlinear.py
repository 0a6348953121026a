"""`blockspike run softmax|sigmoid|silu|gelu`."""

from pathlib import Path
from typing import Any

import click
import numpy as np

from blockspike.golden.nonlinear.functions import BUILT_IN, SOFTMAX, Function
from blockspike.golden.nonlinear.model import evaluate
from blockspike.golden.nonlinear.spec import NonlinearSpec
from blockspike.scripts.arrays import load_array, run_options, save_array
from blockspike.scripts.options import given, print_json, spec_options
from blockspike.support.errors import InputError
from blockspike.support.files import check_outputs

_OPTIONS = ("format", "exponent_bits", "lanes", "address_bits", "interpolate", "tables")
_ROUNDS_TO_INFINITY = np.float64(65520)


def _command(function: Function) -> click.Command:
    names = (*_OPTIONS, "max_row") if function is SOFTMAX else _OPTIONS
    what = "Softmax along the last axis" if function is SOFTMAX else f"Elementwise {function.name}"

    @click.command(function.name, help=f"{what}, in FP16.")
    @run_options
    def command(
        input_path: Path, output_path: Path, backend: str, as_json: bool, **values: Any
    ) -> None:
        check_outputs({"--output": output_path}, {"--input": input_path})
        spec = NonlinearSpec(function=function.name, **given(values, names))
        x = load_array(input_path)
        # As an infinity, a huge value gives the right result only where the function levels off.
        levels_off = function is not SOFTMAX and function.above != "x"
        peak = np.max(x, initial=0, where=np.isfinite(x))
        if peak >= _ROUNDS_TO_INFINITY and not levels_off:
            raise InputError(f"{input_path} holds {peak:g}, beyond FP16's 65504; scale the input")
        record: dict[str, Any] = {"operation": function.name, "backend": backend}
        if backend == "rtl":
            from blockspike.sim_tests.harness.nonlinear import simulate_function

            y, timing = simulate_function(function.name, x, spec)
            record |= vars(timing)
        else:
            y = evaluate(function.name, x, spec)
        save_array(output_path, y)
        if as_json:
            print_json(record | {"output": str(output_path), "shape": y.shape})

    command.params += spec_options(NonlinearSpec, names)
    return command


COMMANDS = [_command(function) for function in BUILT_IN]
