"""A table in logic, read at several addresses at once."""

from collections.abc import Sequence

from amaranth import Module, Value
from amaranth.lib import memory


def read_rom(
    m: Module, name: str, words: Sequence[int], width: int, addresses: Sequence[Value]
) -> list[Value]:
    m.submodules[name] = rom = memory.Memory(shape=width, depth=len(words), init=words)
    ports = [rom.read_port(domain="comb") for _ in addresses]
    m.d.comb += [port.addr.eq(address) for port, address in zip(ports, addresses, strict=True)]
    return [port.data for port in ports]
