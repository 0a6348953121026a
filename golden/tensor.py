"""Arrays of any shape, quantised in blocks along their last axis."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockspike.golden.formats import Format
from blockspike.golden.ranges import check_not_tiny, check_not_too_large, tensor_scales
from blockspike.golden.rounding import check_rounding, encode_blocks
from blockspike.golden.rows import Floats
from blockspike.golden.rows import as_blocks as as_blocks
from blockspike.golden.rows import chunks as chunks
from blockspike.golden.rows import from_blocks as from_blocks
from blockspike.support.errors import InputError


@dataclass(frozen=True, eq=False)
class BlockTensor:
    format: Format
    #: Element bits, shaped as the values. Rotation fills a short last block, so it is kept whole.
    codes: NDArray[Any]
    #: Whole scale fields, one a block: shaped as the values but for the last axis.
    scales: NDArray[Any]
    #: The FP32 factor that every block's scale is multiplied by; 1.0 unless it has two levels.
    tensor_scale: float = field(default=1.0, kw_only=True)
    #: The values' shape, where rotation has made that of `codes` longer.
    unpadded_shape: tuple[int, ...] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.codes.shape != stored_shape(self.shape, self.format):
            raise InputError(f"rotated codes come in whole blocks, not shaped {self.codes.shape}")

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape if self.unpadded_shape is None else self.unpadded_shape

    @property
    def exponents(self) -> NDArray[Any]:
        """The stored exponent fields, one a block."""
        bits = self.format.scale.mantissa_bits
        return (self.scales >> bits).astype(np.uint8) if bits else self.scales

    def known_tensor_scale(self) -> float:
        """`tensor_scale`, which packed bytes do not hold."""
        if np.isnan(self.tensor_scale):
            raise InputError(
                f"these {self.format} blocks need their scale; give unpack tensor_scale="
            )
        return float(self.tensor_scale)

    def code_blocks(self) -> NDArray[Any]:
        """The codes with one block a row, a short last block padded with zeros."""
        return as_blocks(self.codes, self.format.block_size)

    def block_values(self) -> Floats:
        """Elements times units, exactly and shaped as `codes`: still rotated, with no tensor scale.

        They are float32, unless one is beyond its range and needs float64.
        """
        fmt, codes = self.format, self.code_blocks()
        units = fmt.units(self.scales.reshape(-1))
        # Far from 1, float32 may hold a block's values but not its unit, or neither.
        far = (units >= 2.0 ** (127 - fmt.magnitude_bits)) | (units < 2.0**-126)
        exact = fmt.code_values[codes[far]] * units[far, None] if far.any() else np.empty((0, 1))
        with np.errstate(over="ignore", invalid="ignore"):
            fits = np.array_equal(exact.astype(np.float32), exact, equal_nan=True)
            real = np.float32 if fits else np.float64
            values = np.empty(codes.shape, real)
            table, factors = fmt.code_values.astype(real), units.astype(real)[:, None]
            for rows in chunks(codes):
                part = table.take(codes[rows], out=values[rows], mode="wrap")
                part *= factors[rows]
        values[far] = exact
        return from_blocks(values, self.codes.shape)

    def dequantize(self) -> Floats:
        """The values: float32, unless one is beyond its range and needs float64.

        They are exact, but for the rounding of a tensor scale's product and of undoing a rotation.
        """
        values, fmt = self.block_values(), self.format
        if self.tensor_scale == 1 and not fmt.rotation:
            return values
        units = np.nan_to_num(fmt.units(self.scales, self.known_tensor_scale()))
        growth = fmt.rotation.size if fmt.rotation else 1
        if units.max(initial=0) * -fmt.smallest * growth > float(np.finfo(np.float32).max):
            values = values.astype(np.float64)
        if self.tensor_scale != 1:
            values *= self.tensor_scale
        if fmt.rotation:
            return from_blocks(as_blocks(fmt.rotation.undo(values), growth), self.shape)
        return values


def stored_shape(shape: tuple[int, ...], fmt: Format) -> tuple[int, ...]:
    """The shape of the codes for values of this shape."""
    if not fmt.rotation:
        return shape
    *leading, length = shape or (1,)
    return (*leading, length + -length % fmt.rotation.size)


def scales_shape(shape: tuple[int, ...], fmt: Format) -> tuple[int, ...]:
    """The shape of the scales for values of this shape."""
    *leading, length = stored_shape(shape, fmt) or (1,)
    return (*leading, -(-length // fmt.block_size))


def from_block_rows(
    fmt: Format,
    codes: NDArray[Any],
    scales: NDArray[Any],
    shape: tuple[int, ...],
    tensor_scale: float = 1.0,
) -> BlockTensor:
    """The tensor of values shaped `shape`, from its codes and scales with one block a row."""
    stored = stored_shape(shape, fmt)
    return BlockTensor(
        fmt,
        from_blocks(codes.astype(fmt.code_dtype, copy=False), stored),
        scales.astype(fmt.scale.dtype, copy=False).reshape(scales_shape(shape, fmt)),
        tensor_scale=tensor_scale,
        unpadded_shape=None if stored == shape else shape,
    )


def quantize(
    x: ArrayLike,
    format: str | Format = "bbfp4_2",
    *,
    rounding: str = "nearest-even",
    block_size: int | None = None,
    exponent_bits: int | None = None,
    exponent_offset: int = 0,
    scale_rule: str | None = None,
    rotate: bool | None = None,
    flush: bool = False,
) -> BlockTensor:
    """Quantise `x` in blocks along its last axis.

    `exponent_offset` moves every shared exponent: for BBFP(4,2), +1 is the paper's "max-1" and
    -1 its "max-3". A block that holds a NaN or an infinity becomes a NaN block. A finite block
    too large for the exponent field raises InputError. So does a tensor wholly below its range,
    unless `flush` lets it become zeros as in hardware.
    """
    fmt = Format.parse(format, exponent_bits=exponent_bits, block_size=block_size, rotate=rotate)
    check_rounding(rounding)
    rule, values = fmt.scale_rule(scale_rule), real_array(x)
    real: Any = np.float32 if np.can_cast(values.dtype, np.float32) else np.float64
    stored, encoding = values, fmt
    if fmt.rotation and (fmt.scale.two_level or fmt.rotation.size != fmt.block_size):
        stored = fmt.rotation.apply(values.astype(real, copy=False))
        real, encoding = stored.dtype, Format.parse(fmt, rotate=False)
    blocks, tensor_scale = as_blocks(stored, fmt.block_size), tensor_scales(stored, fmt)
    codes = np.empty(blocks.shape, fmt.code_dtype)
    scales = np.empty(len(blocks), fmt.scale.dtype)
    for rows in chunks(blocks):
        part: Floats = np.ascontiguousarray(blocks[rows], real)
        codes[rows], fields = encode_blocks(
            part, encoding, rounding, exponent_offset, scale_rule=rule, tensor_scale=tensor_scale
        )
        check_not_too_large(part, fields, fmt)
        scales[rows] = fields
    # A scale well above the least shows, without another pass, that the tensor is not tiny.
    if not flush and not ((scales > 6 << fmt.scale.mantissa_bits) & (scales < fmt.scale.nan)).any():
        check_not_tiny(values, fmt, exponent_offset)
    return from_block_rows(fmt, codes, scales, values.shape, tensor_scale)


def real_array(x: Any) -> NDArray[Any]:
    """`x` as a NumPy array of real numbers. PyTorch's tensors and bfloat16 keep their values."""
    try:
        values = np.asarray(_without_torch(x))
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"the values do not form an array: {error}") from None
    if not np.can_cast(values.dtype, np.float64):
        raise InputError(f"expected real numbers of at most 64 bits, not {values.dtype}")
    # The narrow floats of ml_dtypes are not NumPy's own, and float32 holds each of them.
    return values if values.dtype.kind in "biuf" else values.astype(np.float32)


def _without_torch(x: Any) -> Any:
    if isinstance(x, list | tuple) and x and hasattr(x[0], "detach"):
        return [_without_torch(item) for item in x]
    if not hasattr(x, "detach"):
        return x
    narrow = x.is_floating_point() and x.element_size() < 4
    return (x.detach().float() if narrow else x).numpy(force=True)
