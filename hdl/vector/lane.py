"""One lane of the vector unit."""

from amaranth import Module, Mux
from amaranth.lib import data
from amaranth.lib.wiring import In, Out

from blockspike.golden.floats import FP32, FloatType
from blockspike.hdl.arith.float_adder import FloatAdder
from blockspike.hdl.repeats import Repeatable
from blockspike.hdl.streams import delay, register
from blockspike.hdl.vector.multiplier import FactorMultiplier, as_factor, as_single

#: What every lane is told. `first` and `second` are the multipliers.
STEERING = data.StructLayout(
    dict.fromkeys(
        (
            "advance",
            "loads_x",
            "loads_y",
            "adds",
            # The adder takes x and y, and no products.
            "is_direct",
            # The second multiplier takes the first's result, and y.
            "is_serial",
            "rotates",
            "squares",
            # The adder takes its own result, or else `seed`.
            "accumulates",
        ),
        1,
    )
)


class Lane(Repeatable):
    """Two multipliers and an FP32 adder. Stage 1 holds x and y, stage 2 the same as factors, and
    the multipliers and the adder take three stages each.
    """

    def __init__(self, factor: FloatType) -> None:
        self.factor = factor
        singles = {name: In(FP32.bits) for name in ("x", "y")}
        factors = {name: In(factor.bits) for name in ("gain", "seed", "partner", "cosine", "sine")}
        given = {name: Out(factor.bits) for name in ("x_factor", "y_factor")}
        ports = {"steering": In(STEERING), **singles, **factors, **given, "total": Out(FP32.bits)}
        super().__init__(factor, ports)

    def build(self) -> Module:
        m, factor, told = Module(), self.factor, self.steering
        x, y = register(m, self.x, told.loads_x, "x_s1"), register(m, self.y, told.loads_y, "y_s1")
        for name, value, port in (("x", x, self.x_factor), ("y", y, self.y_factor)):
            rounded = as_factor(m, f"{name}_rounded", value, factor)
            # Holding them still while they are not needed saves the multipliers' energy.
            m.d.comb += port.eq(register(m, rounded, told.advance & ~told.is_direct, f"{name}_s2"))
        m.submodules.first = first = FactorMultiplier(factor)
        m.submodules.second = second = FactorMultiplier(factor)
        m.submodules.adder = adder = FloatAdder(registered=True)
        late_y = delay(m, self.y_factor, told.advance & told.is_serial, 3, "late_y")
        other = Mux(told.rotates, self.cosine, Mux(told.squares, self.x_factor, self.gain))
        short = as_single(Mux(told.rotates, first.y, self.seed), factor)
        left = Mux(told.accumulates, adder.y, Mux(told.is_direct, y, short))
        right = Mux(told.is_direct, x, as_single(second.y, factor))
        m.d.comb += [
            first.advance.eq(told.advance & (told.is_serial | told.rotates)),
            first.a.eq(Mux(told.rotates, self.partner, self.x_factor)),
            first.b.eq(Mux(told.rotates, self.sine, self.gain)),
            second.advance.eq(told.advance),
            second.a.eq(Mux(told.is_serial, first.y, self.x_factor)),
            second.b.eq(Mux(told.is_serial, late_y, other)),
            adder.enable.eq(told.adds),
            adder.a.eq(register(m, left, told.adds, "left")),
            adder.b.eq(register(m, right, told.adds, "right")),
        ]
        m.d.comb += self.total.eq(register(m, adder.y, told.adds, "sum"))
        return m
