"""What a chip is asked to do, and how it fares."""

import math
from dataclasses import dataclass

from blockspike.explore.plan.chips import Chip
from blockspike.runtime.cycles import DEFAULT_LATENCY, Cost
from blockspike.runtime.decoder.cost import model_cost
from blockspike.runtime.decoder.shape import ModelShape
from blockspike.support.cache import Record

PHASES = ("prefill", "decode")
#: The low end of 1.3 to 2.6 nJ for 64 bits (Horowitz, ISSCC 2014, read at second hand).
DRAM_PJ_PER_BIT = 1300 / 64
#: Traffic beyond this multiple of reading everything once is the buffers' fault.
_REREADING = 1.5
#: A part that is busy for less of the time than this is not what holds the chip back.
_BUSY = 0.6


@dataclass(frozen=True)
class Job:
    """`batch` prompts of `context` tokens are read; a token is written at that length."""

    shape: ModelShape
    context: int
    batch: int
    dram_gbps: float | None = None
    dram_pj_per_bit: float = DRAM_PJ_PER_BIT
    latency: int = DEFAULT_LATENCY

    def tokens(self, phase: str) -> int:
        """For each sequence."""
        return self.context if phase == "prefill" else 1

    def cost(self, chip: Chip, phase: str, quick: bool) -> Cost:
        tokens = self.tokens(phase)
        return model_cost(
            chip.spec,
            self.shape,
            tokens,
            past=self.context - tokens,
            batch=self.batch,
            latency=self.latency,
            quick=quick,
        )

    def figures(self, chip: Chip, phase: str, quick: bool) -> Record:
        cost, spec = self.cost(chip, phase, quick), chip.spec
        tokens, moved = self.batch * self.tokens(phase), cost.offchip_bits / 8
        dram_cycles = moved / self.dram_gbps / chip.period_ns if self.dram_gbps else 0
        cycles = max(cost.cycles, dram_cycles)
        seconds = cycles * chip.period_ns / 1e9
        busy = {
            "array": cost.array_cycles / cycles,
            "vector unit": cost.counts["vector_cycles"] / cycles,
            "bus": max(cost.beats_in, cost.beats_out) / cycles,
            "DRAM": dram_cycles / cycles,
        }
        busiest = max(busy, key=busy.__getitem__)
        limit = "compute"
        if busiest in ("bus", "DRAM") or busy[busiest] < _BUSY:
            limit = "buffers" if moved > _REREADING * self._least_bytes(chip) else "bandwidth"
        if (spent := chip.energy_pj(cost, cycles)) is not None:
            spent["DRAM"] = cost.offchip_bits * self.dram_pj_per_bit
        return {
            "tokens_per_s": tokens / seconds,
            "seconds": seconds,
            "cycles": cost.cycles,
            "macs": cost.macs,
            "utilisation": cost.macs / (cycles * spec.rows * spec.columns),
            "dram_bytes_per_token": moved / tokens,
            "joules_per_token": spent and sum(spent.values()) / tokens / 1e12,
            "joules_by_part": spent and {part: pj / tokens / 1e12 for part, pj in spent.items()},
            "limit": limit,
            "busy": busy,
        }

    def ceiling(self, chip: Chip, phase: str) -> float:
        """Tokens a second that it cannot pass, whatever its programs."""
        spec, tokens = chip.spec, self.tokens(phase)
        macs, moved = self.batch * self.shape.macs(tokens), self._least_bytes(chip)
        cycles = max(macs / (spec.rows * spec.columns), moved / spec.bus_bytes)
        ns = max(cycles * chip.period_ns, moved / (self.dram_gbps or math.inf))
        return self.batch * tokens / ns * 1e9

    def _least_bytes(self, chip: Chip) -> float:
        """Every weight, key and value, once."""
        shape = self.shape
        layer = sum(map(math.prod, shape.matrices.values()))
        layer += 2 * self.batch * self.context * shape.kv_heads * shape.head_size
        values = shape.layers * layer + shape.vocabulary * shape.hidden
        return values * chip.spec.weights.bits_per_value / 8
