"""Vectors of bits, as runs of constants and of other nodes' bits; and masks, as integers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple


def ones(start: int, stop: int) -> int:
    return (1 << stop) - (1 << start)


def runs(mask: int) -> Iterator[tuple[int, int]]:
    """The start and stop of each run of ones, lowest first."""
    while mask:
        lowest = mask & -mask
        above = mask + lowest
        yield lowest.bit_length() - 1, (above & -above).bit_length() - 1
        mask &= above


class Piece(NamedTuple):
    """Bits of `source` from `start`, or that one bit `repeated`. With no source, the constant
    `start`.
    """

    source: Any
    start: int
    width: int
    repeated: bool = False

    @property
    def stop(self) -> int:
        return self.start + (1 if self.repeated else self.width)

    def window(self, low: int, width: int) -> "Piece":
        if self.source is None:
            return Piece(None, self.start >> low & ones(0, width), width)
        if self.repeated:
            return Piece(self.source, self.start, width, width > 1)
        return Piece(self.source, self.start + low, width)


@dataclass(frozen=True, slots=True)
class Bits:
    """An unsigned vector, lowest piece first."""

    pieces: tuple[Piece, ...]
    width: int

    @property
    def value(self) -> int | None:
        """The constant that it is, if it is one."""
        if len(self.pieces) == 1 and self.pieces[0].source is None:
            return self.pieces[0].start
        return None if self.pieces else 0

    def window(self, start: int, stop: int) -> "Bits":
        if (start, stop) == (0, self.width):
            return self
        pieces, base = [], 0
        for piece in self.pieces:
            low, high = max(start - base, 0), min(stop - base, piece.width)
            if low < high:
                pieces.append(piece.window(low, high - low))
            base += piece.width
            if base >= stop:
                break
        return Bits(tuple(pieces), stop - start)

    def bit(self, index: int) -> "Bits":
        return self.window(index, index + 1)

    def resized(self, width: int, signed: bool = False) -> "Bits":
        if width <= self.width:
            return self.window(0, width)
        extra = width - self.width
        if not signed or not self.width:
            return join([self, constant(0, extra)])
        sign = self.bit(self.width - 1).pieces[0]
        if sign.source is None:
            return join([self, constant(-sign.start, extra)])
        return join([self, Bits((Piece(sign.source, sign.start, extra, extra > 1),), extra)])

    def sources(self, mask: int = -1) -> Iterator[tuple[Any, int]]:
        """The nodes under the bits in `mask`, each with a mask of its own bits."""
        for source, start, width, repeated in self.pieces:
            if source is not None and (part := mask & (1 << width) - 1):
                yield source, (1 if repeated else part) << start
            mask >>= width


def constant(value: int, width: int) -> Bits:
    return Bits((Piece(None, value & ones(0, width), width),) if width else (), width)


def whole(node: Any) -> Bits:
    return Bits((Piece(node, 0, node.width),) if node.width else (), node.width)


def join(parts: Iterable[Bits]) -> Bits:
    """A concatenation, lowest part first, with neighbours merged."""
    pieces: list[Piece] = []
    width = 0
    for part in parts:
        width += part.width
        for piece in part.pieces:
            if pieces and pieces[-1].source is piece.source and (both := _merge(pieces[-1], piece)):
                pieces[-1] = both
            else:
                pieces.append(piece)
    return Bits(tuple(pieces), width)


def _merge(low: Piece, high: Piece) -> Piece | None:
    width = low.width + high.width
    if low.source is None:
        return Piece(None, low.start | high.start << low.width, width)
    if not low.repeated and not high.repeated and low.stop == high.start:
        return Piece(low.source, low.start, width)
    if low.start == high.start and low.stop == high.stop == low.start + 1:
        return Piece(low.source, low.start, width, True)
    return None
