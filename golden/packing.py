"""Rows of small integers to and from bits, lane 0 lowest, and their `$readmemh` form."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import Format
from blockspike.golden.tensor import BlockTensor, from_block_rows, scales_shape
from blockspike.support.errors import InputError

_ROWS_AT_ONCE = 1 << 12  # a chunk and its transpose stay in the processor's cache


def _pieces(start: int, lanes: int, bits: int) -> Iterator[tuple[slice, slice, int]]:
    """Lanes, the bytes that hold a part of each, and the place in the lane where that byte begins.

    Every eighth lane lies alike within its bytes, so those move together.
    """
    for lane in range(min(lanes, 8)):
        first, reach = start + lane * bits, (lanes - 1 - lane) // 8 * bits + 1
        for byte in range(first // 8, (first + bits + 7) // 8):
            yield slice(lane, None, 8), slice(byte, byte + reach, bits), 8 * byte - first


def pack_rows(columns: Sequence[tuple[NDArray[Any], int]]) -> NDArray[np.uint8]:
    """Little-endian bytes for each row: the lanes of each (values, lane bits) pair in turn."""
    tables = [(values[:, None] if values.ndim == 1 else values, bits) for values, bits in columns]
    total = sum(values.shape[1] * bits for values, bits in tables)
    packed = np.empty((len(tables[0][0]), -(-total // 8)), np.uint8)
    for top in range(0, len(packed), _ROWS_AT_ONCE):
        rows, start = slice(top, top + _ROWS_AT_ONCE), 0
        octets = np.zeros(packed[rows].shape[::-1], np.uint8)
        for values, bits in tables:
            by_lane = _unsigned(values[rows], bits)
            for lanes, places, shift in _pieces(start, len(by_lane), bits):
                part = by_lane[lanes] >> shift if shift > 0 else by_lane[lanes] * (1 << -shift)
                octets[places] |= part.astype(np.uint8, copy=False)
            start += len(by_lane) * bits
        packed[rows] = octets.T
    return packed


def _unsigned(values: NDArray[Any], bits: int) -> NDArray[Any]:
    """The lowest `bits` bits of each value, one lane a row."""
    if not -(1 << bits - 1) <= int(values.min()) <= int(values.max()) < 1 << bits:
        raise InputError(f"values from {values.min()} to {values.max()} do not fit in {bits} bits")
    mask = (1 << bits) - 1
    return values.T.astype(np.min_scalar_type(mask), order="C") & mask


def unpack_rows(
    packed: NDArray[np.uint8],
    start: int,
    lanes: int,
    bits: int,
    signed: bool = False,
    dtype: Any = np.int64,
) -> NDArray[Any]:
    """`lanes` integers from each row of bytes, beginning at bit `start`."""
    values, mask = np.empty((len(packed), lanes), dtype), (1 << bits) - 1
    for top in range(0, len(packed), _ROWS_AT_ONCE):
        rows = slice(top, top + _ROWS_AT_ONCE)
        used = packed[rows, start // 8 : (start + lanes * bits + 7) // 8]
        octets = used.T.astype(np.min_scalar_type(mask), order="C")
        by_lane = np.zeros((lanes, len(used)), octets.dtype)
        for some, places, shift in _pieces(start % 8, lanes, bits):
            by_lane[some] |= (
                octets[places] * (1 << shift) if shift >= 0 else octets[places] >> -shift
            )
        values[rows] = (by_lane & mask).T
    return values - ((values >> bits - 1) << bits) if signed else values


def _hex(packed: NDArray[np.uint8], bits: int) -> str:
    digits, step = -(-bits // 4), 2 * packed.shape[1]
    text = packed[:, ::-1].tobytes().hex()
    return "".join(f"{text[end - digits : end]}\n" for end in range(step, len(text) + 1, step))


def hex_lines(rows: NDArray[Any], lane_bits: int) -> str:
    """One `$readmemh` word for each row."""
    return _hex(pack_rows([(rows, lane_bits)]), lane_bits * (rows.shape[1:] or (1,))[0])


def block_bits(fmt: Format) -> int:
    return fmt.block_size * fmt.element_bits + fmt.scale_bits


def pack(tensor: BlockTensor) -> NDArray[np.uint8]:
    """One row of bytes a block: its elements from bit 0 up, then its scale field."""
    fmt = tensor.format
    if tensor.scales.shape != scales_shape(tensor.shape, fmt):
        raise InputError(f"codes shaped {tensor.shape} need one scale for each block")
    scales = tensor.scales.reshape(-1)
    return pack_rows([(tensor.code_blocks(), fmt.element_bits), (scales, fmt.scale_bits)])


def unpack(
    packed: NDArray[np.uint8],
    format: str | Format,
    shape: Sequence[int],
    tensor_scale: float | None = None,
) -> BlockTensor:
    """The inverse of `pack`, for values of the given shape.

    The bytes hold no tensor scale. A format that has one needs it given, to be dequantised.
    """
    fmt, shape = Format.parse(format), tuple(shape)
    wanted = (math.prod(scales_shape(shape, fmt)), -(-block_bits(fmt) // 8))
    if packed.shape != wanted or packed.dtype != np.uint8:
        raise InputError(
            f"{fmt} values shaped {shape} need {wanted[0]} blocks of {wanted[1]} bytes, "
            f"not {' of '.join(map(str, packed.shape))} {packed.dtype}"
        )
    if tensor_scale is None:
        tensor_scale = math.nan if fmt.scale.two_level else 1.0
    elif not (0 < tensor_scale < 2.0**128 if fmt.scale.two_level else tensor_scale == 1):
        raise InputError(f"{fmt} cannot have a tensor scale of {tensor_scale}")
    codes = unpack_rows(packed, 0, fmt.block_size, fmt.element_bits, dtype=fmt.code_dtype)
    scales = unpack_rows(packed, fmt.block_size * fmt.element_bits, 1, fmt.scale_bits)
    return from_block_rows(fmt, codes, scales, shape, float(tensor_scale))


def description(tensor: BlockTensor) -> dict[str, Any]:
    """All that a file must say of a tensor beside its packed blocks."""
    fmt = tensor.format
    said: dict[str, Any] = {
        "format": fmt.name,
        "block_size": fmt.block_size,
        "exponent_bits": fmt.exponent_bits,
        "shape": list(tensor.shape),
    }
    if fmt.rotation:
        role = "weights" if fmt.rotation.of_weights else "activations"
        said["rotation"] = f"{role}_{fmt.rotation.size}"
    if fmt.scale.two_level:
        said["tensor_scale"] = tensor.known_tensor_scale()
    return said


def described_format(said: Mapping[str, Any]) -> Format:
    """The format in a `description`."""
    fmt = Format.parse(
        said["format"], **{key: said[key] for key in ("block_size", "exponent_bits")}
    )
    if fmt.scale.two_level and said.get("tensor_scale") is None:
        raise InputError(f"the tensor scale of these {fmt} blocks is missing")
    rotation = said.get("rotation")
    if rotation in (None, f"activations_{fmt.block_size}"):
        return Format.parse(fmt, rotate=rotation is not None)
    if not (match := re.fullmatch(r"weights_(\d{1,3})", rotation)):
        raise InputError(f"unknown rotation {rotation!r} for blocks of {fmt.block_size}")
    return fmt.weights_for(Format.parse(fmt, block_size=int(match[1]), rotate=True))


_HEX_VERSIONS = ("1", "2")
_HEX_FIELDS: dict[str, Any] = {
    "format": str,
    "block_size": int,
    "exponent_bits": int,
    "shape": lambda text: [int(size) for size in text.split("x")] if text else [],
    "rotation": str,
    "tensor_scale": float,
}


def to_hex(tensor: BlockTensor) -> str:
    """`$readmemh` text: a comment that describes the tensor, then one packed block a line.

    It has version 2 where a reader of version 1 would misread it: for a finer scale or a rotation.
    """
    fmt, said = tensor.format, description(tensor) | {"shape": "x".join(map(str, tensor.shape))}
    version = _HEX_VERSIONS[fmt.rotated or fmt.scale.mantissa_bits > 0]
    fields = " ".join(f"{key}={value}" for key, value in said.items())
    return f"// blockspike blocks v{version} {fields}\n{_hex(pack(tensor), block_bits(fmt))}"


def from_hex(text: str) -> BlockTensor:
    """The inverse of `to_hex`. Spacing, letter case and further `//` comments do not matter."""
    header = re.search(r"//\s*blockspike\s+blocks\s+v(\d+)((?:\s+\w+=[\w.+-]*)*)", text, re.I)
    if not header:
        raise InputError("the hex text lacks the '// blockspike blocks v1' line that to_hex writes")
    if header[1] not in _HEX_VERSIONS:
        raise InputError(f"the hex text has version {header[1][:9]}; this release reads 1 and 2")
    try:
        pairs = (word.split("=") for word in header[2].lower().split())
        said = {key: _HEX_FIELDS[key](value) for key, value in pairs}
        fmt = described_format(said)
        packed = _parse_words(text, block_bits(fmt))
        return unpack(packed, fmt, said["shape"], said.get("tensor_scale"))
    except KeyError as error:
        raise InputError(f"the hex text's first line lacks or misspells {error}") from None
    except ValueError as error:
        raise InputError(f"cannot read the hex text: {error}") from None


def _parse_words(text: str, bits: int) -> NDArray[np.uint8]:
    words, size = re.sub(r"\ufeff|//[^\r\n]*", "", text).split(), -(-bits // 8)
    for word in words:
        if not re.fullmatch(r"[0-9a-fA-F]+", word) or int(word, 16) >> bits:
            raise InputError(f"{word[:60]!r} is not a hexadecimal word of {bits} bits")
    octets = b"".join(int(word, 16).to_bytes(size, "little") for word in words)
    return np.frombuffer(octets, np.uint8).reshape(-1, size)
