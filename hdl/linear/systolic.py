"""The paper's array: a grid of PEs. Activations move right and partial sums move down."""

from typing import Any

from amaranth import Cat, Const, Module, Signal, Value, signed
from amaranth.lib.wiring import In, Out

from blockspike.golden.linear.array import ArraySpec
from blockspike.hdl.linear.mac_parts import multiply_add
from blockspike.hdl.linear.scales import scale_product
from blockspike.hdl.repeats import Repeatable
from blockspike.hdl.streams import Pipeline, beats, delay, register


class _Pe(Repeatable):
    def __init__(self, spec: ArraySpec, row: int, **exponent_ports: Any) -> None:
        self.spec = spec
        width = signed(spec.sum_bits(row + 1))  # no wider than this row's sums need
        super().__init__(
            (spec, width.width),
            {
                "advance": In(1),
                "load": In(1),
                "new_weight": In(spec.b.element_bits),
                "a_in": In(spec.a.element_bits),
                "a_out": Out(spec.a.element_bits),
                "sum_in": In(width),
                "sum_out": Out(width),
                "exponent_in": In(spec.a.scale_bits),
                **exponent_ports,
            },
        )

    def build(self) -> Module:
        m, spec = Module(), self.spec
        weight = register(m, self.new_weight, self.load, "weight")
        a = register(m, self.a_in, self.advance, "activation")
        total = multiply_add(m, spec, str(spec.adder), a, weight, self.sum_in, len(self.sum_in))
        m.d.comb += [self.a_out.eq(a), self.sum_out.eq(register(m, total, self.advance, "partial"))]
        self.handle_exponent(m)
        return m

    def handle_exponent(self, m: Module) -> None:
        raise NotImplementedError


class BypassPe(_Pe):
    """A PE that passes the activations' shared exponent on untouched."""

    def __init__(self, spec: ArraySpec, row: int) -> None:
        super().__init__(spec, row, exponent_out=Out(spec.a.scale_bits))

    def handle_exponent(self, m: Module) -> None:
        m.d.comb += self.exponent_out.eq(self.exponent_in)


class ExponentPe(_Pe):
    """A column's last PE, which also adds the two shared exponents."""

    def __init__(self, spec: ArraySpec, row: int) -> None:
        ports = {
            "new_exponent": In(spec.b.scale_bits),
            "exponent_out": Out(spec.scale_product_bits),
            "nan": Out(1),
        }
        super().__init__(spec, row, **ports)

    def handle_exponent(self, m: Module) -> None:
        b = register(m, self.new_exponent, self.load, "b_exponent")
        product, is_nan = scale_product(m, self.spec, self.exponent_in, b)
        m.d.comb += [
            self.exponent_out.eq(register(m, product, self.advance, "exponent")),
            self.nan.eq(register(m, is_nan, self.advance, "is_nan")),
        ]


class PeColumn(Repeatable):
    """One block of weights, a PE for each, with the partial sum running down through them."""

    def __init__(self, spec: ArraySpec) -> None:
        self.spec = spec
        super().__init__(
            spec,
            {
                "advance": In(1),
                "loads": In(spec.rows),
                "new_weights": In(spec.rows * spec.b.element_bits),
                "new_exponent": In(spec.b.scale_bits),
                "a_in": In(spec.rows * spec.a.element_bits),
                "a_out": Out(spec.rows * spec.a.element_bits),
                "a_exponent": In(spec.a.scale_bits),
                "total": Out(signed(spec.sum_bits(spec.rows))),
                "exponent": Out(spec.scale_product_bits),
                "nan": Out(1),
            },
        )

    def build(self) -> Module:
        m, spec = Module(), self.spec
        partial: Value = Const(0)
        exponent, passed_on = self.a_exponent, []
        for row in range(spec.rows):
            pe = (ExponentPe if row == spec.rows - 1 else BypassPe)(spec, row)
            m.submodules[f"pe{row}"] = pe
            m.d.comb += [
                pe.advance.eq(self.advance),
                pe.load.eq(self.loads[row]),
                pe.new_weight.eq(self.new_weights.word_select(row, spec.b.element_bits)),
                pe.a_in.eq(self.a_in.word_select(row, spec.a.element_bits)),
                pe.sum_in.eq(partial),
                pe.exponent_in.eq(exponent),
            ]
            partial, exponent = pe.sum_out, pe.exponent_out
            passed_on.append(pe.a_out)
        m.d.comb += [
            pe.new_exponent.eq(self.new_exponent),
            self.a_out.eq(Cat(passed_on)),
            self.total.eq(partial),
            self.exponent.eq(exponent),
            self.nan.eq(pe.nan),
        ]
        return m


def build_systolic(m: Module, spec: ArraySpec, w: Any, i: Any, o: Any) -> None:
    rows, columns = spec.rows, spec.columns
    admitted = beats().create(path=("admitted",))
    advance = Pipeline(m, admitted, o, spec.array_latency).advance

    # A new tile is copied in one diagonal at a time, just ahead of its first activations. The
    # sender holds it until the last diagonal has it, so one bank of weights is enough.
    loaded, wave = Signal(name="loaded"), Signal(spec.tile_cycles - 1, name="wave")
    may_enter = loaded | (w.valid & ~wave.any())
    loads = Signal(spec.tile_cycles)
    m.d.comb += [
        admitted.valid.eq(i.valid & may_enter),
        i.ready.eq(advance & may_enter),
        loads.eq(Cat(admitted.valid & ~loaded, wave) & advance.replicate(len(loads))),
        w.ready.eq(loads[-1]),
    ]
    with m.If(advance):
        m.d.sync += wave.eq(loads[:-1])
    with m.If(i.valid & i.ready):
        m.d.sync += loaded.eq(~i.payload.last)

    activations = Cat(delay(m, i.payload.codes[r], advance, r, f"skew{r}") for r in range(rows))
    a_exponent = delay(m, i.payload.exponent, advance, rows - 1, "a_exponent")
    for column in range(columns):
        a_exponent = register(m, a_exponent, advance, f"a_exponent{column}")
        m.submodules[f"column{column}"] = pes = PeColumn(spec)
        m.d.comb += [
            pes.advance.eq(advance),
            pes.loads.eq(loads[column : column + rows]),
            pes.new_weights.eq(
                Value.cast(w.payload.codes).word_select(column, len(pes.new_weights))
            ),
            pes.new_exponent.eq(w.payload.exponents[column]),
            pes.a_in.eq(activations),
            pes.a_exponent.eq(a_exponent),
        ]
        activations = pes.a_out
        for field, value in {"sums": pes.total, "exponents": pes.exponent, "nan": pes.nan}.items():
            lined_up = delay(m, value, advance, columns - 1 - column, f"{field}{column}")
            m.d.comb += o.payload[field][column].eq(lined_up)
