"""Our counterparts of BBAL's hardware tables and claims, as ratios beside the paper's.

The paper used TSMC 28 nm and Design Compiler, so only ratios compare.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.runtime.cycles import decoder_cost
from blockspike.support.cache import Record

#: Table I: MAC area.
MAC_AREAS = {
    "fp16_mac": 39599,
    "int8_mac": 9257,
    "bfp8": 9371,
    "bfp6": 5633,
    "bbfp8_4": 9806,
    "bbfp6_3": 5764,
}
#: Table III: normalised PE area.
PE_AREAS = {
    "bfp4": 0.46,
    "bfp6": 0.90,
    "bbfp3_1": 0.32,
    "bbfp3_2": 0.31,
    "bbfp4_2": 0.49,
    "bbfp4_3": 0.47,
    "bbfp6_3": 1.00,
    "bbfp6_4": 0.96,
    "bbfp6_5": 0.93,
}
#: BBFP(3,1) over BFP4, at equal PE area.
THROUGHPUT_RATIO = 1.40
#: A BBFP format's energy over a BFP format's. At equal mantissas the paper gives an upper bound.
ENERGY_RATIOS = {("bbfp3_1", "bfp4"): 0.87, ("bbfp4_2", "bfp4"): 1.05, ("bbfp6_3", "bfp6"): 1.05}

#: The mean of a read (91.8 pJ) and a write (110.9 pJ) of 64 bits, from the Liberty file of IHP's
#: 8 KB sg13g2 SRAM, RM_IHPSG13_1P_1024x64_c2_bm_bist (typical corner).
BUFFER_PJ_PER_BIT = (91.8 + 110.9) / 2 / 64
#: The low end of 1.3 to 2.6 nJ for 64 bits (Horowitz, ISSCC 2014, read at second hand).
DRAM_PJ_PER_BIT = 1300 / 64

_SMOLLM2_135M = {"hidden": 576, "intermediate": 1536, "heads": 9, "kv_heads": 3, "layers": 30}
_TOKENS = 512


class Ratio(NamedTuple):
    figure: str
    ours: float
    paper: float


def area_ratios(
    table: str, paper: Mapping[str, float], ours: Mapping[str, Record], base: str
) -> Iterator[Ratio]:
    for name, area in paper.items():
        measured = ours[name]["area_um2"] / ours[base]["area_um2"]
        yield Ratio(f"{table}: area of {name} over {base}", measured, area / paper[base])


def throughput_ratios(style: str, arrays: Mapping[str, Record]) -> Iterator[Ratio]:
    bbfp, bfp = arrays["bbfp3_1"], arrays["bfp4"]
    figure = f"{style}: throughput of bbfp3_1 over bfp4 at equal area"
    yield Ratio(f"{figure}, one clock", bfp["area_um2"] / bbfp["area_um2"], THROUGHPUT_RATIO)
    own_clocks = bbfp["giga_per_s_mm2"] / bfp["giga_per_s_mm2"]
    yield Ratio(f"{figure}, own clocks", own_clocks, THROUGHPUT_RATIO)


def system_energy_pj(array: Record) -> dict[str, float]:
    """Energy for each useful MAC, as the default accelerator reads 512 tokens with SmolLM2-135M.

    The array's part is that of the measured array, for every product including padding.
    """
    spec = AcceleratorSpec(format=array["format"], style=array["parameters"]["style"])
    cost = decoder_cost(spec, _TOKENS, **_SMOLLM2_135M)
    totals = {
        "array": cost.array_cycles * spec.rows * spec.columns * array["energy_pj"],
        "buffers": cost.buffer_bits * BUFFER_PJ_PER_BIT,
        "DRAM": cost.offchip_bits * DRAM_PJ_PER_BIT,
    }
    return {part: total / cost.macs for part, total in totals.items()}


def energy_ratios(style: str, arrays: Mapping[str, Record]) -> Iterator[Ratio]:
    for pair, claimed in ENERGY_RATIOS.items():
        bbfp, bfp = (system_energy_pj(arrays[name]) for name in pair)
        figure = f"{style}: energy of {pair[0]} over {pair[1]}"
        yield Ratio(f"{figure}, array alone", bbfp["array"] / bfp["array"], claimed)
        yield Ratio(f"{figure}, with memories", sum(bbfp.values()) / sum(bfp.values()), claimed)
