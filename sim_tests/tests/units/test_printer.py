"""Our Verilog printer against Amaranth's own back end, on random designs."""

import operator
import random
import re

import pytest
from amaranth import (
    Array,
    Cat,
    ClockDomain,
    ClockSignal,
    Const,
    DomainRenamer,
    EnableInserter,
    Module,
    Mux,
    ResetInserter,
    Shape,
    Signal,
)
from amaranth.back import rtlil
from amaranth.lib import data, enum, memory, wiring

from blockspike.hdl.ram import SinglePortRam, TwoPortRam
from blockspike.hdl.repeats import Repeatable
from blockspike.hdl.verilog.graph import Unprintable
from blockspike.hdl.verilog.modules import to_verilog
from blockspike.sim_tests.harness.lint import lint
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
                lambda: a.word_select(b[:2], 2) if not a.shape().signed and len(a) > 8 else a,
                lambda: Array([a, b, c, a, c, b, b, a])[Cat(c, a, b)[:3]],
            ]
        )()
        made = (made | 0)[:14] if len(made) > 14 else made | Const(0, 1)
        if depth == 1 and len(self.pool) < 9:
            self.pool.append(made)  # so that some are shared
        return made

    def statements(self, m, targets, depth, domain="comb"):
        rng = self.rng
        for _ in range(3):
            kind = rng.randrange(4) if depth else 0
            if kind < 2:
                first, second = rng.sample(targets, 2)
                target = rng.choice([first, first[len(first) // 2 :], Cat(first, second)])
                if rng.random() < 0.15:
                    target = Cat(first, second).word_select(self.x2[:2], 2)
                m.d[domain] += target.eq(self.value())
            elif kind == 2:
                for block in (m.If, m.Elif):
                    with block(self.value(1).as_unsigned()):
                        self.statements(m, targets, depth - 1, domain)
            else:
                with m.Switch(Cat(self.value(1), self.x0, self.x1)[:3]):
                    for pattern in rng.choice([("1-0", "-11"), (0, 5, 2, 7, 3)]):
                        with m.Case(pattern):
                            self.statements(m, targets, 0, domain)
                    with m.Default():
                        self.statements(m, targets, 0, domain)

    def elaborate(self, platform):
        m, inner = Module(), Module()
        m.submodules.inner = inner
        record = Signal(data.StructLayout({"reg": 3, "b": Shape(4, True)}), init={"b": -3})
        self.statements(inner, [record.reg, record.b, self.y11], 1)
        self.pool = [self.x0, self.x1, self.x2, record.as_value(), record.b]
        m.d.comb += [getattr(self, f"y{k}").eq(self.value()) for k in range(11)]
        self.statements(m, [self.y0, self.y1, self.y2], 2)
        return m


class Counter(Repeatable):
    def __init__(self):
        ports = {"step": wiring.In(4), "count": wiring.Out(4), "next": wiring.Out(4)}
        super().__init__((), ports)

    def build(self):
        m = Module()
        m.d.comb += self.next.eq(self.count + self.step)
        m.d.sync += self.count.eq(self.next)
        return m


class Colour(enum.Enum, shape=2):
    RED, GREEN, BLUE = range(3)


class RandomClockedDesign(RandomDesign):
    """Registers, a state machine, repeated parts and memories, of which the outputs read some."""

    def elaborate(self, platform):
        m, inner, rng = Module(), Module(), self.rng
        m.submodules.inner = EnableInserter(self.x3[0])(inner)
        held = [Signal(self.shape(), name=f"held{k}") for k in range(4)]
        held += [Signal(5, name="free", reset_less=True), Signal(4, name="seeded", init=9)]
        colour, first, second = (
            Signal(Colour, name="colour", init=Colour.BLUE),
            Counter(),
            Counter(),
        )
        m.submodules += [first, ResetInserter(self.x1[0])(second)]
        self.pool = [self.x0, self.x1, self.x2, *held[:3], *held[4:]]
        m.d.comb += [first.step.eq(self.value(1)), second.step.eq(first.next)]
        self.statements(inner, held[:2], 1, "sync")
        with m.FSM() as machine:
            for name, following in (("IDLE", "BUSY"), ("BUSY", "DONE"), ("DONE", "IDLE")):
                with m.State(name):
                    self.statements(m, held[2:], name == "BUSY", "sync")
                    with m.If(self.x0[0]):
                        m.next = following
                        m.d.sync += colour.eq(Mux(self.x2[0], Colour.RED, Colour.GREEN))
            idle = machine.ongoing("IDLE")
        m.submodules.store = store = memory.Memory(shape=6, depth=4, init=[])
        m.submodules.table = table = memory.Memory(shape=6, depth=4, init=rng.sample(range(64), 4))
        write = store.write_port(granularity=rng.choice([3, 6]))
        reads = [store.read_port(transparent_for=[write] * rng.randrange(2)), table.read_port()]
        m.d.comb += [port.en.eq(self.value(0)) for port in (write, *reads)]
        reads += [store.read_port(domain="comb"), table.read_port(domain="comb")]
        m.d.comb += [port.addr.eq(self.value(0)) for port in (write, *reads)]
        m.d.comb += write.data.eq(self.value(1))
        seen = [*(port.data for port in reads), *held[1:], second.count, first.count]
        for k, value in enumerate(seen):
            m.d.comb += getattr(self, f"y{k}").eq(value.shift_right(rng.randrange(len(value))))
        m.d.comb += self.y11.eq(idle ^ (colour == Colour.GREEN))
        return m


@pytest.mark.parametrize(("kind", "count"), [(RandomDesign, 10), (RandomClockedDesign, 4)])
def test_random_designs_are_clean_and_equivalent(kind, count):
    files, passes = {}, []
    for seed in range(count):
        files[f"ours{seed}.v"] = to_verilog(kind(seed), "ours")
        files[f"theirs{seed}.il"] = rtlil.convert(kind(seed), "theirs", emit_src=False)
        # Ours have no start values, so both begin at zero and are compared after a reset.
        cycles = "-seq 6 -set-init-zero -set-at 1 in_rst 1 -prove-skip 1"
        passes += [
            "design -reset",
            f"read_verilog ours{seed}.v",
            f"read_rtlil theirs{seed}.il",
            "setattr -mod -unset top; proc -norom; flatten; memory_collect; memory_map",
            "setattr -unset init; setundef -zero -init",
            "miter -equiv -flatten -make_assert theirs ours miter; opt -fast",
            f"sat -verify -prove-asserts {cycles * (kind is RandomClockedDesign)} miter",
        ]
        lint(files[f"ours{seed}.v"])
    with workspace(files) as folder:
        assert run_yosys(passes, folder, timeout=600).count("SUCCESS") == count


def test_states_and_enumerations_have_names():
    text = to_verilog(RandomClockedDesign(0), "sketch")
    assert "localparam [1:0] STATE_BUSY = 2'd1;" in text
    assert "fsm_state <= STATE_DONE;" in text and "colour == COLOUR_GREEN" in text
    assert not re.search(r"fsm_state (==|<=) \d|\binitial\b|reg [^;,]*=", text)


class Sketch(wiring.Component):
    a: wiring.In(4)
    y: wiring.Out(4)

    def __init__(self, draw):
        self.draw = draw
        super().__init__()

    def elaborate(self, platform):
        m = Module()
        self.draw(m, self.a, self.y)
        return m


def add(m, domain, *statements):
    m.d[domain] += statements


def counted(m, step, y, wrap=lambda part: part):
    m.submodules.counter = wrap(counter := Counter())
    m.d.comb += [counter.step.eq(step), y.eq(counter.next)]


def own_domain(**settings):
    def draw(m, a, y):
        m.domains.sync = ClockDomain(**settings)
        m.d.sync += y.eq(a)

    return draw


def stored(m, a, y, init=(), domain="sync"):
    m.submodules.store = store = memory.Memory(shape=4, depth=2, init=init)
    m.d.comb += [store.write_port(domain=domain).data.eq(a), y.eq(store.read_port().data)]


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda m, a, y: add(m, "fast", y.eq(a)), "clock domain fast"),
        (own_domain(clk_edge="neg"), "rising edge"),
        (own_domain(async_reset=True), "synchronous reset"),
        (lambda m, a, y: add(m, "comb", ClockSignal().eq(a)), "one clock"),
        (lambda m, a, y: stored(m, a, y, domain="fast"), "second clock domain"),
        (lambda m, a, y: stored(m, a, y, init=[1]), "initial contents"),
        (lambda m, a, y: counted(m, a, y, DomainRenamer("fast")), "clock domain fast"),
        (lambda m, a, y: counted(m, a, y, EnableInserter(a[0])), "EnableInserter"),
        (lambda m, a, y: add(m, "comb", y.eq(y + a)), "loop runs through y"),
        (lambda m, a, y: counted(m, y, y), "loop"),
        (lambda m, a, y: add(m, "comb", a.eq(1)), "its own input"),
    ],
)
def test_what_cannot_be_printed_is_refused(draw, cause):
    with pytest.raises(Unprintable, match=cause):
        to_verilog(Sketch(draw), "sketch")


def test_a_vector_may_feed_its_own_other_bits():
    chain = Sketch(lambda m, a, y: add(m, "comb", y.eq(Cat(1, y) & a)))
    assert "assign y = {y[2:0], 1'd1} & a;" in to_verilog(chain, "sketch")


@pytest.mark.parametrize("kind", [SinglePortRam, TwoPortRam])
def test_a_ram_keeps_every_port(kind):
    def draw(m, a, y):
        m.submodules.ram = ram = kind(8, 5)
        m.d.comb += [ram.write_data.eq(a), y.eq(ram.read_data)]

    text = to_verilog(Sketch(draw), "sketch")
    assert "[7:0] read_data" in text and ("8'bx" in text) == (kind is TwoPortRam)
    lint(text)
