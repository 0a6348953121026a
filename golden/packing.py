"""Rows of small integers to and from bits, lane 0 lowest, and their `$readmemh` form."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.formats import Format
from blockspike.golden.tensor import BlockTensor, from_block_rows, scales_shape
from blockspike.support.errors import InputError

_ROWS_AT_ONCE = 1 << 14  # bounds the one-byte-a-bit temporaries


def pack_rows(columns: Sequence[tuple[NDArray[Any], int]]) -> NDArray[np.uint8]:
    """Little-endian bytes for each row: the lanes of each (values, lane bits) pair in turn."""
    count = len(columns[0][0])
    tables = [(values[:, None] if values.ndim == 1 else values, bits) for values, bits in columns]
    total = sum(values.shape[1] * bits for values, bits in tables)
    packed = np.empty((count, -(-total // 8)), np.uint8)
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        spread = [_spread(values[rows], bits) for values, bits in tables]
        packed[rows] = np.packbits(np.hstack(spread), axis=1, bitorder="little")
    return packed


def _container(bits: int) -> np.dtype[Any]:
    return np.dtype(f"<u{next(size for size in (1, 2, 4, 8) if bits <= 8 * size)}")


def _spread(values: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    if not -(1 << bits - 1) <= int(values.min()) <= int(values.max()) < 1 << bits:
        raise InputError(f"values from {values.min()} to {values.max()} do not fit in {bits} bits")
    octets = np.ascontiguousarray(values, _container(bits)).view(np.uint8)
    spread = np.unpackbits(octets, axis=1, bitorder="little").reshape(*values.shape, -1)
    return spread[..., :bits].reshape(len(values), -1)


def unpack_rows(
    packed: NDArray[np.uint8], start: int, lanes: int, bits: int, signed: bool = False
) -> NDArray[np.int64]:
    """`lanes` integers from each row of bytes, beginning at bit `start`."""
    values = np.empty((len(packed), lanes), np.int64)
    container = _container(bits)
    for first in range(0, len(packed), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        source = np.unpackbits(packed[rows], axis=1, bitorder="little")
        spread = np.zeros((len(source), lanes, 8 * container.itemsize), np.uint8)
        spread[..., :bits] = source[:, start : start + lanes * bits].reshape(-1, lanes, bits)
        octets = np.packbits(spread.reshape(len(source), -1), axis=1, bitorder="little")
        values[rows] = octets.view(container)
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
    scales = tensor.scales.reshape(-1)
    return pack_rows([(tensor.code_blocks(), fmt.element_bits), (scales, fmt.scale_bits)])


def unpack(
    packed: NDArray[np.uint8],
    format: str | Format,
    shape: Sequence[int],
    tensor_scale: float | None = None,
) -> BlockTensor:
    """The inverse of `pack`, for values of the given shape. The bytes hold no tensor scale."""
    fmt = Format.parse(format)
    wanted = (math.prod(scales_shape(tuple(shape), fmt)), -(-block_bits(fmt) // 8))
    if packed.shape != wanted:
        raise InputError(
            f"{fmt} values shaped {tuple(shape)} need {wanted[0]} blocks of {wanted[1]} bytes, "
            f"not {' of '.join(map(str, packed.shape))}"
        )
    codes = unpack_rows(packed, 0, fmt.block_size, fmt.element_bits)
    scales = unpack_rows(packed, fmt.block_size * fmt.element_bits, 1, fmt.scale_bits)
    return from_block_rows(fmt, codes, scales, tuple(shape), tensor_scale or 1.0)


_HEX_HEADER = "// blockspike blocks v1 format={} block_size={} exponent_bits={} shape={}"


def to_hex(tensor: BlockTensor) -> str:
    """`$readmemh` text: a comment that describes the tensor, then one packed block a line."""
    fmt, shape = tensor.format, "x".join(map(str, tensor.shape))
    header = _HEX_HEADER.format(fmt, fmt.block_size, fmt.exponent_bits, shape)
    return f"{header}\n{_hex(pack(tensor), block_bits(fmt))}"


def from_hex(text: str) -> BlockTensor:
    """The inverse of `to_hex`. Spacing, letter case and further `//` comments do not matter."""
    pattern = _HEX_HEADER.format(r"(\w+)", r"(\d+)", r"(\d+)", r"((?:\d+x)*\d*)")
    header = re.search(pattern.replace(" ", r"\s+"), text, re.IGNORECASE)
    if not header:
        raise InputError("the hex text lacks the '// blockspike blocks v1' line that to_hex writes")
    fmt = Format.parse(header[1], block_size=int(header[2]), exponent_bits=int(header[3]))
    bits = block_bits(fmt)
    words = re.sub(r"\ufeff|//[^\r\n]*", "", text).split()
    for word in words:
        if not re.fullmatch(r"[0-9a-fA-F]+", word) or int(word, 16) >> bits:
            raise InputError(f"{word[:60]!r} is not a hexadecimal word of {bits} bits")
    size = -(-bits // 8)
    packed = np.frombuffer(b"".join(int(word, 16).to_bytes(size, "little") for word in words), "u1")
    return unpack(packed.reshape(-1, size), fmt, [int(n) for n in re.findall(r"\d+", header[4])])
