"""What a format does to values, for callers that need no codes."""

from typing import Any

import numpy as np

from blockspike.golden.formats import Format
from blockspike.golden.ranges import check_not_too_large, tensor_scales
from blockspike.golden.rounding import check_rounding, choose_scales, in_units
from blockspike.golden.rounding import round_units as round_units
from blockspike.golden.rows import Floats, as_blocks, chunks, from_blocks, narrowed


def emulate(
    values: Floats,
    fmt: Format,
    rounding: str = "nearest-even",
    exponent_offset: int = 0,
    *,
    scale_rule: str | None = None,
    per_row: bool = False,
) -> Floats:
    """`quantize(values).dequantize()` without the codes, in the float32 or float64 of `values`.

    A tiny tensor is flushed, as in hardware. With `per_row`, each row has its own tensor scale.
    """
    check_rounding(rounding)
    rule = fmt.scale_rule(scale_rule)
    stored = fmt.rotation.apply(values) if fmt.rotation else values
    blocks = as_blocks(stored, fmt.block_size)
    result = np.empty(blocks.shape, values.dtype)
    outer: Any = tensor_scales(stored, fmt, per_row)
    if per_block := np.ndim(outer) > 0:
        outer = np.repeat(outer, -(-stored.shape[-1] // fmt.block_size))
    for rows in chunks(blocks):
        part, tensor_scale = np.ascontiguousarray(blocks[rows]), outer[rows] if per_block else outer
        magnitudes = np.abs(part)
        scales = choose_scales(magnitudes, part, fmt, rounding, rule, exponent_offset, tensor_scale)
        check_not_too_large(part, scales, fmt)
        rounded = round_units(in_units(magnitudes, scales, fmt, tensor_scale), part, fmt, rounding)
        with np.errstate(over="ignore"):
            units = narrowed(fmt.units(scales, tensor_scale), rounded)
            np.multiply(rounded, units, out=result[rows], casting="same_kind")
    result = from_blocks(result, stored.shape)
    if fmt.rotation:
        return from_blocks(as_blocks(fmt.rotation.undo(result), fmt.rotation.size), values.shape)
    return result
