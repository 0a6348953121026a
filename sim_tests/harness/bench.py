"""The one cocotb testbench. It runs inside the simulator and serves every unit.

It reads a job that `verify` wrote, and records what comes out each time it plays it:

- first with no gaps and no backpressure, which shows latency and throughput;
- then under random gaps, backpressure and memory delays, cut short several times by a reset in
  mid-stream, and at last to its end.

It also watches the handshake rules. `verify` judges the record.
"""

import marshal
import os
import random
from functools import cache
from pathlib import Path
from typing import Any

import cocotb
from cocotb.triggers import Timer

from blockspike.sim_tests.harness.player import BrokenRule, Player

_DRAIN = 40  # cycles to watch for beats that should not come
_RESET_WITHIN = (300, 100, 100, 50, 50)  # cycles, for each reset in mid-stream


class _Pins:
    def __init__(self, dut: Any, clocked: bool) -> None:
        self._handle, self._clocked = cache(dut.__getitem__), clocked

    def poke(self, port: str, value: int) -> None:
        self._handle(port).value = value

    def peek(self, port: str) -> int | None:
        try:
            return int(str(self._handle(port).value), 2)
        except ValueError:
            return None

    async def clock(self, level: int) -> None:
        if self._clocked:
            self.poke("clk", level)
        await Timer(5, "ns")


async def _play(
    pins: _Pins, job: dict[str, Any], rng: random.Random, rough: bool, stop_after: int | None = None
) -> dict[str, Any]:
    """Reset the unit and play the job, to its end or for `stop_after` cycles."""
    player, drained, problem = Player(job, pins, rng, rough), 0, None
    if job["clocked"]:
        pins.poke("rst", 1)
        await pins.clock(0)
        await pins.clock(1)
        pins.poke("rst", 0)
    try:
        while drained < _DRAIN and player.cycle != stop_after and not player.overrun:
            player.drive()
            await pins.clock(0)
            player.sample()
            await pins.clock(1)
            drained += player.finished
    except BrokenRule as rule:
        problem = f"in cycle {player.cycle}, {rule}"
    return {
        "problem": problem,
        "beats": {name: sink.beats for name, sink in player.sinks.items()},
        "cycles": {end.name: end.cycles for end in player.ends},
        "length": player.cycle,
    }


@cocotb.test()
async def play_job(dut: Any) -> None:
    folder = Path(os.environ["BLOCKSPIKE_JOB"])
    job = marshal.loads((folder / "job").read_bytes())
    rng, pins = random.Random(job["seed"]), _Pins(dut, job["clocked"])
    record = [await _play(pins, job, rng, rough=False)]
    busy = max(record[0]["length"] - _DRAIN, 1)
    for longest in (*_RESET_WITHIN, None) if job["clocked"] else ():
        if not record[-1]["problem"]:
            stop_after = longest and rng.randint(1, min(busy, longest))
            record.append(await _play(pins, job, rng, rough=True, stop_after=stop_after))
    (folder / "record").write_bytes(marshal.dumps(record))
