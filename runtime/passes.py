"""Follows a product through the matrix engine, a pass at a time. A pass is one tile's turn."""

from collections.abc import Callable

from blockspike.golden.accelerator.accesses import Access, group_width, sum_bytes
from blockspike.golden.accelerator.instructions import Product, Start, Weights
from blockspike.golden.accelerator.layout import Layout, whole
from blockspike.runtime.transfers import ROUND_TRIP, beats, piecewise_beats, supply_times

#: A loop repeats itself after this many rounds.
_SETTLED = 4
#: Beats that wait in the unpacker, and rows of results on their way to the bus.
_WAITING_BEATS, _WAITING_ROWS = 2, 2


class Passes:
    """Its attributes are times, which say when each stage is done with all that came so far."""

    def __init__(
        self,
        layout: Layout,
        product: Product,
        touched: dict[str, Access],
        latency: int,
        reading: float,
        writing: float,
    ) -> None:
        self.spec, self.product, self._writing = layout.spec, product, writing
        bus, buffer = self.spec.bus_bytes, self.spec.buffers["weight_buffer"]
        self._step = group_width(layout, product)
        self.groups = whole(product.width, self._step)
        self._inputs = beats(touched["inputs"], bus)
        self._weights = _weight_beats(layout, product, touched["weights"])
        start = touched.get("start", Access(0, 0, 0))
        self._start_rows, self._starts = start.outer, beats(start, bus)
        self.read = self._inputs + self._starts + sum(self._weights)
        result, piece = touched["result"], self._step * sum_bytes(product)
        self.written = piecewise_beats(result, piece, bus)
        self._early_writes = piecewise_beats(
            result._replace(size=(self.groups - 1) * piece), piece, bus
        )
        self._waited = 0.0
        self._beat_time = 1 / reading
        self._lead = max(buffer.words / reading - latency - ROUND_TRIP, 0)

        self._delivered = self.fed = self._tile_free = self.array = self.stored = 0.0
        #: When the array begins.
        self.head = 0.0
        self._settle(self.groups - 1, self._group)
        self._group(self.groups - 1)
        runs = 2 * product.depth + self.groups * start.outer
        runs += (self.groups - 1) * (
            product.depth if product.weights_kind else 1 + bool(start.outer)
        )
        least, self.buffered = supply_times(buffer, self.read, runs, latency)
        self._shift(max(least - self.fed, 0))

    def _shift(self, gap: float) -> None:
        self._delivered += gap
        self.fed += gap
        self._tile_free += gap
        self.array += gap
        self.stored += gap

    def _settle(self, rounds: int, each: Callable[[int], None]) -> None:
        """Later rounds take what the last one that is worked through did."""
        for index in range(min(rounds, _SETTLED)):
            fed, array, stored = self.fed, self.array, self.stored
            each(index)
        if rounds > _SETTLED:
            stores = self.stored > stored
            self._shift(max(self.fed - fed, self.array - array) * (rounds - _SETTLED))
            self.stored = self.stored if stores else stored

    def _group(self, group: int) -> None:
        self._settle(self.product.depth - 1, lambda depth: self._pass(group, depth))
        self._pass(group, self.product.depth - 1)

    def _take(self, count: float, words: float, earliest: float = 0) -> None:
        """The front takes a word or a beat a cycle, and the bus can run only so far ahead."""
        begin = max(self.fed, earliest)
        count_left = count - min(begin - self.fed, _WAITING_BEATS)
        lead = self._lead + _WAITING_BEATS
        self._delivered = max(self._delivered, begin - lead) + count * self._beat_time
        self.fed = max(begin + max(count_left, words), self._delivered)

    def _pass(self, group: int, depth: int) -> None:
        spec, p, is_final = self.spec, self.product, depth == self.product.depth - 1
        if not group:
            self._take(self._inputs / p.depth, p.rows)
        tiles = p.depth * (self.groups - 1 if group else 1)
        self._take(self._weights[group > 0] / tiles, self._step, self._tile_free)
        begin = max(self.fed, self.array)
        self.head = self.head or begin
        self._tile_free = max(self.fed + 1, self.array + 2 - self._waited)
        if spec.tile_cycles > 1:  # a systolic array copies the tile in behind its first row
            self._tile_free = begin + spec.tile_cycles + 2
        # A row's next sum cannot begin until this one is back in the buffer. It waits behind
        # the array, which goes on to the next tile.
        length: float = max(p.rows, spec.tile_cycles)
        self._waited = max((2 * spec.chain + 2) * (not is_final) - length, 0)
        if not is_final and not self._waited:
            length += p.rows % 2  # an odd pass ends in the bank in which the next one begins
        length += self._waited
        if self._start_rows and not depth:
            at_adders = begin + spec.array_latency + 4
            self._take(self._starts / self.groups, self._start_rows, at_adders - 1)
            length = max(length, self.fed - at_adders)
            self.fed = max(self.fed, at_adders + p.rows - 1)
        if is_final:
            count: float = self.written - self._early_writes
            if group < self.groups - 1:
                count = self._early_writes / (self.groups - 1)
            count /= self._writing
            self.stored = max(max(self.stored, begin) + count, begin + length)
            length = max(length, self.stored - begin - _WAITING_ROWS * count / p.rows)
        self.array = begin + length


def _weight_beats(layout: Layout, p: Product, weights: Access) -> tuple[int, int]:
    """Those of the first group, and of all others. A beat in which a run is cut is read twice."""
    bus = layout.spec.bus_bytes
    first = weights._replace(outer=1)
    later = weights._replace(
        address=weights.address + weights.outer_stride, outer=weights.outer - 1
    )
    if p.weights_kind != Weights.PACKED:
        return beats(first, bus), beats(later, bus)
    shared = sum(
        (first.address + layout.packed_bytes(tile)) % bus > 0 for tile in range(1, p.depth)
    )
    size = weights.size if p.start_kind == Start.ZERO else layout.packed_bytes(1)
    rest = later._replace(address=later.address + size, size=weights.size - size)
    return beats(first, bus) + shared, beats(later._replace(size=size), bus) + beats(rest, bus)
