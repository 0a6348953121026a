"""Layouts and small circuits that the accelerator's modules share."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream

from blockspike.golden.accelerator.instructions import INDEX_BITS, Fault, Product, RowOperation
from blockspike.golden.accelerator.spec import ADDRESS_BITS
from blockspike.hdl.arith.bits import named
from blockspike.hdl.streams import register

#: One bit more than any address in the window, so that one which runs past it cannot wrap.
OFFSET_BITS = ADDRESS_BITS + 1
#: A fault's code, which is 0 while all is well, and the instruction that caused it.
FAULT = data.StructLayout({"code": range(len(Fault)), "index": INDEX_BITS})
PRODUCT, ROW_OPERATION = (
    data.StructLayout({**kind.widths(), "index": INDEX_BITS}) for kind in (Product, RowOperation)
)


def log2(power: int) -> int:
    return power.bit_length() - 1


def moves(m: Module, name: str, end: Any) -> Signal:
    """Whether a beat crosses this stream in this cycle."""
    return named(m, name, end.valid & end.ready)


def new_stream(name: str, shape: Any) -> Any:
    return stream.Signature(shape).create(path=(name,))


def assign(target: Any, **fields: Any) -> list[Any]:
    return [target[name].eq(value) for name, value in fields.items()]


def report(m: Module, fault: Any, index: Value, causes: dict[Fault, Value]) -> None:
    """Drive a fault port. Of several causes, the last counts."""
    m.d.comb += fault.index.eq(index)
    for code, cause in causes.items():
        with m.If(cause):
            m.d.comb += fault.code.eq(code)


def hold(m: Module, name: str, source: Any) -> Any:
    """The stream behind one register, which keeps its value between beats."""
    held = new_stream(name, source.payload.shape())
    m.d.comb += [
        source.ready.eq(held.ready | ~held.valid),
        held.payload.eq(register(m, source.payload, source.valid & source.ready, f"{name}_kept")),
    ]
    with m.If(source.ready):
        m.d.sync += held.valid.eq(source.valid)
    return held


def skid(m: Module, name: str, source: Any) -> Any:
    """The stream with no delay, but with a spare register, so that a stall does not pass back."""
    parked = Signal(name=f"{name}_parked")
    through = new_stream(f"{name}_in", source.payload.shape())
    spare = register(m, through.payload, 1, f"{name}_spare")  # one multiplexer holds and gives it
    m.d.comb += [
        source.ready.eq(~parked),
        through.valid.eq(source.valid | parked),
        through.payload.eq(Mux(parked, spare, source.payload)),
    ]
    m.d.sync += parked.eq(through.valid & ~through.ready)
    return through


def decouple(m: Module, name: str, source: Any) -> Any:
    """The stream behind two registers, so that no signal passes through in either direction."""
    return hold(m, name, skid(m, name, source))


def fork(m: Module, source: Any, takers: Sequence[Any]) -> None:
    """Offer each beat to every taker, until all have had it."""
    served = Signal(len(takers), name="served")
    settled = named(m, "settled", served | Cat(taker.ready for taker in takers))
    m.d.comb += source.ready.eq(settled.all())
    m.d.sync += served.eq(Mux(source.valid & ~source.ready, settled, 0))
    for index, taker in enumerate(takers):
        m.d.comb += [
            taker.valid.eq(source.valid & ~served[index]),
            taker.payload.eq(source.payload),
        ]


class Job:
    """The instruction that a module is working on. The next is taken as soon as it `finishes`."""

    def __init__(self, m: Module, source: Any) -> None:
        self.active, self.finishes = Signal(name="active"), Signal(name="finishes")
        m.d.comb += source.ready.eq(~self.active)
        self.begins = moves(m, "begins", source)
        #: The instruction that `begins`, and the one that is `active`.
        self.new, self.now = source.payload, register(m, source.payload, self.begins, "job")
        with m.If(self.begins | self.finishes):
            m.d.sync += self.active.eq(self.begins)


def update(m: Module, target: Signal, *updates: tuple[Any, Any]) -> None:
    """The register takes the value of the first pair whose condition holds."""
    for position, (condition, value) in enumerate(updates):
        with (m.Elif if position else m.If)(condition):
            m.d.sync += target.eq(value)


def state(name: str, width: int) -> Signal:
    """A register that is always loaded before it is used, and so needs no reset."""
    return Signal(width, name=name, reset_less=True)


def shift_down(m: Module, name: str, value: Value, amount: Value, step: int, width: int) -> Value:
    """The lowest `width` bits of value >> amount * step. Long moves come first, on few bits."""
    for place in reversed(range(len(amount))):
        reach = step << place
        moved = Mux(amount[place], value[reach:], value) if reach < len(value) else value
        value = named(m, f"{name}_by{reach}", moved[: width + reach - step])
    return value[:width]
