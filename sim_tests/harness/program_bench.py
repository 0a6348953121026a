"""The accelerator's cocotb bench: cocotbext-axi's RAM and master, every channel stalled at random.

It runs inside the simulator, plays the jobs that `programs.py` wrote, and records how each ended.
"""

import logging
import marshal
import os
import random
from pathlib import Path
from typing import Any

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, First, RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiSlave

_SLICE_CYCLES = 3000  # with no beat on the bus for this long, the chip has hung
_MOOD_CYCLES = 40


class _Window:
    """What the RAM holds. An exception becomes an error response."""

    def __init__(self, base: int, beat: int) -> None:
        self.base, self.beat, self.strays, self.accesses = base, beat, list[int](), 0
        self.memory, self.broken = bytearray(), (0, 0)

    def _span(self, address: int, length: int) -> slice:
        self.accesses += 1
        start, beat = address - self.base, self.beat
        if not 0 <= start <= len(self.memory) - length:
            self.strays.append(start)
            raise IndexError(start)
        if start // beat * beat < self.broken[1] and self.broken[0] < (start // beat + 1) * beat:
            raise OSError(start)
        return slice(start, start + length)

    async def read(self, address: int, length: int) -> bytes:
        return bytes(self.memory[self._span(address, length)])

    async def write(self, address: int, data: bytes) -> None:
        self.memory[self._span(address, len(data))] = data


def _pauses(rng: random.Random) -> Any:
    while True:
        share = rng.choice((0, 0, 0.3, 0.8))
        yield from (rng.random() < share for _ in range(_MOOD_CYCLES))


async def _reset(dut: Any) -> None:
    dut.rst.value = 1
    await ClockCycles(dut.clk, 1)
    dut.rst.value = 0
    await ClockCycles(dut.clk, 1)


async def _latency(dut: Any) -> int:
    """From the first run's last register write to its first read address."""
    cycles = 0
    while not dut.m_axi_arvalid.value:
        await RisingEdge(dut.clk)
        written = (dut.s_axil_awvalid, dut.s_axil_awready), (dut.s_axil_wvalid, dut.s_axil_wready)
        cycles = 0 if any(valid.value and ready.value for valid, ready in written) else cycles + 1
    return cycles


@cocotb.test()
async def run_programs(dut: Any) -> None:
    folder = Path(os.environ["BLOCKSPIKE_JOB"])
    plan = marshal.loads((folder / "job").read_bytes())
    rng, window = random.Random(plan["seed"]), _Window(plan["base"], len(dut.m_axi_wstrb))
    logging.getLogger(f"cocotb.{dut._name}").setLevel(logging.ERROR)
    dut.rst.value = 1
    Clock(dut.clk, 10, "ns").start(start_high=False)
    await ClockCycles(dut.clk, 1)
    ram = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, target=window)
    host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
    for side in (ram, host):
        for half, channels in ((side.read_if, ("ar", "r")), (side.write_if, ("aw", "w", "b"))):
            for channel in channels:
                getattr(half, f"{channel}_channel").set_pause_generator(_pauses(rng))
    await _reset(dut)
    latency = cocotb.start_soon(_latency(dut))

    async def start(case: dict[str, Any]) -> None:
        window.memory, window.broken = bytearray(case["memory"]), case["broken"]
        for offset, value in case["writes"]:
            await host.write_dword(offset, value)

    async def finish() -> dict[str, Any]:
        before = -1
        while not dut.irq.value and before != window.accesses:
            before = window.accesses
            await First(RisingEdge(dut.irq), ClockCycles(dut.clk, _SLICE_CYCLES))
        offering = any(getattr(dut, f"m_axi_{name}valid").value for name in ("ar", "aw", "w"))
        quiet = ram.read_if.r_channel.idle() and ram.write_if.b_channel.idle() and not offering
        words = [await host.read_dword(offset) for offset in plan["reads"]]
        memory, strays = bytes(window.memory), window.strays[:]
        return {"words": words, "memory": memory, "strays": strays, "quiet": quiet}

    ends = []
    try:
        for case in plan["cases"]:
            if case["interrupted"]:
                await start(case)
                await ClockCycles(dut.clk, rng.randint(50, 400))
                await _reset(dut)
            await start(case)
            ends.append(await finish())
            if not dut.irq.value:
                break
    finally:  # the RAM ends the test at an undefined bit or a burst that AXI forbids
        record = {"ends": ends, "latency": latency.result() if ends and latency.done() else None}
        (folder / "record").write_bytes(marshal.dumps(record))
