"""A pre-layout estimate of energy, from what a simulated netlist does. There is no clock tree."""

import numpy as np

from blockspike.synth.glitches import count_glitches
from blockspike.synth.kinds import Floats
from blockspike.synth.memory import Bits
from blockspike.synth.simulator import GateSimulator

CAUSES = ("switching", "glitch", "wire", "clock", "ram", "leakage")
#: Glitches are counted in a random sample of the cycles: fewer for a large design.
_FEWEST_SAMPLES, _MOST_SAMPLES, _SAMPLE_BYTES = 128, 1024, 1 << 26


class Meter:
    """Watches a simulation. Call `observe` once in each cycle, after the gates have settled."""

    def __init__(self, simulator: GateSimulator) -> None:
        self._simulator, size = simulator, simulator.logic.size
        #: The cycles between the first observed state and the last.
        self.cycles = 0
        self.toggles = np.zeros(size, np.uint32)
        #: Each RAM's reads and writes.
        self.accesses = np.zeros((len(simulator.memories), 2), np.int64)
        self._last: Bits | None = None
        self._sample: list[tuple[Bits, Bits]] = []
        self._room = int(np.clip(_SAMPLE_BYTES // size, _FEWEST_SAMPLES, _MOST_SAMPLES))
        self._rng = np.random.default_rng(0)

    @property
    def started(self) -> bool:
        return self._last is not None

    def observe(self) -> None:
        values = self._simulator.values.copy()
        if self._last is not None:
            self.cycles += 1
            self.toggles += values ^ self._last
            for counts, memory in zip(self.accesses, self._simulator.memories, strict=True):
                counts += memory.accesses(values)
            if len(self._sample) < self._room:
                self._sample.append((self._last, values))
            elif (place := self._rng.integers(self.cycles)) < self._room:
                self._sample[place] = self._last, values
        self._last = values

    def glitches(self) -> Floats:
        """Each net's toggles beyond those from one settled state to the next."""
        counted = count_glitches(self._simulator.logic, self._sample)
        return counted * self.cycles / max(len(self._sample), 1)

    def energy_pj(self, period_ns: float) -> dict[str, Floats]:
        """By cause, the energy of each of the netlist's owners.

        A toggle counts for the cells whose pins it reaches. All that a RAM of flip-flops spends
        counts as `ram`.
        """
        netlist = self._simulator.logic.netlist
        kinds, half_v2 = netlist.kinds, netlist.kinds.library.volts**2 / 2
        nets = np.maximum(netlist.pins, 0)
        pin_fj = (kinds.toggle_fj + kinds.pin_ff * half_v2)[netlist.kind] * (nets > 1)
        wire_fj = netlist.wire_ff / np.maximum(netlist.fanout, 1) * half_v2
        wire_fj = wire_fj[nets] * kinds.is_input[netlist.kind]
        settled, glitches = self.toggles[nets], self.glitches()[nets]
        by_row = {
            "switching": (pin_fj * settled).sum(axis=1),
            "glitch": (pin_fj * glitches).sum(axis=1),
            "wire": (wire_fj * (settled + glitches)).sum(axis=1),
            "clock": 2 * self.cycles * (pin_fj * kinds.is_clock[netlist.kind]).sum(axis=1),
            "leakage": self.cycles * period_ns * kinds.leakage_nw[netlist.kind] / 1e3,
        }
        in_ram = np.array(["memory" in owner for owner in netlist.owners])
        pj = {c: np.bincount(netlist.owner, fj, len(in_ram)) / 1e3 for c, fj in by_row.items()}
        pj = {c: owners * ~in_ram for c, owners in pj.items()} | {"ram": sum(pj.values()) * in_ram}
        for memory, (reads, writes) in zip(netlist.memories, self.accesses, strict=True):
            if cost := memory["cost"]:
                pj["ram"][memory["owner"]] += reads * cost["read_pj"] + writes * cost["write_pj"]
                pj["leakage"][memory["owner"]] += self.cycles * period_ns * cost["leakage_nw"] / 1e6
        return {cause: pj[cause] for cause in CAUSES}
