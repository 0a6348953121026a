"""`blockspike run quantize|matmul`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from numpy.typing import NDArray

from blockspike.golden import tensor
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.linear.direct import direct_product, fits_accelerator, product_settings
from blockspike.golden.packing import to_hex
from blockspike.golden.store import load_layer
from blockspike.runtime.backends import GoldenBackend
from blockspike.runtime.driver import Driver
from blockspike.scripts.arrays import load_array, run_options, save_array
from blockspike.scripts.options import given, print_json, spec_options
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_path, check_outputs, write_text

_ENCODING = ("format", "exponent_bits", "rounding", "scale_rule", "rotate")
_PRODUCT = (*_ENCODING, "activations_format", "weights_format", "weights_block", "style", "columns")
_block_size = click.option(
    "--block-size", "--rows", "rows", type=int, help="Values in a block. [default: the format's]"
)


def _driver(backend: str, settings: dict[str, Any]) -> Driver:
    # A narrow array and the smallest nonlinear unit build soonest, and change no result.
    settings.setdefault("columns", 8)
    spec = AcceleratorSpec(**settings, function="sigmoid")
    if backend == "golden":
        return Driver(GoldenBackend(spec))
    from blockspike.sim_tests.harness.accelerator import RtlBackend

    return Driver(RtlBackend(spec))


def _finish(driver: Driver | None, path: Path, y: NDArray[Any], as_json: bool, **said: Any) -> None:
    save_array(path, y)
    if as_json:
        counters = getattr(driver and driver.backend, "counters", {})
        print_json({**said, "output": str(path), "shape": y.shape, **counters})


@click.command()
@run_options
@_block_size
@click.option("--hex", "hex_path", type=Path, metavar="FILE", help="Also write $readmemh blocks.")
def quantize(
    input_path: Path,
    output_path: Path,
    backend: str,
    as_json: bool,
    hex_path: Path | None,
    **values: Any,
) -> None:
    """Round to a block format along the last axis, and write the values it holds."""
    check_outputs({"--output": output_path, "--hex": hex_path}, {"--input": input_path})
    x, settings, driver = load_array(input_path), given(values, (*_ENCODING, "rows")), None
    if backend == "golden":
        blocks = tensor.quantize(x, block_size=settings.pop("rows", None), **settings)
    elif settings.get("scale_rule") == "search":
        raise InputError("the encoder cannot search; use --scale-rule ceil, or --backend golden")
    else:
        driver = _driver(backend, settings)
        blocks = driver.quantize(x)
    y = blocks.dequantize()
    with ExitStack() as both_or_neither:
        if hex_path:
            write_text(both_or_neither.enter_context(atomic_path(hex_path)), to_hex(blocks))
        _finish(driver, output_path, y, as_json, operation="quantize", backend=backend)


@click.command()
@run_options
@click.option(
    "--weights",
    "weights_path",
    type=Path,
    required=True,
    metavar="W.npy",
    help="Shaped out x in; or a .safetensors file or folder of saved, MXFP4 or NVFP4 weights.",
)
@click.option("--layer", help="Which weights to take from those; NAME[3] is one of a stack.")
@click.option("--bias", "bias_path", type=Path, metavar="B.npy", help="One value an output.")
@_block_size
def matmul(
    input_path: Path,
    output_path: Path,
    backend: str,
    as_json: bool,
    weights_path: Path,
    layer: str | None,
    bias_path: Path | None,
    **values: Any,
) -> None:
    """X @ W.T with both operands quantised, as float32."""
    inputs = {"--input": input_path, "--weights": weights_path, "--bias": bias_path}
    check_outputs({"--output": output_path}, inputs)
    saved = layer or weights_path.is_dir() or weights_path.suffix.lower() == ".safetensors"
    weights = load_layer(weights_path, layer) if saved else load_array(weights_path)
    x, bias, driver = load_array(input_path), load_array(bias_path) if bias_path else None, None
    settings = product_settings(given(values, (*_PRODUCT, "rows")), weights)
    if backend == "golden" and not fits_accelerator(settings):
        y = direct_product(x, weights, bias, settings)
    else:
        driver = _driver(backend, settings)
        y = driver.matmul(x, weights, bias)
    _finish(driver, output_path, y, as_json, operation="matmul", backend=backend)


quantize.params += spec_options(AcceleratorSpec, _ENCODING)
matmul.params += spec_options(AcceleratorSpec, _PRODUCT)
COMMANDS = [quantize, matmul]
