"""Parts that a design uses many times over, such as an array's PEs."""

from collections.abc import Hashable
from typing import Any, TypeVar

from amaranth import Module
from amaranth.lib import wiring

T = TypeVar("T")


def unelaborated(part: T) -> T:
    """Mark a module or component that is only looked at, so that Amaranth does not warn of it."""
    part._MustUse__silence = True  # type: ignore[attr-defined]
    return part


class Originals(dict[Hashable, "Repeatable"]):
    """The platform under which our Verilog printer elaborates: the first part of each kind."""


class Repeatable(wiring.Component):
    """A component that is the same hardware as any other of its class with an equal `key`.

    For our printer only the first is built, and the rest become further instances of its module.
    Anywhere else it is an ordinary component. It must touch no signal outside its own ports.
    """

    def __init__(self, key: Hashable, ports: dict[str, Any]) -> None:
        self._key: Any = (type(self), key)
        self.original = self
        super().__init__(ports)

    def build(self) -> Module:
        raise NotImplementedError

    def elaborate(self, platform: Any) -> Module:
        if isinstance(platform, Originals):
            self.original = platform.setdefault(self._key, self)
        return self.build() if self.original is self else Module()
