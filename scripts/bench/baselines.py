"""Olive and an Oltron-style scheme beside block formats: perplexity, and PEs in equal area."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from blockspike.golden.baselines.schemes import DEFAULT_SHARE, find_scheme
from blockspike.hdl.catalogue import UNITS
from blockspike.hdl.emit import emit
from blockspike.models.settings import Emulation
from blockspike.scripts.bench.accuracy import Scorer
from blockspike.scripts.bench.record import BenchInputs, Table, figure
from blockspike.synth.area import synthesize
from blockspike.synth.library import load_library

#: A 32 x 32 array has a decoder for each two rows and each two columns.
_DECODERS_PER_PE = 1 / 32
_LARGER_SHARE = 25

_PARTS: dict[str, tuple[str, dict[str, Any]]] = {
    "mac --format bbfp4_2": ("mac", {"format": "bbfp4_2"}),
    "mac --format bbfp3_1": ("mac", {"format": "bbfp3_1"}),
    "olive_mac": ("olive_mac", {}),
    "olive_decoder": ("olive_decoder", {}),
    "oltron_mac": ("oltron_mac", {}),
    "oltron_mac --fp8": ("oltron_mac", {"fp8": True}),
}


class _Scheme(NamedTuple):
    #: How many of each part there are for one MAC a cycle.
    parts: dict[str, float]
    #: From BBAL: its PE's area in um2, and its perplexity over FP16's on Llama-7B and OPT-6.7B.
    paper_area: float | None = None
    paper_perplexity: tuple[float | None, float | None] = (None, None)


def _oltron(share: int) -> dict[str, float]:
    return {"oltron_mac": 1 - share / 100, "oltron_mac --fp8": share / 100}


_SCHEMES = {
    "bbfp4_2": _Scheme({"mac --format bbfp4_2": 1}, 117.11, (5.80 / 5.47, 12.03 / 10.86)),
    "bbfp3_1": _Scheme({"mac --format bbfp3_1": 1}, 117.11 * 0.32 / 0.49, (5.66 / 5.47, None)),
    "olive": _Scheme(
        {"olive_mac": 1, "olive_decoder": _DECODERS_PER_PE}, 156.47, (144.78 / 5.47, 107.15 / 10.86)
    ),
    "oltron": _Scheme(_oltron(DEFAULT_SHARE), 78.50, (14.67 / 5.47, 11.99 / 10.86)),
    f"oltron_{_LARGER_SHARE}": _Scheme(_oltron(_LARGER_SHARE)),
}


def rows(inputs: BenchInputs) -> Iterator[Table]:
    yield from _hardware(inputs)
    if inputs.text and inputs.calibration_text:
        yield _accuracy(Scorer(inputs, inputs.model))


def _hardware(inputs: BenchInputs) -> Iterator[Table]:
    library = load_library(inputs.liberty)
    areas, periods = {}, {}
    for part, (name, settings) in _PARTS.items():
        design = emit(UNITS[name], UNITS[name].spec(**settings))
        cost = synthesize(design.verilog, design.top, library).cost
        areas[part], periods[part] = cost["area_um2"], cost["period_ns"]
    parts = [[f"`{part}`", areas[part], periods[part]] for part in _PARTS]
    yield Table("baseline-parts", ["Unit", "Area um2", "Period ns"], parts)

    def area_and_period(scheme: _Scheme) -> tuple[float, float]:
        area = sum(areas[part] * count for part, count in scheme.parts.items())
        return area, max(periods[part] for part in scheme.parts)

    ours = _SCHEMES["bbfp4_2"]
    our_area, our_period = area_and_period(ours)
    table: list[list[Any]] = []
    for name, scheme in _SCHEMES.items():
        area, period = area_and_period(scheme)
        paper = (
            ours.paper_area / scheme.paper_area if ours.paper_area and scheme.paper_area else None
        )
        table.append([f"`{name}`", our_area / area, paper, our_area * our_period / (area * period)])
    header = ["Scheme", "At one clock", "BBAL's, at one clock", "Each at its own clock"]
    yield Table("baseline-throughput", header, table)


def _accuracy(scorer: Scorer) -> Table:
    exact = scorer.score()
    table: list[list[Any]] = []
    for name, scheme in _SCHEMES.items():
        found = scorer.score(Emulation(name), calibrated=find_scheme(name) is not None)
        interval = " to ".join(map(figure, found.ratio_interval(exact) or ()))
        ratio = f"{figure(found.perplexity / exact.perplexity)} ({interval})"
        table.append([f"`{name}`", found.perplexity, ratio, *scheme.paper_perplexity])
    header = ["Scheme", "Perplexity", "Over float", "BBAL's Llama-7B", "BBAL's OPT-6.7B"]
    return Table("baseline-perplexity", header, table)
