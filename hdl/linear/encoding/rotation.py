"""The Hadamard rotation of a block of integers, and their return to the elements' frame."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib.wiring import In, Out

from blockspike.hdl.arith.bits import named, shift_right_sticky, top_bits
from blockspike.hdl.linear.encoding.flow import Flow
from blockspike.hdl.repeats import Repeatable
from blockspike.hdl.streams import delay


class IntegerRounder(Repeatable):
    """A sign, and a magnitude above a guard bit, to two's complement. Halves round outwards."""

    def __init__(self, width: int) -> None:
        super().__init__(width, {"negative": In(1), "x": In(width), "y": Out(signed(width))})

    def build(self) -> Module:
        m, guard, body = Module(), self.x[0], self.x[1:]
        up = named(m, "up", guard & ~body.all())
        flipped = Cat(body, Const(0, 1)) ^ self.negative.replicate(len(self.y))
        m.d.comb += self.y.eq(flipped + (up ^ self.negative))
        return m


class Butterfly(Repeatable):
    """a + b and a - b. The carries ripple, and overlap with those of the next butterfly."""

    def __init__(self, width: int) -> None:
        narrow, wide = signed(width), signed(width + 1)
        ports = {"a": In(narrow), "b": In(narrow), "plus": Out(wide), "minus": Out(wide)}
        super().__init__(width, ports)

    def build(self) -> Module:
        m = Module()
        differ = named(m, "differ", self.a ^ self.b)
        carries, borrows = [Const(0)], [Const(0)]
        for k, (a, b) in enumerate(zip(self.a, self.b, strict=True)):
            carries.append(named(m, f"carry{k}", Mux(differ[k], carries[k], a)))
            borrows.append(named(m, f"borrow{k}", Mux(differ[k], b, borrows[k])))
        extended = Cat(differ, differ[-1])
        m.d.comb += [self.plus.eq(extended ^ Cat(carries)), self.minus.eq(extended ^ Cat(borrows))]
        return m


def _butterfly(m: Module, name: str, a: Value, b: Value) -> tuple[Value, Value]:
    m.submodules[name] = part = Butterfly(len(a))
    m.d.comb += [part.a.eq(a), part.b.eq(b)]
    return part.plus, part.minus


def mix_lanes(m: Module, level: int, words: list[Value]) -> list[Value]:
    """One level of the transform, between lanes that are 2^level apart."""
    mixed, apart = list(words), 1 << level
    for low in range(len(words)):
        if not low & apart:
            pair = words[low], words[low + apart]
            mixed[low], mixed[low + apart] = _butterfly(m, f"butterfly{level}_{low}", *pair)
    return mixed


def mix_beats(flow: Flow, level: int, bit: int, words: list[Value]) -> list[Value]:
    """One level of the transform, between beats that are 2^bit apart. It takes that many cycles.

    The earlier beat waits in a delay line. When the later one comes, their sum leaves and their
    difference takes its place in the line.
    """
    m, mixed, is_later = flow.m, [], flow.index[bit]
    for lane, word in enumerate(words):
        entering = Signal(signed(len(word) + 1), name=f"entering{level}_{lane}")
        waited = delay(m, entering, flow.advance, 1 << bit, f"waiting{level}_{lane}")
        plus, minus = _butterfly(m, f"butterfly{level}_{lane}", waited[:-1], word)
        m.d.comb += entering.eq(Mux(is_later, minus, word))
        mixed.append(named(m, f"mixed{level}_{lane}", Mux(is_later, plus, waited)))
    return mixed


class Rescaler(Repeatable):
    """Shifts a rotated magnitude into the elements' frame, which may lie `lift` places lower."""

    def __init__(self, magnitude_bits: int, lift: int, amount_bits: int, width: int) -> None:
        self.lift = lift
        super().__init__(
            (magnitude_bits, lift, amount_bits, width),
            {"x": In(magnitude_bits), "amount": In(amount_bits), "usable": In(1), "y": Out(width)},
        )

    def build(self) -> Module:
        m = Module()
        start = named(m, "start", top_bits(self.x, len(self.y) + self.lift))
        shifted = shift_right_sticky(m, "shifted", start, self.amount)
        m.d.comb += self.y.eq(Mux(self.usable, shifted[: len(self.y)], 0))
        return m
