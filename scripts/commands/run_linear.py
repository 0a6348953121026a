"""`blockspike run quantize|matmul`, through the accelerator's driver."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click
from numpy.typing import NDArray

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.packing import to_hex
from blockspike.golden.tensor import BlockTensor
from blockspike.runtime.driver import Driver, GoldenBackend
from blockspike.scripts.arrays import load_array, run_options, save_array
from blockspike.scripts.options import given, print_json, spec_options
from blockspike.support.errors import InputError
from blockspike.support.files import atomic_path, write_text

_ENCODING = ("format", "exponent_bits", "rounding")
_PRODUCT = (*_ENCODING, "activations_format", "weights_format", "style", "columns")
_block_size = click.option(
    "--block-size", "--rows", "rows", type=int, help="Values in a block. [default: 32]"
)


def _driver(backend: str, settings: dict[str, Any]) -> Driver:
    settings.setdefault("columns", min(settings.get("rows", 32), 8))
    # Neither operation uses the nonlinear unit, so the simulator gets the smallest.
    spec = AcceleratorSpec(**settings, function="sigmoid")
    if backend == "golden":
        return Driver(GoldenBackend(spec))
    from blockspike.sim_tests.harness.accelerator import RtlBackend

    return Driver(RtlBackend(spec))


def _finish(driver: Driver, path: Path, y: NDArray[Any], as_json: bool, **record: Any) -> None:
    save_array(path, y)
    if as_json:
        counters = getattr(driver.backend, "counters", {})
        print_json({**record, "output": str(path), "shape": y.shape, **counters})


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
    driver = _driver(backend, given(values, (*_ENCODING, "rows")))
    blocks = driver.quantize(load_array(input_path))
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
    help="Shaped out x in; or a .safetensors file from `perplexity --save-weights`.",
)
@click.option("--layer", help="Which weights to take from a .safetensors file.")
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
    settings = given(values, (*_PRODUCT, "rows"))
    weights: Any
    if layer or weights_path.suffix.lower() == ".safetensors":
        weights = _saved_weights(weights_path, layer)
        saved = weights.format
        settings = {"format": saved.name, "rows": saved.block_size} | settings
        settings.setdefault("weights_format", saved.name)
        if saved.exponent_bits != saved.exponent_choices[0]:
            settings.setdefault("exponent_bits", saved.exponent_bits)
    else:
        weights = load_array(weights_path)
    driver, bias = _driver(backend, settings), load_array(bias_path) if bias_path else None
    y = driver.matmul(load_array(input_path), weights, bias)
    _finish(driver, output_path, y, as_json, operation="matmul", backend=backend)


def _saved_weights(path: Path, layer: str | None) -> BlockTensor:
    from blockspike.golden.store import load_tensors

    tensors = load_tensors(path)
    if layer is None and len(tensors) == 1:
        return next(iter(tensors.values()))
    if layer not in tensors:
        some = ", ".join(list(tensors)[:3])
        raise InputError(
            f"give --layer with one of the {len(tensors)} names in {path}: {some}, ..."
        )
    return tensors[layer]


quantize.params += spec_options(AcceleratorSpec, _ENCODING)
matmul.params += spec_options(AcceleratorSpec, _PRODUCT)
COMMANDS = [quantize, matmul]
