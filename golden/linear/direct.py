"""Products with activations that no encoder builds, and the settings that saved weights imply."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import Format
from blockspike.golden.linear.encoder import MOST_SCALE_MANTISSA_BITS
from blockspike.golden.linear.matmul import accumulate_products
from blockspike.golden.linear.operands import OperandSpec
from blockspike.golden.smoothing import input_shifts, shifted
from blockspike.golden.tensor import BlockTensor, quantize
from blockspike.support.errors import InputError


def has_encoder(fmt: Format) -> bool:
    return not fmt.scale.two_level and fmt.scale.mantissa_bits <= MOST_SCALE_MANTISSA_BITS


def product_settings(given: dict[str, Any], weights: object) -> dict[str, Any]:
    """`given`, and defaults that suit both formats and any weights that are already in blocks."""
    defaults: dict[str, Any] = {}
    if isinstance(weights, BlockTensor):
        saved = weights.format
        bits = min(saved.scale.mantissa_bits, MOST_SCALE_MANTISSA_BITS)
        defaults = {
            "format": (saved if has_encoder(saved) else saved.with_scale_mantissa(bits)).name,
            "weights_format": saved.name,
            "rows": saved.rotation.size if saved.rotation else saved.block_size,
            "weights_block": saved.block_size,
            "rotate": saved.rotated,
        }
        if saved.exponent_bits != saved.exponent_choices[0]:
            defaults["exponent_bits"] = saved.exponent_bits
    settings = defaults | given
    operands = _operands(settings)
    return {"rows": min(operands.a.block_size, operands.b.block_size)} | settings


def _operands(settings: dict[str, Any]) -> OperandSpec:
    return OperandSpec(**{key: settings[key] for key in OperandSpec.options() if key in settings})


def fits_accelerator(settings: dict[str, Any]) -> bool:
    return has_encoder(_operands(settings).a)


def direct_product(
    x: NDArray[Any], weights: Any, bias: NDArray[Any] | None, settings: dict[str, Any]
) -> NDArray[np.float32]:
    """x @ weights.T in the accelerator's arithmetic; then both tensor scales, then the bias."""
    operands, rows, rule = _operands(settings), settings["rows"], settings.get("scale_rule")
    a_format = Format.parse(operands.a, block_size=rows, rotate=settings.get("rotate"))
    b_format = Format.parse(operands.b, block_size=settings.get("weights_block", rows))
    b_format, rounding = b_format.weights_for(a_format), settings.get("rounding", "nearest-even")
    if not isinstance(weights, BlockTensor):
        weights = quantize(weights, b_format, rounding=rounding, scale_rule=rule)
    if weights.format != b_format:
        raise InputError(
            f"the options contradict the saved weights' {weights.format}; leave them out"
        )
    if len(weights.shape) != 2 or x.shape[-1:] != weights.shape[1:] or 0 in weights.shape:
        raise InputError(
            f"values shaped {x.shape} cannot meet weights shaped {weights.shape}; "
            "weights are out x in, and not empty"
        )
    if bias is not None and bias.shape != weights.shape[:1]:
        raise InputError(f"the bias must have {weights.shape[0]} values, not shape {bias.shape}")
    values = shifted(x.reshape(-1, x.shape[-1]), input_shifts(weights), -1)
    a = quantize(values, a_format, rounding=rounding, scale_rule=a_format.activation_rule(rule))
    sums = np.zeros((len(values), weights.shape[0]), np.float32)
    overflow = accumulate_products(sums, a, weights)
    with np.errstate(over="ignore", invalid="ignore"):
        scale = np.float64(a.tensor_scale * weights.tensor_scale)
        y = (sums * scale + (0 if bias is None else bias)).astype(np.float32)
    if overflow or np.isinf(y).any():
        raise InputError("a sum is beyond FP32's range; scale the operands")
    return y.reshape(*x.shape[:-1], weights.shape[0])
