"""A cocotb test written from the manual alone. It shares no code with the golden model."""

import random
import struct

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiRam, AxiResp

BASE, PROGRAM, X, WEIGHTS, BIAS, ITEMS, RESULT = 0x3000, 0, 0x100, 0x201, 0x300, 0x400, 0xFF8


def bits(size, *fields):
    word = place = 0
    for width, value in fields:
        word |= int(value) << place
        place += width
    return word.to_bytes(size, "little")


def weight_block(values):
    """Whole numbers below 16 in BBFP(4,2): with field 18 the unit is 1."""
    return [*((6, abs(v) | (32 if v < 0 else 0)) for v in values), (5, 18)]


def program(rows):
    """Blocks hold 4 values, an item 2 blocks in 8 bytes, and a tile 2 items in 15."""
    header = bits(64, (4, 1), (24, 0), (24, 2), (24, 1))
    encode = bits(
        64,
        *((4, 3), (72, 0), (3, 0), (4, 0), (2, 1), (2, 0), (3, 1), (16, rows), (24, 16), (56, 0)),
        *((36, X), (28, 64), (64, 0), (36, ITEMS), (28, 8), (28, 8 * rows)),
    )
    multiply = bits(
        64,
        *((4, 2), (48, 0), (24, 1), (2, 0), (2, 1), (2, 0), (16, rows), (16, 2), (24, 4)),
        *((36, ITEMS), (28, 8 * rows), (36, WEIGHTS), (28, 30), (28, 0), (64, BIAS)),
        *((36, RESULT), (28, 16)),
    )
    return header + encode + multiply


@cocotb.test(timeout_time=1, timeout_unit="ms")
async def multiply_by_hand(dut):
    dut.rst.value = 1
    Clock(dut.clk, 10, "ns").start(start_high=False)
    await ClockCycles(dut.clk, 2)
    ram = AxiRam(AxiBus.from_prefix(dut, "m_axi"), dut.clk, dut.rst, size=0x8000)
    host = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), dut.clk, dut.rst)
    pauses = random.Random(1)
    for channel in (ram.read_if.r_channel, ram.write_if.aw_channel, host.write_if.w_channel):
        channel.set_pause_generator(iter(lambda: pauses.random() < 0.4, None))
    await ClockCycles(dut.clk, 1)
    dut.rst.value = 0
    await ClockCycles(dut.clk, 1)

    rng = np.random.default_rng(1)
    x, w, bias = rng.integers(-7, 8, (3, 16)), rng.integers(-15, 16, (4, 16)), [0.5, 1, -2, 3]
    tiles = w.reshape(2, 2, 2, 2, 4).swapaxes(1, 2).reshape(4, 4, 4).tolist()
    packed = [bits(15, *(f for block in tile for f in weight_block(block))) for tile in tiles]
    ram.write(BASE + PROGRAM, program(3))
    ram.write(BASE + X, x.astype("<f4").tobytes())
    ram.write(BASE + WEIGHTS, b"".join(packed))
    ram.write(BASE + BIAS, struct.pack("<4f", *bias))

    assert await host.read_dword(0x00) == 0x42535001
    assert (await host.read(0xF0, 4)).resp == AxiResp.SLVERR
    assert (await host.write(0x00, bytes(4))).resp == AxiResp.SLVERR
    await host.write(0x19, bytes([BASE >> 8 | 0x0F]))  # one byte, whose low bits read as zero
    assert await host.read_qword(0x18) == BASE
    for offset, value in ((0x20, 0x2000), (0x28, ITEMS), (0x30, PROGRAM), (0x08, 1)):
        await host.write_dword(offset, value)
    assert await host.read_dword(0x0C) == 1
    assert (await host.write(0x20, bytes(4))).resp == AxiResp.SLVERR
    while await host.read_dword(0x0C) == 1:
        pass
    assert await host.read_dword(0x0C) == 2 and not dut.irq.value
    assert (
        ram.read(BASE + RESULT - 1, 50) == b"\0" + (x @ w.T + bias).astype("<f4").tobytes() + b"\0"
    )
    assert await host.read_qword(0x48) == 3 * 2 * 2
    await host.write_dword(0x14, 1)
    assert dut.irq.value
    await host.write_dword(0x0C, 2)
    assert await host.read_dword(0x0C) == 0 and not dut.irq.value

    await host.write_dword(0x20, 0x1000)
    await host.write_dword(0x08, 1)
    await RisingEdge(dut.irq)
    assert await host.read_dword(0x0C) == 3 << 4 | 2
    assert await host.read_dword(0x10) == 2
