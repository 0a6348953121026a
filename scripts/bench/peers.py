"""Open designs that do our units' jobs, as Yosys 0.71 maps them to IHP sg13g2, with ABC's delay.

The flow neither retimes nor gates clocks, which hurts designs written for tools that do. Rates are
peak rates, read from each design's RTL.
"""

from dataclasses import dataclass

_MX = "ebby-s/MX-for-FPGA afb8f78d"
_ITA = "pulp-platform/ITA ba96519b"
_NVDLA = "nvdla/hw 1a65f1f"


@dataclass(frozen=True)
class Peer:
    name: str
    source: str
    area_um2: float
    delay_ns: float
    #: Billions of MACs, values or synaptic operations a second, for each mm2.
    giga_per_s_mm2: float | None = None

    @property
    def area_delay(self) -> float:
        return self.area_um2 * self.delay_ns


#: The best 32-lane dot product in each format, with the scope of `dot_core`.
DOTS = {
    "mxfp6_e2m3": Peer("MX-for-FPGA", _MX, 72_479, 5.15),
    "mxfp4": Peer("MX-for-FPGA", _MX, 34_604, 4.13),
    "mxfp8_e4m3": Peer("MX-for-FPGA", _MX, 142_500, 6.75),
    "mxfp8_e5m2": Peer("MX-for-FPGA", _MX, 207_090, 6.67),
    "mxint8": Peer("ITA", _ITA, 157_635, 5.34),
}
#: From bf16 to E2M3, with output registers only.
ENCODER = Peer("MX-for-FPGA", _MX, 113_769, 7.43)
#: A slice of 64 INT8 MACs, with the scope of `array` less its skew registers.
GEMMINI_MESH = Peer("Gemmini's mesh", "VLSIDA/HighTide 006b8b7", 576_055, 3.23, 34.4)
#: 256 INT8 MACs with their sequencer and buffer, but no DMA or activations. The area is the
#: logic's; the rate also counts 1.07 Mbit of RAM at 4.6 um2 a bit.
NVDLA = Peer("NVDLA nv_small_256", _NVDLA, 4_834_689, 5.37, 4.9)
#: 512 INT8 MACs with softmax and GELU, without activation memory.
ITA = Peer("ITA", _ITA, 4_903_423, 7.05, 14.8)
#: Neither softmax has a row buffer. SoftEx has 8 lanes and errs by up to 3.2%. ITA has 16, powers
#: of two for exponentials, and an 8-bit output.
SOFTEX = Peer("SoftEx", "belanoa/softex 77f219db", 816_713, 7.70, 0.64)
ITA_SOFTMAX = Peer("ITA's softmax", _ITA, 141_252, 5.42, 20.9)
#: 8 lanes of 8 bits, for rows of 64.
MASE_RMSNORM = Peer("MASE's RMSNorm", "DeepWok/mase ae4660b1", 811_689, 4.02, 2.5)
#: Without its 270 kbit of RAM.
TINY_ODIN = Peer("tinyODIN", "ChFrenkel/tinyODIN 1865653", 142_986, 4.56, 0.77)
