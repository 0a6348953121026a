"""The Verilog wires of one module, each of which holds one run of a node's bits."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from blockspike.hdl.verilog.graph import Enumeration, Node
from blockspike.hdl.verilog.names import Namespace, snake_case


def literal(value: int, width: int) -> str:
    return f"{width}'d{value}" if value < 256 else f"{width}'h{value:x}"


def bit_range(start: int, stop: int) -> str:
    return f"[{stop - 1}:{start}] " if stop > 1 else ""


def concatenation(parts: Iterable[str]) -> str:
    """Of texts given lowest first."""
    texts = list(parts)[::-1]
    return texts[0] if len(texts) == 1 else "{" + ", ".join(texts) + "}"


class Wire(NamedTuple):
    """Its bits keep the numbers that they have in their node."""

    name: str
    start: int
    stop: int

    @property
    def declared(self) -> str:
        return bit_range(self.start, self.stop) + self.name

    def select(self, start: int, stop: int) -> str:
        if (start, stop) == (self.start, self.stop):
            return self.name
        return f"{self.name}[{start}]" if stop - start == 1 else f"{self.name}[{stop - 1}:{start}]"


class Wires:
    def __init__(self) -> None:
        self.names = Namespace()
        self.of: dict[Node, list[Wire]] = {}
        #: The name of each enumerated value that is used, by its enumeration, width and value.
        self.constants: dict[tuple[str, int, int], str] = {}

    def add(self, node: Node, name: str, spans: Iterable[tuple[int, int]]) -> list[Wire]:
        """Wires for these runs of a node. Several are told apart by their bits, as `x_bits7_4`."""
        ordered = sorted(spans)
        self.of[node] = wires = []
        for start, stop in ordered:
            bits = f"_bit{start}" if stop - start == 1 else f"_bits{stop - 1}_{start}"
            wires.append(Wire(self.names.claim(name + bits * (len(ordered) > 1)), start, stop))
        return wires

    def selects(self, node: Node, start: int, stop: int) -> Iterator[str]:
        """Some of a node's bits, lowest first."""
        for wire in self.of[node]:
            if wire.start < stop and start < wire.stop:
                yield wire.select(max(start, wire.start), min(stop, wire.stop))

    def constant(self, value: int, width: int, enumeration: Enumeration | None) -> str:
        if not enumeration or value not in enumeration.members:
            return literal(value, width)
        wish = f"{snake_case(enumeration.name)}_{enumeration.members[value]}".upper()
        if (key := (wish, width, value)) not in self.constants:
            self.constants[key] = self.names.claim(wish)
        return self.constants[key]
