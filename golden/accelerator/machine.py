"""The accelerator's bit-exact model: it runs commands on buffers of its own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.golden.accelerator.commands import (
    FUNCTIONS,
    Command,
    Destination,
    Header,
    Opcode,
    Reply,
    Start,
    Status,
    refusal,
)
from blockspike.golden.accelerator.packets import (
    Packet,
    as_beats,
    as_packets,
    read_command,
    read_header,
    reply_packet,
)
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.golden.linear.encoder import encode_floats
from blockspike.golden.linear.matmul import accumulate_products
from blockspike.golden.nonlinear.model import evaluate
from blockspike.golden.tensor import BlockTensor, as_blocks, chunks
from blockspike.golden.traffic import Traffic
from blockspike.support.errors import InputError


class Machine:
    def __init__(self, spec: AcceleratorSpec) -> None:
        self.spec = spec
        self._codes = np.zeros((spec.input_blocks, spec.rows), spec.a.code_dtype)
        self._exponents = np.zeros(spec.input_blocks, np.uint8)
        self._sums = np.zeros((0, 0), np.float32)
        self._held: tuple[int, int] | None = None

    def run(self, command: Command) -> Reply:
        header = command.header
        if status := self._admit(header):
            return Reply(status)
        if header.opcode == Opcode.LOAD:
            assert command.values is not None
            return Reply(self._store(header.source, command.values))
        if header.opcode == Opcode.READ:
            return Reply(
                Status.OK, blocks=self._fetch(header.source, header.rows * header.depth, 1)
            )
        if header.opcode == Opcode.COUNTERS:
            raise InputError("the model keeps no counters; use the cycle model, or the Verilog")
        return self._multiply(command)

    def run_packet(self, packet: Packet) -> Reply:
        header = read_header(packet)
        wanted = header.beats_in(self.spec)
        if refusal(self.spec, header, self._held) or len(packet) - 1 != wanted:
            status = self._admit(header)
            if not status and header.opcode == Opcode.LOAD:  # the blocks that came are kept
                self._store(header.source, packet[1 : 1 + wanted].view(np.float32))
            return Reply(status or Status.BAD_LENGTH)
        return self.run(read_command(self.spec, packet))

    def _admit(self, header: Header) -> Status:
        status = refusal(self.spec, header, self._held)
        if header.opcode == Opcode.MULTIPLY:
            self._held = None
        return status

    def _store(self, address: int, blocks: NDArray[np.float32]) -> Status:
        codes, exponents = (
            part[address:][: len(blocks)] for part in (self._codes, self._exponents)
        )
        overflow = False
        for rows in chunks(blocks):
            encoded = encode_floats(blocks[rows], self.spec.activations, self.spec.rounding)
            codes[rows], exponents[rows] = encoded["codes"], encoded["exponent"]
            overflow |= encoded["overflow"].any()
        return Status.BLOCK_OVERFLOW if overflow else Status.OK

    def _fetch(self, address: int, rows: int, depth: int) -> BlockTensor:
        span = slice(address, address + rows * depth)
        codes, exponents = (part[span].reshape(rows, -1) for part in (self._codes, self._exponents))
        return BlockTensor(self.spec.activations, codes.copy(), exponents.copy())

    def _multiply(self, command: Command) -> Reply:
        spec, header = self.spec, command.header
        assert command.weights is not None
        if header.start != Start.HELD:
            self._sums = np.zeros((header.rows, header.groups(spec) * spec.columns), np.float32)
            if command.bias is not None:
                self._sums[:] = command.bias
        activations = self._fetch(header.source, header.rows, header.depth)
        overflow = accumulate_products(self._sums, activations, command.weights)
        status = Status.FP32_OVERFLOW if overflow else Status.OK
        if header.destination == Destination.HOLD:
            self._held = header.rows, header.width
            return Reply(status)
        results, flags = self._finish(header)
        if header.destination == Destination.HOST:
            return Reply(status | flags, results)
        return Reply(status | flags | self._store(header.target, as_blocks(results, spec.rows)))

    def _finish(self, header: Header) -> tuple[NDArray[np.float32], Status]:
        """The sums, masked and through the header's function."""
        kept: Any = header.width
        if header.visible:
            kept = np.minimum(header.visible + np.arange(header.rows), kept)[:, None]
        masked = np.arange(self._sums.shape[1]) >= kept
        function = FUNCTIONS[header.function]
        if function is None:
            return np.where(masked, np.float32(0), self._sums), Status.OK
        sums = np.where(masked, np.float32(-np.inf), self._sums)
        with np.errstate(over="ignore"):
            halves = sums.astype(np.float16) + np.float16(0)
        overflow = (np.isinf(halves) & np.isfinite(sums)).any()
        results = np.zeros_like(sums)
        results[:, : header.width] += evaluate(
            function, halves[:, : header.width], self.spec.nonlinear
        )
        return results, Status.FP16_OVERFLOW if overflow else Status.OK


def model(spec: AcceleratorSpec, inputs: Traffic) -> Traffic:
    machine = Machine(spec)
    replies = (machine.run_packet(packet) for packet in as_packets(inputs["s_axis"]))
    return {"m_axis": as_beats(reply_packet(spec, reply) for reply in replies)}
