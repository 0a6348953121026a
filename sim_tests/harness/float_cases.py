"""Directed cases for the float parts, which the units rarely give them, with NumPy's answers."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from amaranth import Module
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out
from numpy.random import Generator
from numpy.typing import NDArray

from blockspike.golden.floats import FP16, FP32, float32_patterns
from blockspike.golden.linear.operands import OperandSpec
from blockspike.golden.traffic import Beats
from blockspike.hdl.arith.float_adder import FloatAdder
from blockspike.hdl.arith.floats import FloatConverter
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.linear.scales import SumEncoder
from blockspike.hdl.streams import Pipeline, beats
from blockspike.hdl.unit import Unit


class _Streamed(wiring.Component):
    """A float part between two streams."""

    def __init__(self, part: wiring.Component) -> None:
        self.part, members = part, part.signature.members.items()
        inputs, outputs = (
            {name: port.shape for name, port in members if port.flow == flow and name != "enable"}
            for flow in (In, Out)
        )
        super().__init__({"i": In(beats(**inputs)), "o": Out(beats(**outputs))})

    def elaborate(self, platform: Any) -> Module:
        m, i, o = Module(), self.i.payload, self.o.payload
        m.submodules.part = part = self.part
        registered = "enable" in part.signature.members
        advance = Pipeline(m, self.i, self.o, int(registered)).advance
        if registered:
            m.d.comb += part.enable.eq(advance)
        m.d.comb += [getattr(part, name).eq(i[name]) for name in i.shape().members]
        m.d.comb += [o[name].eq(getattr(part, name)) for name in o.shape().members]
        return m


@dataclass(frozen=True)
class FloatPart:
    name: str
    make: Callable[[], wiring.Component]
    #: This many operands, and their results.
    cases: Callable[[Generator, int], tuple[Beats, Beats]]

    def unit(self) -> Unit[Any]:
        """The part in the place of a unit that has no options, so that any bench can run it."""
        return replace(UNITS["fp16_mac"], component=lambda _: _Streamed(self.make()))


def _runs(rng: Generator, count: int, bits: int) -> NDArray[np.int64]:
    """Mostly words with long runs of equal bits, which make ties and long carries."""
    ends = 1 << rng.integers(0, bits + 1, (3, count))
    runs = np.bitwise_xor.reduce((ends - 1) * rng.integers(0, 2, ends.shape))
    return np.where(rng.random(count) < 0.7, runs, rng.integers(0, 1 << bits, count))


def _floats(rng: Generator, fields: NDArray[Any]) -> NDArray[np.uint32]:
    signs = rng.integers(0, 2, len(fields))
    patterns: NDArray[np.int64] = signs << 31 | fields << 23 | _runs(rng, len(fields), 23)
    return patterns.astype(np.uint32)


def _sums(lowest: int, highest: int, rng: Generator, count: int) -> tuple[Beats, Beats]:
    fields = rng.choice([*range(lowest, highest + 1), *[lowest, lowest + 1, highest] * 30], count)
    gaps = rng.choice([*range(-28, 29), *[-2, -1, 0, 0, 1, 2] * 10, -100, 100], count)
    a, b = _floats(rng, fields), _floats(rng, np.clip(fields + gaps, lowest, highest))
    a[:40], b[20:60], b[60:80] = a[:40] & 1 << 31, b[20:60] & 1 << 31, a[60:80] ^ 1 << 31
    with np.errstate(all="ignore"):
        return {"a": a, "b": b}, {"y": float32_patterns(a.view("f4") + b.view("f4"))}


def _halves(rng: Generator, count: int) -> tuple[Beats, Beats]:
    x = _floats(rng, rng.choice([0, 1, 254, 255, *range(98, 146)], count))
    values = x.view("f4")
    with np.errstate(all="ignore"):
        halves = values.astype("f2") + np.float16(0)
    y = np.where(np.isnan(halves), FP16.nan, halves.view("u2"))
    return {"x": x}, {"y": y, "overflow": np.isinf(halves) & np.isfinite(values)}


def _terms(spec: OperandSpec, rng: Generator, count: int) -> tuple[Beats, Beats]:
    """Float64 holds each scaled sum exactly, so narrowing it rounds once."""
    bits, largest = spec.sum_bits(32) - 1, 32 * spec.product_range()[1]
    sizes = np.minimum(_runs(rng, count, bits) >> rng.integers(0, bits, count) // 2, largest)
    integer = sizes * rng.choice([-1, 1], count)
    octaves = (1 << fmt.scale.mantissa_bits for fmt in (spec.a, spec.b))
    factor = np.prod([rng.integers(octave, 2 * octave, count) for octave in octaves], axis=0)
    powers = rng.integers(0, spec.a.nan_exponent + spec.b.nan_exponent - 1, count)
    nan = rng.random(count) < 0.01
    with np.errstate(over="ignore"):
        y = np.ldexp(np.where(nan, np.nan, integer * factor), powers - spec.unit_bias).astype("f4")
    exponent = powers << spec.factor_bits | factor if spec.factor_bits else powers
    operands = {"integer": integer, "exponent": exponent, "nan": nan}
    return operands, {"y": float32_patterns(y + np.float32(0))}


def _adders(registered: bool) -> list[FloatPart]:
    kinds = {
        "": (True, True),
        ", no subnormals": (False, True),
        ", no subnormals or infinities": (False, False),
    }
    return [
        FloatPart(
            f"FP32 adder{', registered' * registered}{label}",
            partial(FloatAdder, subnormals=low, infinities=high, registered=registered),
            partial(_sums, 0 if low else 30, 255 if high else 250),
        )
        for label, (low, high) in kinds.items()
    ]


def _encoder(name: str, registered: bool) -> FloatPart:
    spec = OperandSpec(format=name, exponent_bits=8)
    make = partial(SumEncoder, spec, 32, registered=registered)
    label = f"`{name}` sum to FP32{', registered' * registered}"
    return FloatPart(label, make, partial(_terms, spec))


FLOAT_PARTS = [
    *_adders(registered=False),
    *_adders(registered=True),
    FloatPart("FP32 to FP16", partial(FloatConverter, FP32, FP16), _halves),
    _encoder("mxint8", registered=False),
    _encoder("mxfp8_e4m3", registered=True),
    _encoder("bfp5_s2", registered=True),
    _encoder("int4", registered=False),
]
