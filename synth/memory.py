"""The behaviour of a RAM with one clocked read port and one write port, among simulated gates."""

import numpy as np
from numpy.typing import NDArray

from blockspike.support.cache import Record

Bits = NDArray[np.uint8]


class Memory:
    def __init__(self, memory: Record) -> None:
        given = memory["parameters"]
        self._nets = {name: np.array(nets, np.intp) for name, nets in memory["connections"].items()}
        self._words = np.zeros((given["SIZE"], given["WIDTH"]), np.uint8)
        self._transparent = given["RD_TRANSPARENCY_MASK"] == "1"
        self._reset_value = [bit == "1" for bit in reversed(given["RD_SRST_VALUE"])]
        self._reset_needs_enable = given["RD_CE_OVER_SRST"] == "1"
        self._first: int = given["OFFSET"]
        self._places = 1 << np.arange(given["ABITS"])

    def accesses(self, values: Bits) -> tuple[bool, bool]:
        """Whether it reads, and whether it writes, at the next clock edge."""
        return bool(values[self._nets["RD_EN"][0]]), bool(values[self._nets["WR_EN"]].any())

    def clock(self, values: Bits, following: Bits) -> None:
        """One clock edge, from the nets' `values` before it to their `following` ones."""
        reads, writes = self.accesses(values)
        if writes and self._transparent:
            self._write(values)
        if values[self._nets["RD_SRST"][0]] and (reads or not self._reset_needs_enable):
            following[self._nets["RD_DATA"]] = self._reset_value
        elif reads:
            row = self._row(values, "RD_ADDR") % len(self._words)
            following[self._nets["RD_DATA"]] = self._words[row]
        if writes:
            self._write(values)

    def _write(self, values: Bits) -> None:
        row, mask = self._row(values, "WR_ADDR"), values[self._nets["WR_EN"]] == 1
        if 0 <= row < len(self._words):
            self._words[row, mask] = values[self._nets["WR_DATA"]][mask]

    def _row(self, values: Bits, address: str) -> int:
        return int(values[self._nets[address]] @ self._places) - self._first
