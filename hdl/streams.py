"""The stream convention, and the stall logic that every unit shares.

A clocked unit is a component whose ports are all valid/ready streams with struct payloads; the
main ones are `i` and `o`. A payload's fields are integers or arrays of integers. A beat moves in
a cycle where `valid` and `ready` are both high, and a sender holds its beat until then.
"""

from typing import Any

from amaranth import Module, Shape, Signal, Value
from amaranth.lib import data, stream


def beats(**fields: Any) -> stream.Signature:
    """A stream of beats with these fields, the first in the lowest bits."""
    return stream.Signature(data.StructLayout(fields))


def lanes(shape: int | Shape, count: int) -> data.ArrayLayout:
    return data.ArrayLayout(shape, count)


def register(m: Module, value: Any, enable: Value | int, name: str) -> Any:
    """`value` one enabled cycle later. Data needs no reset, and is smaller without one."""
    held = Signal.like(value, name=name, reset_less=True)
    with m.If(enable):
        m.d.sync += held.eq(value)
    return held


def delay(m: Module, value: Any, enable: Value | int, cycles: int, name: str) -> Any:
    for stage in range(1, cycles + 1):
        value = register(m, value, enable, f"{name}_s{stage}")
    return value


class Pipeline:
    """Flow control for `depth` register stages between two streams, which all move together.

    Registers load when `advance` is high. `valid[k]` tells whether stage k holds a beat; stage 0
    is the input itself. The caller drives `sink.payload`.
    """

    def __init__(self, m: Module, source: Any, sink: Any, depth: int, name: str = "") -> None:
        prefix = f"{name}_" if name else ""
        self.advance = Signal(name=f"{prefix}advance")
        self.valid = [source.valid]
        for stage in range(1, depth + 1):
            self.valid.append(Signal(name=f"{prefix}valid_s{stage}"))
            with m.If(self.advance):
                m.d.sync += self.valid[stage].eq(self.valid[stage - 1])
        m.d.comb += [
            self.advance.eq(sink.ready | ~self.valid[depth] if depth else sink.ready),
            source.ready.eq(self.advance),
            sink.valid.eq(self.valid[depth]),
        ]
