"""A cocotb test that talks to the accelerator through cocotbext-axi, an independent client."""

import json
import os
import random
from pathlib import Path

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource


@cocotb.test(timeout_time=2, timeout_unit="ms")
async def exchange_packets(dut):
    folder = Path(os.environ["BLOCKSPIKE_JOB"])
    Clock(dut.clk, 10, "ns").start()
    dut.rst.value = 1
    source = AxiStreamSource(AxiStreamBus.from_prefix(dut, "s_axis"), dut.clk, dut.rst)
    sink = AxiStreamSink(AxiStreamBus.from_prefix(dut, "m_axis"), dut.clk, dut.rst)
    rng = random.Random(1)
    for end in (source, sink):
        end.set_pause_generator(iter(lambda: rng.random() < 0.4, None))
    await ClockCycles(dut.clk, 2)
    dut.rst.value = 0
    packets = json.loads((folder / "commands.json").read_text())
    for packet in packets:
        await source.send(bytes.fromhex(packet))
    replies = [bytes((await sink.recv()).tdata).hex() for _ in packets]
    (folder / "replies.json").write_text(json.dumps(replies))
