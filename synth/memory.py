"""The behaviour of a Yosys memory cell inside a gate-level simulation."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blockspike.synth.netlist import net_numbers

Bits = NDArray[np.uint8]


class Memory:
    def __init__(self, instance: dict[str, Any]) -> None:
        self._parameters = instance["parameters"]
        size, width = self._parameters["SIZE"], self._parameters["WIDTH"]
        reads, writes = self._parameters["RD_PORTS"], self._parameters["WR_PORTS"]
        #: For each signal, one row of nets a port.
        self.nets = {
            name: net_numbers(bits).reshape(reads if name.startswith("RD_") else writes, -1)
            for name, bits in instance["connections"].items()
        }
        self.clocked = self._bits("RD_CLK_ENABLE", reads)
        self._words = self._bits("INIT", size, width)
        self._transparent = self._bits("RD_TRANSPARENCY_MASK", reads, writes)
        self._reset_values = self._bits("RD_SRST_VALUE", reads, width)
        self._reset_needs_enable = self._bits("RD_CE_OVER_SRST", reads)

    def read(self, values: Bits, port: int) -> Bits:
        row = self._row(values, "RD_ADDR", port)
        return self._words[row % len(self._words)].copy()

    def clock(self, values: Bits, following: Bits) -> None:
        """One clock edge, from the nets' `values` before it to their `following` ones."""
        writes = [
            (self._row(values, "WR_ADDR", port), values[enables] == 1, values[data])
            for port, (enables, data) in enumerate(
                zip(self.nets["WR_EN"], self.nets["WR_DATA"], strict=True)
            )
        ]
        for port in np.flatnonzero(self.clocked).tolist():
            enabled, reset = values[self.nets["RD_EN"][port]], values[self.nets["RD_SRST"][port]]
            if reset and (enabled or not self._reset_needs_enable[port]):
                following[self.nets["RD_DATA"][port]] = self._reset_values[port]
            elif enabled:
                word = self.read(values, port)
                for seen, (row, mask, data) in zip(self._transparent[port], writes, strict=True):
                    if seen and row == self._row(values, "RD_ADDR", port):
                        word[mask] = data[mask]
                following[self.nets["RD_DATA"][port]] = word
        for row, mask, data in writes:
            if 0 <= row < len(self._words):
                self._words[row, mask] = data[mask]

    def _row(self, values: Bits, address: str, port: int) -> int:
        bits = values[self.nets[address][port]]
        return int(bits @ (1 << np.arange(len(bits)))) - self._parameters["OFFSET"]

    def _bits(self, name: str, *shape: int) -> Bits:
        """A parameter's bits, lowest first; undefined ones are 0."""
        value, count = self._parameters[name], int(np.prod(shape))
        text = value if isinstance(value, str) else f"{value & 0xFFFFFFFF:b}"
        digits = np.frombuffer(text.zfill(count).encode(), np.uint8)[::-1][:count]
        return (digits == ord("1")).astype(np.uint8).reshape(shape)
