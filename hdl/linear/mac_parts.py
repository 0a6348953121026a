"""The parts of the paper's MAC, which its PEs share."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from blockspike.golden.linear.operands import OperandSpec
from blockspike.hdl.arith.bits import named


def product_word(spec: OperandSpec) -> data.StructLayout:
    """A product with its zeros stripped: the flag pair says how far it is shifted."""
    mantissa = spec.a.mantissa_bits + spec.b.mantissa_bits
    return data.StructLayout(
        {"mantissa": mantissa, "sign": 1, "flags": spec.a.range_bits + spec.b.range_bits}
    )


def _shift_selects(m: Module, spec: OperandSpec, flags: Value) -> dict[int, Value]:
    """Each shift's select. No shift is the default, which any other overrides."""
    shifts = [x + y for y in spec.b.shifts for x in spec.a.shifts]
    return {0: Const(1)} | {
        shift: named(
            m, f"by{shift}", flags.matches(*(k for k, s in enumerate(shifts) if s == shift))
        )
        for shift in sorted(set(shifts) - {0})
    }


def _pick(selects: dict[int, Value], options: dict[int, Value]) -> Value:
    first, *others = options
    picked = options[first]
    for shift in others:
        picked = Mux(selects[shift], options[shift], picked)
    return picked


class Multiplier(wiring.Component):
    """The m x m unsigned multiplier."""

    def __init__(self, a_bits: int, b_bits: int) -> None:
        super().__init__({"a": In(a_bits), "b": In(b_bits), "y": Out(a_bits + b_bits)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.y.eq(self.a * self.b)
        return m


class ProductWord(wiring.Component):
    """Two elements to the zero-stripped product word: flag pair, sign and 2m mantissa bits."""

    def __init__(self, spec: OperandSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "a": In(spec.a.element_bits),
                "b": In(spec.b.element_bits),
                "word": Out(product_word(spec)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, a_bits, b_bits = Module(), self.spec.a.mantissa_bits, self.spec.b.mantissa_bits
        m.submodules.multiplier = multiplier = Multiplier(a_bits, b_bits)
        m.d.comb += [
            multiplier.a.eq(self.a[:a_bits]),
            multiplier.b.eq(self.b[:b_bits]),
            self.word.mantissa.eq(multiplier.y),
            self.word.sign.eq(self.a[-1] ^ self.b[-1]),
            self.word.flags.eq(Cat(self.a[a_bits:-1], self.b[b_bits:-1])),
        ]
        return m


class ShiftMux(wiring.Component):
    """Puts a product word's zeros back, for a full-width adder."""

    def __init__(self, spec: OperandSpec) -> None:
        self.spec = spec
        width = spec.a.magnitude_bits + spec.b.magnitude_bits
        super().__init__({"word": In(product_word(spec)), "magnitude": Out(width)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        selects = _shift_selects(m, self.spec, self.word.flags)
        options = {shift: self.word.mantissa.shift_left(shift) for shift in selects}
        m.d.comb += self.magnitude.eq(_pick(selects, options))
        return m


class WindowAdder(wiring.Component):
    """The 2m-bit adder. `carry` is a borrow when it subtracts."""

    def __init__(self, width: int) -> None:
        ports = {"a": In(width), "b": In(width), "subtract": In(1)}
        super().__init__({**ports, "y": Out(width), "carry": Out(1)})

    def elaborate(self, platform: Any) -> Module:
        m, width = Module(), len(self.a)
        total = named(
            m, "total", self.a + (self.b ^ self.subtract.replicate(width)) + self.subtract
        )
        m.d.comb += [self.y.eq(total[:width]), self.carry.eq(total[width] ^ self.subtract)]
        return m


class CarryChain(wiring.Component):
    """S = a ^ c and C = a & c, or C = ~a & c for a borrow. The carry passes over `skip` bits."""

    def __init__(self, width: int) -> None:
        ports = {"a": In(width), "skip": In(width), "subtract": In(1), "carry": In(1)}
        super().__init__({**ports, "y": Out(width)})

    def elaborate(self, platform: Any) -> Module:
        m, width = Module(), len(self.a)
        passes = named(m, "passes", (self.a ^ self.subtract.replicate(width)) | self.skip)
        reaches = Cat(self.carry, *(self.carry & passes[:k].all() for k in range(1, width)))
        m.d.comb += self.y.eq(self.a ^ named(m, "carries", reaches))
        return m


class WindowShiftMux(wiring.Component):
    """Steers the 2m bits of a sum that a product touches to the adder, and the result back."""

    def __init__(self, spec: OperandSpec, width: int) -> None:
        self.spec, word = spec, product_word(spec)
        size = word["mantissa"].width
        super().__init__(
            {
                "flags": In(word["flags"].width),
                "addend": In(width),
                "window": Out(size),
                "skip": Out(width - size),
                "new_window": In(size),
                "new_upper": In(width - size),
                "y": Out(width),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m, size = Module(), len(self.window)
        selects = _shift_selects(m, self.spec, self.flags)
        merged = {k: Cat(self.addend[:k], self.new_window, self.new_upper[k:]) for k in selects}
        m.d.comb += [
            self.window.eq(_pick(selects, {k: self.addend[k : k + size] for k in selects})),
            self.skip.eq(_pick(selects, {k: Const((1 << k) - 1) for k in selects})),
            self.y.eq(_pick(selects, merged)),
        ]
        return m


class _ProductAdder(wiring.Component):
    def __init__(self, spec: OperandSpec, width: int) -> None:
        self.spec = spec
        super().__init__(
            {"addend": In(signed(width)), "word": In(product_word(spec)), "y": Out(signed(width))}
        )


class SparseAdder(_ProductAdder):
    """y = addend + product, from a 2m-bit adder and a carry chain."""

    def elaborate(self, platform: Any) -> Module:
        m, word, width = Module(), self.word, len(self.y)
        size = len(word.mantissa)
        m.submodules.shift_mux = steering = WindowShiftMux(self.spec, width)
        m.submodules.window_adder = adder = WindowAdder(size)
        m.submodules.carry_chain = chain = CarryChain(width - size)
        m.d.comb += [
            steering.flags.eq(word.flags),
            steering.addend.eq(self.addend),
            adder.a.eq(steering.window),
            adder.b.eq(word.mantissa),
            adder.subtract.eq(word.sign),
            chain.a.eq(self.addend[size:]),
            chain.skip.eq(steering.skip),
            chain.subtract.eq(word.sign),
            chain.carry.eq(adder.carry),
            steering.new_window.eq(adder.y),
            steering.new_upper.eq(chain.y),
            self.y.eq(steering.y),
        ]
        return m


class FullWidthAdder(_ProductAdder):
    """y = addend + product, from one plain adder."""

    def elaborate(self, platform: Any) -> Module:
        m, sign = Module(), self.word.sign
        m.submodules.shift_mux = shift_mux = ShiftMux(self.spec)
        m.d.comb += shift_mux.word.eq(self.word)
        flipped = named(m, "flipped", shift_mux.magnitude ^ sign.replicate(len(self.y)))
        m.d.comb += self.y.eq(self.addend + flipped + sign)
        return m


def multiply_add(
    m: Module, spec: OperandSpec, adder: str, a: Value, b: Value, addend: Value, width: int
) -> Value:
    """addend + a * b in `width` bits, from the paper's parts."""
    m.submodules.product = product = ProductWord(spec)
    m.submodules.adder = add = (SparseAdder if adder == "sparse" else FullWidthAdder)(spec, width)
    m.d.comb += [product.a.eq(a), product.b.eq(b), add.word.eq(product.word), add.addend.eq(addend)]
    return add.y
