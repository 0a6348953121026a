"""Area and delay of the linear units, beside their open peers'."""

import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median
from typing import Any

from amaranth import Cat, Module, Mux, Value
from amaranth.lib import wiring

from blockspike.golden.formats import Format
from blockspike.golden.linear.dot_core import DotCoreSpec
from blockspike.golden.linear.operands import OperandSpec
from blockspike.hdl.arith.bits import named
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.hdl.linear.dot_core import DotCore
from blockspike.hdl.linear.mac_parts import CarryChain, FullWidthAdder, SparseAdder, WindowAdder
from blockspike.hdl.verilog.modules import to_verilog
from blockspike.scripts.bench import peers
from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.synth.area import synthesize
from blockspike.synth.library import Library, load_library

_ORDERINGS = 5
_ASSIGNMENT = re.compile(r"^  assign [^;]*;", re.MULTILINE)
_FIGURES = ["Area um2", "Delay ns", "Area x delay", "At best"]
_PEERS = ["Best peer", "The peer's", "Lead", "At best"]

_DOT_CORES = {"bbfp4_2": peers.DOTS["mxfp6_e2m3"], **peers.DOTS, "bfp5": None, "bbfp8_4": None}
_ENCODERS: list[tuple[dict[str, Any], peers.Peer | None]] = [
    ({"format": "mxfp6_e2m3", "input_type": "bf16"}, peers.ENCODER),
    ({"format": "mxfp8_e4m3", "input_type": "bf16"}, None),
    ({"format": "bbfp4_2"}, None),
    ({"format": "bbfp4_2", "width": 4}, None),
    ({"format": "bfp5_s2"}, None),
    ({"format": "bfp5", "rotate": True}, None),
]
_ARRAYS: list[dict[str, Any]] = [
    {"stages": 3},
    {"style": "systolic"},
]


@dataclass(frozen=True)
class _Flow:
    library: Library
    orderings: int
    script: str = "default"

    def figures(self, verilog: str, top: str) -> list[float]:
        """Over the orderings: the median area, delay and product, and the least product."""
        costs = [
            synthesize(text, top, self.library, script=self.script, by_parts=False).cost
            for text in (_reordered(verilog, seed) for seed in range(self.orderings))
        ]
        areas, delays = ([cost[key] for cost in costs] for key in ("abc_area_um2", "delay_ns"))
        products = [area * delay for area, delay in zip(areas, delays, strict=True)]
        return [median(areas), median(delays), median(products), min(products)]

    def unit(self, name: str, **settings: Any) -> list[float]:
        design = emit(UNITS[name], UNITS[name].spec(**settings))
        return self.figures(design.verilog, design.top)


def _reordered(verilog: str, seed: int) -> str:
    """The same design with each module's assignments in another order. Seed 0 changes nothing."""
    rng = random.Random(seed)

    def shuffled(module: str) -> str:
        found = _ASSIGNMENT.findall(module)
        rng.shuffle(found)
        return _ASSIGNMENT.sub(lambda _: found.pop(), module)

    return "endmodule".join(map(shuffled, verilog.split("endmodule"))) if seed else verilog


def _against(figures: list[float], peer: peers.Peer | None) -> list[Any]:
    if peer is None:
        return [*figures[:3], None, *[None] * len(_PEERS)]
    leads = (f"{peer.area_delay / product:.2f}x" for product in figures[2:])
    return [*figures, peer.name, peer.area_delay, *leads]


def _words(settings: dict[str, Any]) -> str:
    flags = (f"--{k.replace('_', '-')} {v}".removesuffix(" True") for k, v in settings.items())
    return f"`{' '.join(flags)}`"


def rows(inputs: BenchInputs) -> Iterator[Table]:
    library, few = load_library(inputs.liberty), 1 if inputs.tiny else None
    flow, once = _Flow(library, few or _ORDERINGS), _Flow(library, 1)
    lanes = {"lanes": 4 if inputs.tiny else 32}
    cores = [
        [f"`{name}`", *_against(flow.unit("dot_core", format=name, **lanes), peer)]
        for name, peer in list(_DOT_CORES.items())[:few]
    ]
    yield Table("linear-dot-cores", ["Format", *_FIGURES, *_PEERS], cores)
    flows = [flow, _Flow(library, flow.orderings, "area"), _Flow(load_library(), flow.orderings)]
    plain = [_against_plain(each, DotCoreSpec(lanes=lanes["lanes"])) for each in flows[:few]]
    yield Table("linear-plain", ["Library", "Script", "Ours", "Plain", "Lead"], plain)
    encoders = []
    for settings, peer in _ENCODERS[:few]:
        figures = (flow if peer else once).unit("encoder", **settings, **lanes)
        encoders.append([_words(settings), *_against(figures, peer)])
    yield Table("linear-encoders", ["Options", *_FIGURES, *_PEERS], encoders)
    dots: list[list[Any]] = [
        [f"`{name}`", *once.unit("dot", format=name, **lanes)[:3]]
        for name in ("bbfp4_2", "bfp5", "bfp5_s2")[:few]
    ]
    yield Table("linear-dots", ["Format", *_FIGURES[:3]], dots)
    size = {"rows": 4, "columns": 1} if inputs.tiny else {}
    arrays = [_array(once, settings | size) for settings in _ARRAYS[:few]]
    yield Table(
        "linear-arrays", ["Options", "Area um2", "Delay ns", "GMAC/s/mm2", "Latency"], arrays
    )
    savings = [
        _sparse_adder_savings(once, name) for name in ("bbfp4_2", "bbfp6_3", "bbfp8_4")[:few]
    ]
    header = ["Format", "Bare adder", "Signed, with its window steered", "Whole `mac`"]
    yield Table("linear-sparse-adder", header, savings)


def _array(flow: _Flow, settings: dict[str, Any]) -> list[Any]:
    spec = UNITS["array"].spec(**settings)
    area, delay, *_ = flow.unit("array", **settings)
    rate = spec.facts()["macs_per_cycle"] * 1e6 / (area * delay)
    return [_words(settings), area, delay, rate, spec.latency]


class _PlainDotCore(DotCore):
    """A `*` a lane and one sum, left to the synthesiser. Negative products enter inverted."""

    def elaborate(self, platform: Any) -> Module:
        m, size, step = Module(), self.spec.a.mantissa_bits, self.spec.a.range_step
        terms, signs = [], []
        for k, (a, b) in enumerate(zip(self.a, self.b, strict=True)):
            product = named(m, f"product{k}", a[:size] * b[:size])
            negative = named(m, f"negative{k}", a[-1] ^ b[-1])
            once = Mux(a[size] | b[size], product.shift_left(step), product)
            shifted = Mux(a[size] & b[size], product.shift_left(2 * step), once)
            flipped = named(m, f"flipped{k}", shifted ^ negative.replicate(len(shifted)))
            terms.append(Cat(flipped, negative).as_signed())
            signs.append(negative)

        def tree(words: list[Value]) -> Value:
            half = len(words) // 2
            return tree(words[:half]) + tree(words[half:]) if half else words[0]

        m.d.comb += self.y.eq(tree(terms) + named(m, "negatives", tree(signs)))
        return m


def _against_plain(flow: _Flow, spec: DotCoreSpec) -> list[Any]:
    """Whether dot_core's lead depends on the script or the library."""
    ours = flow.unit("dot_core", lanes=spec.lanes)[2]
    plain = flow.figures(to_verilog(_PlainDotCore(spec), "plain"), "plain")[2]
    return [flow.library.name, flow.script, ours, plain, f"{plain / ours:.2f}x"]


class _BareAdder(wiring.Component):
    """The paper's own comparison: unsigned and unshifted, `window` bits of adder and a chain."""

    def __init__(self, window: int, width: int) -> None:
        super().__init__({"a": wiring.In(width), "b": wiring.In(window), "y": wiring.Out(width)})

    def elaborate(self, platform: Any) -> Module:
        m, window = Module(), len(self.b)
        m.submodules.adder = adder = WindowAdder(window)
        m.d.comb += [adder.a.eq(self.a), adder.b.eq(self.b), self.y.eq(adder.y)]
        if window < len(self.a):
            m.submodules.chain = chain = CarryChain(len(self.a) - window)
            m.d.comb += [
                chain.a.eq(self.a[window:]),
                chain.carry.eq(adder.carry),
                self.y.eq(Cat(adder.y, chain.y)),
            ]
        return m


def _sparse_adder_savings(flow: _Flow, name: str) -> list[str]:
    fmt, spec = Format.parse(name), OperandSpec(format=name)
    window, product, total = 2 * fmt.mantissa_bits, 2 * fmt.magnitude_bits, spec.sum_bits(32)
    pairs = [
        (_BareAdder(window, product), _BareAdder(product, product)),
        (SparseAdder(spec, total), FullWidthAdder(spec, total)),
    ]
    areas = [[flow.figures(to_verilog(c, "adder"), "adder")[0] for c in pair] for pair in pairs]
    areas.append([flow.unit("mac", format=name, adder=adder)[0] for adder in ("sparse", "full")])
    return [f"`{name}`", *(f"{1 - sparse / full:.1%}" for sparse, full in areas)]
