"""Commands and replies as AXI4-Stream packets: arrays with one row of 32-bit words a beat."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.commands import (
    HEADER_FIELDS,
    Command,
    Header,
    Opcode,
    Reply,
    Start,
    Status,
)
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.floats import float32_patterns
from blockspike.golden.formats import Format
from blockspike.golden.packing import block_bits, pack, unpack
from blockspike.golden.tensor import BlockTensor
from blockspike.golden.traffic import Beats
from blockspike.support.errors import InputError

Packet = NDArray[np.uint32]


def _widened(octets: NDArray[Any], bits: int) -> NDArray[Any]:
    """Rows of bytes, padded with zeros to `bits`."""
    return np.pad(octets, [(0, 0)] * (octets.ndim - 1) + [(0, bits // 8 - octets.shape[-1])])


def _beats(spec: AcceleratorSpec, rows: NDArray[Any]) -> Packet:
    return _widened(np.ascontiguousarray(rows).view(np.uint8), spec.bus_bits).view("<u4")


def _number(spec: AcceleratorSpec, value: int) -> Packet:
    return np.frombuffer(value.to_bytes(spec.bus_bits // 8, "little"), "<u4")[None]


def _blocks(octets: NDArray[np.uint8], fmt: Format, rows: int) -> BlockTensor:
    packed = octets[..., : -(-block_bits(fmt) // 8)]
    packed = packed.reshape(-1, packed.shape[-1])
    return unpack(packed, fmt, (rows, len(packed) // rows * fmt.block_size))


def header_beat(spec: AcceleratorSpec, header: Header) -> Packet:
    value = 0
    for name, bits in reversed(HEADER_FIELDS.items()):
        if not 0 <= getattr(header, name) < 1 << bits:
            raise InputError(f"a header's {name} has {bits} bits; {getattr(header, name)} is out")
        value = value << bits | int(getattr(header, name))
    return _number(spec, value)


def read_header(packet: Packet) -> Header:
    value, found = int.from_bytes(packet[0].tobytes(), "little"), {}
    for name, bits in HEADER_FIELDS.items():
        value, found[name] = divmod(value, 1 << bits)
    return Header(**found)


def command_packet(spec: AcceleratorSpec, command: Command) -> Packet:
    header, parts = command.header, [header_beat(spec, command.header)]
    if command.values is not None:
        parts.append(_beats(spec, command.values))
    if command.weights is not None:
        groups, slots = header.groups(spec), _widened(pack(command.weights), spec.slot_bits)
        tiles = slots.reshape(groups, spec.columns, header.depth, -1).swapaxes(1, 2)
        body = _beats(spec, tiles.reshape(groups, header.depth * spec.tile_beats, -1))
        if command.bias is not None:
            body = np.hstack([_beats(spec, command.bias.reshape(groups, 1, -1)), body])
        parts.append(body.reshape(-1, spec.rows))
    return np.concatenate(parts)


def read_command(spec: AcceleratorSpec, packet: Packet) -> Command:
    """The inverse of `command_packet`, for a packet of the right length."""
    header, body = read_header(packet), packet[1:]
    if header.opcode != Opcode.MULTIPLY:
        return Command(header, values=body.view(np.float32))
    groups, bias = header.groups(spec), None
    body = body.reshape(groups, -1, spec.rows)
    if header.start == Start.BIAS:
        bias, body = body[:, 0, : spec.columns].reshape(-1).view(np.float32), body[:, 1:]
    octets = body.view(np.uint8)[..., : spec.slots * spec.slot_bits // 8]
    slots = octets.reshape(groups, header.depth, spec.columns, -1).swapaxes(1, 2)
    return Command(header, weights=_blocks(slots, spec.weights, groups * spec.columns), bias=bias)


def reply_packet(spec: AcceleratorSpec, reply: Reply) -> Packet:
    parts = []
    if reply.results is not None:
        parts.append(_beats(spec, float32_patterns(reply.results).reshape(-1, spec.columns)))
    if reply.blocks is not None:
        parts.append(_beats(spec, pack(reply.blocks)))
    return np.concatenate([*parts, _number(spec, int(reply.status))])


def read_reply(spec: AcceleratorSpec, header: Header, packet: Packet) -> Reply:
    status, body = Status(int(packet[-1, 0])), packet[:-1]
    if not len(body):
        return Reply(status)
    if header.opcode == Opcode.READ:
        return Reply(status, blocks=_blocks(body.view(np.uint8), spec.activations, len(body)))
    return Reply(status, body[:, : spec.columns].reshape(header.rows, -1).view(np.float32))


def as_beats(packets: Iterable[Packet]) -> Beats:
    whole = list(packets)
    data = np.concatenate(whole)
    last = np.zeros(len(data), np.uint8)
    last[np.cumsum([len(packet) for packet in whole]) - 1] = 1
    return {"data": data, "last": last}


def as_packets(beats: Beats) -> list[Packet]:
    return np.split(beats["data"].astype("<u4"), np.flatnonzero(beats["last"]) + 1)[:-1]
