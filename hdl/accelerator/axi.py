"""AXI4's and AXI4-Lite's channels, as streams."""

from typing import Any

from amaranth.lib import stream
from amaranth.lib.wiring import In, Out

from blockspike.golden.accelerator.registers import REGISTER_ADDRESS_BITS
from blockspike.hdl.accelerator.parts import assign, log2
from blockspike.hdl.streams import beats

ID_BITS = 3
OKAY, SLAVE_ERROR = 0b00, 0b10
PAGE_BYTES = 4096
_INCREMENTING = 0b01
_NORMAL_UNCACHED = 0b0010  # not bufferable: a write's response means that a read will see it
_UNPRIVILEGED_NON_SECURE = 0b010

ADDRESS = beats(id=ID_BITS, addr=64, len=8, size=3, burst=2, lock=1, cache=4, prot=3)
WRITE_RESPONSE = beats(id=ID_BITS, resp=2)


def read_data(bus_bits: int) -> stream.Signature:
    return beats(id=ID_BITS, data=bus_bits, resp=2, last=1)


def write_data(bus_bits: int) -> stream.Signature:
    return beats(data=bus_bits, strb=bus_bits // 8, last=1)


def master(bus_bits: int) -> dict[str, Any]:
    return {
        "ar": Out(ADDRESS),
        "r": In(read_data(bus_bits)),
        "aw": Out(ADDRESS),
        "w": Out(write_data(bus_bits)),
        "b": In(WRITE_RESPONSE),
    }


def lite_slave() -> dict[str, Any]:
    address = beats(addr=REGISTER_ADDRESS_BITS, prot=3)
    return {
        "ar": In(address),
        "r": Out(beats(data=32, resp=2)),
        "aw": In(address),
        "w": In(beats(data=32, strb=4)),
        "b": Out(beats(resp=2)),
    }


def burst(channel: Any, bus_bits: int, given: Any) -> list[Any]:
    """Put `given`'s id, addr and len on an address channel, for beats of the bus's full width."""
    fixed = {"burst": _INCREMENTING, "cache": _NORMAL_UNCACHED, "prot": _UNPRIVILEGED_NON_SECURE}
    fields = {name: given.payload[name] for name in ("id", "addr", "len")}
    return [
        *assign(channel.payload, **fields, **fixed, size=log2(bus_bits // 8)),
        channel.valid.eq(given.valid),
        given.ready.eq(channel.ready),
    ]
