"""How many beats of the bus an operand takes, and how soon they can come."""

from functools import lru_cache
from math import gcd

from blockspike.golden.accelerator.accesses import Access
from blockspike.golden.accelerator.layout import whole
from blockspike.golden.accelerator.spec import Buffer

#: From a request to the return of its first beat's place in the buffer, but for the memory's part.
ROUND_TRIP = 8


def beats(access: Access, bus: int) -> int:
    """Each run is a transfer of its own, in whole beats of `bus` bytes."""
    address, size, outer, outer_stride, inner, inner_stride = access
    return _beats(address % bus, size, outer, outer_stride % bus, inner, inner_stride % bus, bus)


@lru_cache(maxsize=1 << 16)
def _beats(
    skip: int, size: int, outer: int, stride: int, inner: int, inner_stride: int, bus: int
) -> int:
    period, total = bus // gcd(stride, bus), 0
    for index in range(min(outer, period) if size else 0):
        start = (skip + index * stride) % bus
        each = whole(start + size, bus)
        if inner != 1:
            each = _beats(start, size, inner, inner_stride, 1, 0, bus)
        total += whole(outer - index, period) * each
    return total


def piecewise_beats(rows: Access, piece: int, bus: int) -> int:
    """For rows that are written `piece` bytes at a time."""
    count, rest = divmod(rows.size, piece)
    pieces = rows._replace(size=piece, inner=count, inner_stride=piece)
    ends = rows._replace(address=rows.address + count * piece, size=rest)
    return beats(pieces, bus) + beats(ends, bus)


def supply_times(
    buffer: Buffer, count: int, runs: int, latency: int, pace: float = 1
) -> tuple[float, float]:
    """A buffer is filled once a round trip. For beats that are used every `pace` cycles: the least
    time that they take, and for how long they keep the buffer from the next instruction's.
    """
    burst = count / runs / (1 + (count / runs - 1) / buffer.burst)
    in_flight = buffer.words - min(buffer.burst - burst, (buffer.burst - 1) / 2)
    trip = latency + ROUND_TRIP + burst * pace
    trips, rest = divmod(count - 1, in_flight)
    return max(count * pace, trips * trip + rest * pace), count / in_flight * trip
