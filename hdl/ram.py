"""Every RAM is one of these modules, so that an integrator can put a macro in its place."""

from typing import Any, ClassVar

from amaranth import Module
from amaranth.lib import memory
from amaranth.lib.wiring import In, Out

from blockspike.hdl.repeats import Repeatable


class Ram(Repeatable):
    """`depth` words of `width` bits, which start undefined."""

    keeps_every_port = True
    #: How many addresses it takes in one cycle.
    port_count: ClassVar[int]

    def __init__(self, width: int, depth: int, ports: dict[str, Any]) -> None:
        self.width, self.depth = width, depth
        self.module_name = f"ram_{self.port_count}p_{depth}x{width}"
        data = {"write_data": In(width), "read_data": Out(width)}
        super().__init__((width, depth), {**ports, **data})

    def add_store(self, m: Module) -> tuple[Any, Any]:
        """The write port and the read port, wired to the data ports."""
        attrs = {"no_rw_check": 1} if self.port_count > 1 else None  # a collision reads as x
        words = memory.Memory(shape=self.width, depth=self.depth, init=[], attrs=attrs)
        m.submodules.words = words
        write, read = words.write_port(), words.read_port()
        m.d.comb += [write.data.eq(self.write_data), self.read_data.eq(read.data)]
        return write, read


class SinglePortRam(Ram):
    """A RAM with one port. In a cycle with `enable` it either writes, if `write`, or reads.
    `read_data` shows the word from the next cycle until the next read; a write leaves it alone.
    Words start undefined.
    """

    port_count = 1

    def __init__(self, width: int, depth: int) -> None:
        super().__init__(
            width, depth, {"enable": In(1), "write": In(1), "address": In(range(depth))}
        )

    def build(self) -> Module:
        m = Module()
        write, read = self.add_store(m)
        m.d.comb += [
            write.addr.eq(self.address),
            write.en.eq(self.enable & self.write),
            read.addr.eq(self.address),
            read.en.eq(self.enable & ~self.write),
        ]
        return m


class TwoPortRam(Ram):
    """A RAM with a write port and a read port, which both work in the same cycle. `read_data`
    shows the word from the cycle after `read_enable` until the next read. A read of the word that
    is being written in that cycle gives undefined data; the write still takes place. Words
    start undefined.
    """

    port_count = 2

    def __init__(self, width: int, depth: int) -> None:
        ports = {"write_enable": In(1), "write_address": In(range(depth))}
        ports |= {"read_enable": In(1), "read_address": In(range(depth))}
        super().__init__(width, depth, ports)

    def build(self) -> Module:
        m = Module()
        write, read = self.add_store(m)
        m.d.comb += [
            write.addr.eq(self.write_address),
            write.en.eq(self.write_enable),
            read.addr.eq(self.read_address),
            read.en.eq(self.read_enable),
        ]
        return m
