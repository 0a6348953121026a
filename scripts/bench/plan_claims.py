"""BBAL's claims about throughput and energy at equal area, on whole chips."""

from collections.abc import Iterator

from blockspike.explore.costs import Flow
from blockspike.explore.plan.run import plan
from blockspike.scripts.bench.plans import TINY
from blockspike.scripts.bench.record import BenchInputs, Table
from blockspike.support.cache import Record
from blockspike.synth.library import load_library

_AREA_MM2 = 20
#: A BBFP format over a BFP format: the paper's ratios of throughput and of energy.
_CLAIMS = {("bbfp3_1", "bfp4"): ("1.40", "0.87"), ("bbfp4_2", "bfp4"): ("", "at most 1.05")}
_FIGURES = ("Prefill, tokens/s", "The same for each mm2", "Energy on chip", "Energy with DRAM")


def rows(inputs: BenchInputs) -> Iterator[Table]:
    flow, lines = Flow(load_library(inputs.liberty)), []
    for pair, (throughput, energy) in _CLAIMS.items():
        chips = (
            plan(
                inputs.model,
                area=_AREA_MM2,
                flow=flow,
                **(TINY if inputs.tiny else {"format": name}),
            )
            for name in pair
        )
        bbfp, bfp = (_figures(chip["best"]) for chip in chips)
        name = f"`{pair[0]}` over `{pair[1]}`"
        lines.append([f"{name}: paper", throughput, "", "", energy])
        lines.append([f"{name}: ours", *(f"{a / b:.2f}" for a, b in zip(bbfp, bfp, strict=True))])
    yield Table("plan-claims", ["Ratio", *_FIGURES], lines)


def _figures(chip: Record) -> tuple[float, ...]:
    rate, joules = (chip["prefill"][key] for key in ("tokens_per_s", "joules_per_token"))
    return (
        rate,
        rate / chip["total_um2"],
        joules - chip["prefill"]["joules_by_part"]["DRAM"],
        joules,
    )
