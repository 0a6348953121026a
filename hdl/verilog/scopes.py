"""The design's hierarchy: what each module calls its nets, and which are its ports."""

import re
from collections.abc import Iterator
from typing import Any

from amaranth.hdl import Fragment, Signal, Value, _mem
from amaranth.lib import wiring

from blockspike.hdl.verilog.nets import Namespace, Net, Nets

#: The driver of a top-level input.
OUTSIDE = object()


class Scope:
    """One instance of a module. Memories are printed within their parent."""

    def __init__(self, fragment: Any, parent: "Scope | None", name: str, nets: Nets) -> None:
        self.fragment, self.nets, self.instance_name = fragment, nets, name
        self.path: list[Scope] = [*(parent.path if parent else ()), self]
        self.origin: Any = next(iter(fragment.origins or ()), None)
        self.names = Namespace()
        self.net_names: dict[Net, str] = {}
        self.directions: dict[Net, str] = {}
        self.registers: set[Net] = set()
        #: Registers that `rst` sets; the others have no start value either.
        self.resettable: set[Net] = set()
        self.declarations: list[str] = []
        self.body: list[str] = []

        #: The component's own ports: name, whether it is an input, and signal.
        self.members: list[tuple[str, bool, Signal]] = []
        if isinstance(self.origin, wiring.Component):
            self.members = [
                ("_".join(map(str, path)), member.flow == wiring.In, Value.cast(value))
                for path, member, value in self.origin.signature.flatten(self.origin)
            ]
        self.memories: list[tuple[str, Any]] = []
        self.children: list[Scope] = []
        for index, (child, child_name, _) in enumerate(fragment.subfragments):
            if isinstance(child, _mem.MemoryInstance):
                self.memories.append((child_name or f"memory{index}", child))
            elif type(child) is Fragment:
                self.children.append(Scope(child, self, child_name or f"part{index}", nets))
            else:
                raise NotImplementedError(f"{type(child).__name__} cannot be printed")
        self._stems = {
            id(signal): f"{child.instance_name}_{name}"
            for child in self.children
            for name, _, signal in child.members
        } | {id(signal): name for name, _, signal in self.members}

    def walk(self) -> Iterator["Scope"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def interface(self) -> Iterator[tuple[Net, bool]]:
        """The clock, the reset and the component's own ports, and whether each is an input."""
        domain = self.fragment.domains.get("sync")
        timing = [(True, domain.clk), (True, domain.rst)] if domain else []
        for is_input, signal in [*timing, *(member[1:] for member in self.members)]:
            yield from ((net, is_input) for net in self.nets.of(signal))

    def default_name(self, net: Net) -> str:
        stem = self._stems.get(id(net.signal), net.signal.name)
        return re.sub(r"_+payload$", "", stem) + net.suffix if net.suffix else stem

    def name_of(self, net: Net, wish: str | None = None) -> str:
        """The net's name here, which also records that this module uses it."""
        if net not in self.net_names:
            self.net_names[net] = self.names.claim(wish or self.default_name(net))
            net.users.append(self)
        return self.net_names[net]

    def drive(self, net: Net, *, clocked: bool) -> str:
        if net.driver is not None and (net.driver, clocked) != (self, net in self.registers):
            raise NotImplementedError(f"{net.signal.name}{net.suffix} has more than one driver")
        net.driver = self
        if clocked:
            self.registers.add(net)
        return self.name_of(net)

    def ports(self) -> list[Net]:
        """Those of the interface first, in its order."""
        rank = {net: index for index, (net, _) in enumerate(self.interface())}
        return sorted(self.directions, key=lambda net: rank.get(net, len(rank)))


def route(net: Net) -> Scope:
    """Make the net a port of each module between its users; return the one that holds them all."""
    paths = [user.path for user in net.users]
    levels = enumerate(zip(*paths, strict=False))
    shared = next((depth for depth, level in levels if len(set(level)) > 1), min(map(len, paths)))
    driving = net.driver.path if isinstance(net.driver, Scope) else ()
    for path in paths:
        for scope in path[shared:]:
            scope.directions[net] = "output" if scope in driving else "input"
    return paths[0][shared - 1]
