"""Which bits of which nets each module of a circuit holds, takes in and gives out."""

from collections import defaultdict
from collections.abc import Sequence

from blockspike.hdl.verilog.bits import runs
from blockspike.hdl.verilog.circuits import Scope
from blockspike.hdl.verilog.graph import Net


class Masks:
    """The masks of one module's nets."""

    def __init__(self) -> None:
        self.held: defaultdict[Net, int] = defaultdict(int)
        self.ports: defaultdict[Net, int] = defaultdict(int)

    def spans(self, net: Net) -> list[tuple[int, int]]:
        """The runs that each need a wire. Bits that stay inside are kept out of the ports."""
        ports = self.ports.get(net, 0)
        return [*runs(ports), *runs(self.held[net] & ~ports)]


class Routes(defaultdict[Scope, Masks]):
    def __init__(self) -> None:
        super().__init__(Masks)

    def add(self, net: Net, mask: int, reader: Sequence[Scope]) -> None:
        """Bring bits from their driver to the module at the end of a path; if empty, outside."""
        driver = net.driver.path if net.driver else ()
        shared = sum(a is b for a, b in zip(driver, reader, strict=False))
        for scope in (*driver[shared:], *reader[shared:]):
            self[scope].ports[net] |= mask
            self[scope].held[net] |= mask
        if shared:
            self[reader[shared - 1]].held[net] |= mask
