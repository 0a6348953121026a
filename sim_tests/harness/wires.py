"""Between beats of integers and the bits on a design's ports, as its manifest describes them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.packing import pack_rows, unpack_rows
from blockspike.golden.traffic import Beats, beat_count
from blockspike.support.errors import InputError


@dataclass(frozen=True)
class Port:
    name: str
    width: int
    lanes: int | None
    signed: bool

    @property
    def lane_bits(self) -> int:
        return self.width // (self.lanes or 1)

    def pack(self, values: NDArray[Any]) -> NDArray[np.uint8]:
        values, bits = np.asarray(values), self.lane_bits
        if values.shape[1:] != ((self.lanes,) if self.lanes else ()):
            raise InputError(f"port {self.name} has {self.lanes} lanes; got shape {values.shape}")
        low, high = (-(1 << bits - 1), 1 << bits - 1) if self.signed else (0, 1 << bits)
        if values.size and not low <= int(values.min()) <= int(values.max()) < high:
            raise InputError(
                f"port {self.name} holds {low} to {high - 1}; got {values.min()} to {values.max()}"
            )
        return pack_rows([(values, bits)])

    def unpack(self, packed: NDArray[np.uint8]) -> NDArray[np.int64]:
        values = unpack_rows(packed, 0, self.lanes or 1, self.lane_bits, self.signed)
        return values if self.lanes else values[:, 0]

    def words(self, values: NDArray[Any]) -> list[int]:
        return [int.from_bytes(row.tobytes(), "little") for row in self.pack(values)]

    def from_word(self, word: int) -> Any:
        octets = np.frombuffer(word.to_bytes(-(-self.width // 8), "little"), np.uint8)
        return self.unpack(octets[None])[0].tolist()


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
