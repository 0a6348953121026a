"""What a format does to values, for callers that need no codes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from blockspike.golden.formats import Format
from blockspike.golden.ranges import check_not_too_large, tensor_scales
from blockspike.golden.rotation import Rotation
from blockspike.golden.rounding import check_rounding, choose_scales, in_units, round_units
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
    if fmt.rotation:
        settings: dict[str, Any] = {"scale_rule": rule, "per_row": per_row}
        plain = partial(
            emulate,
            fmt=Format.parse(fmt, rotate=False),
            rounding=rounding,
            exponent_offset=exponent_offset,
            **settings,
        )
        return _rotated(values, fmt.rotation, plain, fmt.scale.two_level and not per_row)
    blocks = as_blocks(values, fmt.block_size)
    result = np.empty(blocks.shape, values.dtype)
    outer: Any = tensor_scales(values, fmt, per_row)
    if per_block := np.ndim(outer) > 0:
        outer = np.repeat(outer, -(-values.shape[-1] // fmt.block_size))
    for rows in chunks(blocks):
        part, tensor_scale = np.ascontiguousarray(blocks[rows]), outer[rows] if per_block else outer
        magnitudes = np.abs(part)
        scales = choose_scales(magnitudes, part, fmt, rounding, rule, exponent_offset, tensor_scale)
        check_not_too_large(part, scales, fmt)
        rounded = round_units(in_units(magnitudes, scales, fmt, tensor_scale), part, fmt, rounding)
        with np.errstate(over="ignore"):
            units = narrowed(fmt.units(scales, tensor_scale), rounded)
            np.multiply(rounded, units, out=result[rows], casting="same_kind")
    return from_blocks(result, values.shape)


def _rotated(
    values: Floats, rotation: Rotation, plain: Callable[[Floats], Floats], at_once: bool
) -> Floats:
    """Rotate, round and rotate back, a few rows at a time unless they share a tensor scale."""
    if not values.size:
        return values.copy()
    rows = np.atleast_1d(values)
    rows = rows.reshape(-1, rows.shape[-1])
    result = np.empty(rows.shape, rows.dtype)
    for span in [slice(None)] if at_once else chunks(rows):
        with np.errstate(over="ignore"):
            result[span] = rotation.undo(plain(rotation.apply(rows[span])))[:, : rows.shape[1]]
    return result.reshape(values.shape)
