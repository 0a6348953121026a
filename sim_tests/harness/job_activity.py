"""Runs a job on the accelerator's mapped netlist, to see which nets switch."""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from blockspike.golden.accelerator.layout import Octets
from blockspike.golden.accelerator.machine import run
from blockspike.golden.accelerator.program import Job
from blockspike.golden.accelerator.registers import start_writes
from blockspike.sim_tests.harness.activity import after_reset
from blockspike.sim_tests.harness.player import PATIENCE
from blockspike.support.errors import InputError, VerificationError
from blockspike.synth.energy import Meter
from blockspike.synth.netlist import Netlist
from blockspike.synth.simulator import GateSimulator


def record_job(spec: Any, netlist: Netlist, job: Job) -> Meter:
    """From the start to the interrupt. The memory must end as the golden model leaves it."""
    expected = replace(job, memory=job.memory.copy())
    if fault := run(spec, expected).fault:
        raise InputError(f"the operands stop the accelerator with {fault.name}; use others")
    gates = after_reset(netlist)
    for offset, word in start_writes(0, job.registers()):
        _write_register(gates, offset, word)
    memory, meter, quiet = _Memory(gates, job.memory), Meter(gates), 0
    while True:
        memory.offer()
        gates.settle()
        meter.observe()
        if gates.peek("irq"):
            break
        quiet = 0 if memory.take() else quiet + 1
        if quiet > PATIENCE:
            raise VerificationError("the accelerator's netlist hangs")
        gates.clock()
    if not np.array_equal(job.memory, expected.memory):
        raise VerificationError("the accelerator's netlist wrote wrong results")
    return meter


def _write_register(gates: GateSimulator, offset: int, word: int) -> None:
    fields = {"awaddr": offset, "wdata": word, "wstrb": 15, "awvalid": 1, "wvalid": 1, "bready": 1}
    for name, value in fields.items():
        gates.poke(f"s_axil_{name}", value)
    for _ in range(PATIENCE):
        gates.settle()
        taken = [channel for channel in ("aw", "w") if gates.peek(f"s_axil_{channel}ready")]
        answered = gates.peek("s_axil_bvalid")
        gates.clock()
        for channel in taken:
            gates.poke(f"s_axil_{channel}valid", 0)
        if answered:
            return
    raise VerificationError("the accelerator's netlist does not answer a write to a register")


@dataclass
class _Burst:
    id: int
    address: int
    beats: int


class _Memory:
    """An AXI4 slave that answers in order, from the next cycle on."""

    def __init__(self, gates: GateSimulator, octets: Octets) -> None:
        self._gates, self._octets = gates, octets
        self._size = len(gates.ports["m_axi_rdata"]) // 8
        self._bursts = {channel: deque[_Burst]() for channel in ("r", "w", "b")}
        self._poke(arready=1, awready=1)

    def offer(self) -> None:
        reads, writes, answers = self._bursts.values()
        self._poke(rvalid=bool(reads), wready=bool(writes), bvalid=bool(answers))
        if reads:
            data = int.from_bytes(self._beat(reads[0]).tobytes(), "little")
            self._poke(rid=reads[0].id, rdata=data, rlast=reads[0].beats == 1)
        if answers:
            self._poke(bid=answers[0].id)

    def take(self) -> bool:
        """Act on the beats that move in this cycle, and say whether any does."""
        channels = ("b", "r", "w", "ar", "aw")
        moved = [
            name for name in channels if self._peek(f"{name}valid") & self._peek(f"{name}ready")
        ]
        for channel in moved:
            if channel in self._bursts:
                self._advance(channel)
            else:
                tag, address, length = (self._peek(channel + f) for f in ("id", "addr", "len"))
                self._bursts[channel[1]].append(
                    _Burst(tag, address - address % self._size, length + 1)
                )
        return bool(moved)

    def _advance(self, channel: str) -> None:
        burst = self._bursts[channel][0]
        if channel == "w":
            data = np.frombuffer(self._peek("wdata").to_bytes(self._size, "little"), np.uint8)
            strobes = self._gates.values[self._gates.ports["m_axi_wstrb"]] == 1
            self._beat(burst)[strobes] = data[strobes]
        burst.address += self._size
        burst.beats -= 1
        if not burst.beats:
            self._bursts[channel].popleft()
            if channel == "w":
                self._bursts["b"].append(replace(burst, beats=1))

    def _beat(self, burst: _Burst) -> Octets:
        return self._octets[burst.address : burst.address + self._size]

    def _peek(self, signal: str) -> int:
        """AXI's IDs are optional."""
        port = f"m_axi_{signal}"
        return self._gates.peek(port) if port in self._gates.ports else 0

    def _poke(self, **signals: int) -> None:
        for signal, value in signals.items():
            if f"m_axi_{signal}" in self._gates.ports:
                self._gates.poke(f"m_axi_{signal}", int(value))
