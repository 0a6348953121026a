"""Parts that a design uses many times over, such as an array's PEs."""

from collections.abc import Hashable
from typing import Any, TypeVar

from amaranth import Module, Signal
from amaranth.lib import wiring

T = TypeVar("T")


def unelaborated(part: T) -> T:
    """Mark a module or component that is only looked at, so that Amaranth does not warn of it."""
    part._MustUse__silence = True  # type: ignore[attr-defined]
    return part


class Printing:
    """The platform under which our Verilog printer elaborates."""


class Repeatable(wiring.Component):
    """A component that is the same hardware as any other of its class with an equal `key`.

    Our printer builds only the first, and makes the rest further instances of its module.
    Anywhere else it is an ordinary component. It must touch no signal outside its own ports.
    """

    #: Whether its module is printed whole, even where some of its ports are not needed.
    keeps_every_port = False

    def __init__(self, key: Hashable, ports: dict[str, Any]) -> None:
        self.kind: Any = (type(self), key)
        super().__init__(ports)

    def build(self) -> Module:
        raise NotImplementedError

    def elaborate(self, platform: Any) -> Module:
        if not isinstance(platform, Printing):
            return self.build()
        # From this one register the printer learns what is done to the part's clock and reset.
        stand_in = Module()
        stand_in.d.sync += Signal().eq(1)
        return stand_in
