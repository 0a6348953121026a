"""Our Verilog printer against Amaranth's own back end, on random designs."""

import operator
import random

from amaranth import Array, Cat, Const, Module, Mux, Shape, Signal
from amaranth.back import rtlil
from amaranth.lib import data, wiring

from blockspike.hdl.verilog.modules import to_verilog
from blockspike.synth.yosys import run_yosys, workspace

BINARY = [
    getattr(operator, n) for n in ("add", "sub", "and_", "or_", "xor", "eq", "ne", "lt", "ge")
]
UNARY = [operator.neg, operator.invert, abs] + [
    operator.methodcaller(name) for name in ("any", "all", "xor", "as_signed", "as_unsigned")
]


class RandomDesign(wiring.Component):
    def __init__(self, seed):
        self.rng = random.Random(seed)
        ports = {f"x{k}": wiring.In(self.shape()) for k in range(4)}
        super().__init__(ports | {f"y{k}": wiring.Out(self.shape(12)) for k in range(12)})
        self.pool = [getattr(self, name) for name in ports]

    def shape(self, widest=6):
        return Shape(self.rng.randint(1, widest), self.rng.random() < 0.5)

    def value(self, depth=2):
        rng = self.rng
        if depth == 0:
            return rng.choice([*self.pool, Const(rng.randint(-9, 9))])
        a, b, c = (self.value(rng.randrange(depth)) for _ in range(3))
        low = rng.randrange(len(a))
        made = rng.choice(
            [
                lambda: rng.choice(BINARY)(a, b),
                lambda: rng.choice(BINARY)(a, b),
                lambda: rng.choice(UNARY)(a),
                lambda: a[:3].as_signed() * b[:3] if low % 2 else a[:3] * b[:3],
                lambda: a << b[:2] if low % 2 else a >> b[:2],
                lambda: a[low : rng.randint(low + 1, len(a))],
                lambda: Cat(a, b),
                lambda: Mux(a, b, c),
                lambda: a.as_unsigned().bit_select(b[:2], 2) if len(a) > 4 else a,
                lambda: Array([a, b, c, a, c, b, b, a])[Cat(c, a, b)[:3]],
            ]
        )()
        made = (made | 0)[:14] if len(made) > 14 else made | Const(0, 1)
        if depth == 1 and len(self.pool) < 9:
            self.pool.append(made)  # so that some are shared
        return made

    def statements(self, m, targets, depth):
        rng = self.rng
        for _ in range(3):
            kind = rng.randrange(4) if depth else 0
            if kind < 2:
                first, second = rng.sample(targets, 2)
                target = rng.choice([first, first[len(first) // 2 :], Cat(first, second)])
                m.d.comb += target.eq(self.value())
            elif kind == 2:
                for block in (m.If, m.Elif):
                    with block(self.value(1).as_unsigned()):
                        self.statements(m, targets, depth - 1)
            else:
                with m.Switch(Cat(self.value(1), self.x0, self.x1)[:3]):
                    for pattern in rng.choice([("1-0", "-11"), (0, 5, 2, 7, 3)]):
                        with m.Case(pattern):
                            self.statements(m, targets, 0)
                    with m.Default():
                        self.statements(m, targets, 0)

    def elaborate(self, platform):
        m, inner = Module(), Module()
        m.submodules.inner = inner
        record = Signal(data.StructLayout({"reg": 3, "b": Shape(4, True)}), init={"b": -3})
        self.statements(inner, [record.reg, record.b, self.y11], 1)
        self.pool = [self.x0, self.x1, self.x2, record.as_value(), record.b]
        m.d.comb += [getattr(self, f"y{k}").eq(self.value()) for k in range(11)]
        self.statements(m, [self.y0, self.y1, self.y2], 2)
        return m


def test_random_designs_are_equivalent():
    files, passes = {}, []
    for seed in range(12):
        files[f"ours{seed}.v"] = to_verilog(RandomDesign(seed), "ours")
        files[f"theirs{seed}.il"] = rtlil.convert(RandomDesign(seed), "theirs", emit_src=False)
        passes += [
            "design -reset",
            f"read_verilog ours{seed}.v",
            f"read_rtlil theirs{seed}.il",
            "proc -norom",
            "miter -equiv -flatten -make_assert theirs ours miter",
            "sat -verify -prove-asserts miter",
        ]
    with workspace(files) as folder:
        assert run_yosys(passes, folder, timeout=600).count("SUCCESS") == 12
