"""Between beats of integers and the bits on a design's ports, as its manifest describes them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.packing import pack_rows, unpack_rows
from blockspike.golden.traffic import Beats, beat_count
from blockspike.support.errors import InputError

_WIDEST_NATIVE = 63  # wider lanes are Python integers


@dataclass(frozen=True)
class Port:
    name: str
    width: int
    lanes: int | None
    signed: bool

    @property
    def lane_bits(self) -> int:
        return self.width // (self.lanes or 1)

    @property
    def _lane_starts(self) -> NDArray[Any]:
        return np.arange(0, self.width, self.lane_bits).astype(object)

    def pack(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        values, bits = np.asarray(values), self.lane_bits
        if values.shape[1:] != ((self.lanes,) if self.lanes else ()):
            raise InputError(f"port {self.name} has {self.lanes} lanes; got shape {values.shape}")
        low, high = (-(1 << bits - 1), 1 << bits - 1) if self.signed else (0, 1 << bits)
        if values.size and not low <= int(values.min()) <= int(values.max()) < high:
            raise InputError(
                f"port {self.name} holds {low} to {high - 1}; got {values.min()} to {values.max()}"
            )
        if bits <= _WIDEST_NATIVE:
            return pack_rows(
                [(values.astype(np.int64) if values.dtype == object else values, bits)]
            )
        lanes = values.astype(object).reshape(len(values), self.lanes or 1) % (1 << bits)
        words = (lanes << self._lane_starts).sum(axis=1)
        size = -(-self.width // 8)
        octets = b"".join(word.to_bytes(size, "little") for word in words)
        return np.frombuffer(octets, np.uint8).reshape(-1, size)

    def unpack(self, packed: NDArray[np.uint8]) -> NDArray[Any]:
        bits = self.lane_bits
        if bits <= _WIDEST_NATIVE:
            values: NDArray[Any] = unpack_rows(packed, 0, self.lanes or 1, bits, self.signed)
        else:
            words = np.array([int.from_bytes(row.tobytes(), "little") for row in packed], object)
            values = (words[:, None] >> self._lane_starts) % (1 << bits)
            if self.signed:
                values -= values >> bits - 1 << bits
        return values if self.lanes else values[:, 0]

    def words(self, values: NDArray[Any]) -> list[int]:
        return [int.from_bytes(row.tobytes(), "little") for row in self.pack(values)]

    def from_word(self, word: int) -> Any:
        octets = np.frombuffer(word.to_bytes(-(-self.width // 8), "little"), np.uint8)
        return self.unpack(octets[None]).tolist()[0]


@dataclass
class Stream:
    is_input: bool = False
    #: Port names; a combinational unit has neither.
    valid: str | None = None
    ready: str | None = None
    fields: dict[str, Port] = field(default_factory=dict)

    def words(self, beats: Beats) -> list[tuple[int, ...]]:
        """For each beat, one integer a port."""
        columns = [port.words(beats[name]) for name, port in self.fields.items()]
        return list(zip(*columns, strict=True)) if columns else [()] * beat_count(beats)


def streams_of(manifest: dict[str, Any]) -> dict[str, Stream]:
    streams: dict[str, Stream] = {}
    for name, port in manifest["ports"].items():
        if "stream" not in port:
            continue
        stream = streams.setdefault(port["stream"], Stream())
        if port["field"] == "ready":
            stream.ready = name
            continue
        stream.is_input = port["direction"] == "input"
        if port["field"] == "valid":
            stream.valid = name
        else:
            lanes = port.get("lanes")
            stream.fields[port["field"]] = Port(name, port["width"], lanes, port["signed"])
    return streams


def plain_ports(manifest: dict[str, Any], direction: str) -> list[str]:
    """The ports outside any stream, clock and reset aside. The benches hold such inputs at 0."""
    return [
        name
        for name, port in manifest["ports"].items()
        if "stream" not in port and port["direction"] == direction and name not in ("clk", "rst")
    ]
