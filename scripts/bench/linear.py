"""Area and delay of the linear units, beside their open peers'."""

from collections.abc import Iterator
from typing import Any

from amaranth import Cat, Module, Mux
from amaranth.lib import wiring

from blockspike.golden.formats import Format
from blockspike.golden.linear.dot_core import DotCoreSpec
from blockspike.golden.linear.operands import OperandSpec
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.hdl.linear.dot_core import DotCore
from blockspike.hdl.linear.mac_parts import CarryChain, FullWidthAdder, SparseAdder, WindowAdder
from blockspike.hdl.verilog.modules import to_verilog
from blockspike.scripts.bench.record import BenchInputs, Row
from blockspike.synth.area import synthesize
from blockspike.synth.library import Library, load_library

# Area x delay of ebby-s/MX-for-FPGA at afb8f78d, by the same flow on sg13g2.
_PEER = "MX-for-FPGA"
_PEER_DOTS = {"mxfp6_e2m3": 72_479 * 5.15, "mxfp4": 34_604 * 4.13, "mxint8": 143_227 * 6.26}
_PEER_ENCODER = 113_769 * 7.43

_UNITS: list[tuple[str, dict[str, Any], float | None]] = [
    ("dot_core", {"format": "bbfp4_2"}, _PEER_DOTS["mxfp6_e2m3"]),
    *(("dot_core", {"format": name}, peer) for name, peer in _PEER_DOTS.items()),
    *(("dot_core", {"format": name}, None) for name in ("bbfp2_0", "bbfp5_1", "bbfp8_4")),
    *(("dot_core", {"lanes": lanes}, None) for lanes in (4, 128)),
    ("encoder", {"format": "mxfp6_e2m3", "input_type": "bf16"}, _PEER_ENCODER),
    ("encoder", {"format": "bbfp4_2"}, None),
    ("dot", {"format": "bbfp4_2"}, None),
    ("array", {"style": "fused"}, None),
    ("array", {"style": "systolic"}, None),
    ("array", {"style": "systolic", "adder": "full"}, None),
]


def rows(inputs: BenchInputs) -> Iterator[Row]:
    library = load_library(inputs.liberty)
    for name in ("bbfp4_2", "bbfp6_3", "bbfp8_4"):
        yield from _sparse_adder_savings(name, library)
    yield from _against_plain(library)
    for name, settings, peer in _UNITS:
        design = emit(UNITS[name], UNITS[name].spec(**settings))
        cost = synthesize(design.verilog, design.top, library).cost
        area, delay = cost["area_um2"], cost["delay_ns"]
        yield Row(f"{design.top}: area", area, "um2")
        yield Row(f"{design.top}: delay", delay, "ns")
        if macs := design.manifest.get("macs_per_cycle"):
            yield Row(
                f"{design.top}: throughput per area", macs * 1e6 / (area * delay), "GMAC/s/mm2"
            )
        else:
            yield Row(
                f"{design.top}: area x delay", area * delay, "um2 ns", _PEER * bool(peer), peer
            )


class _PlainDotCore(DotCore):
    """What one would write first: a `*` a lane, and their sum, left to the synthesiser."""

    def elaborate(self, platform: Any) -> Module:
        m, fmt = Module(), self.spec.a
        size, terms = fmt.mantissa_bits, []
        for a, b in zip(self.a, self.b, strict=True):
            product = a[:size] * b[:size]
            for flag in (a[size], b[size]):
                product = Mux(flag, product.shift_left(fmt.range_step), product)
            terms.append(Mux(a[-1] ^ b[-1], -product, product))
        while len(terms) > 1:
            terms = [x + y for x, y in zip(terms[::2], terms[1::2], strict=True)]
        m.d.comb += self.y.eq(terms[0])
        return m


def _against_plain(library: Library) -> Iterator[Row]:
    """Whether dot_core's lead depends on the script or the library."""
    spec = DotCoreSpec()
    texts = [
        emit(UNITS["dot_core"], spec).verilog,
        to_verilog(_PlainDotCore(spec), "dot_core_bbfp4_2"),
    ]
    for cells, script in ((library, "default"), (library, "area"), (load_library(), "default")):
        costs = [synthesize(text, "dot_core_bbfp4_2", cells, script=script).cost for text in texts]
        ours, plain = (cost["area_um2"] * cost["delay_ns"] for cost in costs)
        yield Row(
            f"dot_core, {script} script, {cells.name}: area x delay", ours, "um2 ns", "plain", plain
        )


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


def _sparse_adder_savings(name: str, library: Library) -> Iterator[Row]:
    fmt, spec, mac = Format.parse(name), OperandSpec(format=name), UNITS["mac"]
    window, product, total = 2 * fmt.mantissa_bits, 2 * fmt.magnitude_bits, spec.sum_bits(32)
    pairs = {
        "bare adder": [_BareAdder(window, product), _BareAdder(product, product)],
        "signed adder with steering": [SparseAdder(spec, total), FullWidthAdder(spec, total)],
    }
    texts = {
        what: [(to_verilog(c, "adder"), "adder") for c in pair] for what, pair in pairs.items()
    }
    macs = (emit(mac, mac.spec(format=name, adder=adder)) for adder in ("sparse", "full"))
    texts["whole mac"] = [(design.verilog, design.top) for design in macs]
    for what, pair in texts.items():
        sparse, full = (synthesize(text, top, library).cost["area_um2"] for text, top in pair)
        claim = ("the paper", 15) if (name, what) == ("bbfp4_2", "bare adder") else ("", None)
        yield Row(f"{name} {what}: area saved by sparse", 100 * (1 - sparse / full), "%", *claim)
