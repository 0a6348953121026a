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
from collections import deque
from pathlib import Path
from typing import Any

import cocotb
from cocotb.triggers import Timer

_PATIENCE = 20_000  # cycles with no beat on any stream, after which the unit has hung
_DRAIN = 40  # cycles to watch for beats that should not come
_RESET_WITHIN = (300, 100, 100, 50, 50)  # cycles, for each reset in mid-stream
_MOOD_CYCLES = 24  # how long one mix of gaps and backpressure lasts


class BrokenRule(Exception):
    pass


def _read(handle: Any) -> int | None:
    """A port's value, or None if any bit is undefined."""
    try:
        return int(str(handle.value), 2)
    except ValueError:
        return None


class _End:
    """The bench's end of one stream."""

    def __init__(self, dut: Any, name: str, stream: dict[str, Any]) -> None:
        self.name = name
        self.valid, self.ready = dut[stream["valid"]], dut[stream["ready"]]
        self.ports = [dut[port] for port in stream["ports"]]
        self.cycles: list[int] = []
        self.pause = 0.0

    def flag(self, handle: Any) -> int:
        value = _read(handle)
        if value is None:
            raise BrokenRule(f"{handle._name} is undefined")
        return value


class _Source(_End):
    def __init__(self, dut: Any, name: str, stream: dict[str, Any]) -> None:
        super().__init__(dut, name, stream)
        self.queue: deque[Any] = deque(stream["beats"])
        self.offering = self.idle = False

    def drive(self, rng: random.Random, allowed: bool) -> None:
        if self.offering:
            return
        self.offering = allowed and bool(self.queue) and rng.random() >= self.pause
        if self.offering or not self.idle:
            self.valid.value = int(self.offering)
            for index, port in enumerate(self.ports):
                # Junk between beats shows a unit that reads its payload when it is not valid.
                port.value = self.queue[0][index] if self.offering else rng.getrandbits(len(port))
        self.idle = not self.offering

    def sample(self, cycle: int) -> bool:
        moved = bool(self.flag(self.ready)) and self.offering
        if moved:
            self.queue.popleft()
            self.cycles.append(cycle)
            self.offering = False
        return moved


class _Sink(_End):
    def __init__(self, dut: Any, name: str, stream: dict[str, Any]) -> None:
        super().__init__(dut, name, stream)
        self.wanted = stream["count"]
        self.beats: list[list[int | None]] = []
        self.held: list[int | None] | None = None
        self.taking = False

    def drive(self, rng: random.Random, allowed: bool) -> None:
        # The slowest mood waits for valid, as a receiver may.
        self.taking = self.held is not None if self.pause == 1 else rng.random() >= self.pause
        self.ready.value = int(self.taking)

    def sample(self, cycle: int) -> bool:
        beat = [_read(port) for port in self.ports] if self.flag(self.valid) else None
        if self.held is not None and beat != self.held:
            raise BrokenRule(f"{self.name} changed or dropped a beat before it was taken")
        self.held = None if self.taking else beat
        if beat is None or not self.taking:
            return False
        self.beats.append(beat)
        self.cycles.append(cycle)
        return True


async def _tick(dut: Any, cycles: int = 1) -> None:
    for _ in range(cycles):
        for level in (0, 1):
            dut.clk.value = level
            await Timer(5, "ns")


async def _play(
    dut: Any, job: dict[str, Any], rng: random.Random, rough: bool, stop_after: int | None = None
) -> dict[str, Any]:
    """Reset the unit and play the job, to its end or for `stop_after` cycles."""
    sources = {name: _Source(dut, name, stream) for name, stream in job["inputs"].items()}
    sinks = {name: _Sink(dut, name, stream) for name, stream in job["outputs"].items()}
    ends: list[_Source | _Sink] = [*sources.values(), *sinks.values()]
    for end in ends:
        end.drive(rng, allowed=False)
    for name in job["plain"]["input"]:
        dut[name].value = 0
    dut.rst.value = 1
    await _tick(dut)
    dut.rst.value = 0
    cycle = quiet = drained = 0
    problem = None
    try:
        while drained < _DRAIN and cycle != stop_after:
            if rough and cycle % _MOOD_CYCLES == 0:
                for end in ends:
                    end.pause = rng.choice((0, 0, 0.3, 0.7, 1 if end.name in sinks else 0))
            set_up = not any(sources[name].queue for name in job["setup"])
            for end in ends:
                end.drive(rng, set_up or end.name in job["setup"])
            dut.clk.value = 0
            await Timer(5, "ns")
            moved = {end.name for end in ends if end.sample(cycle)}
            for name in job["plain"]["output"]:
                if _read(dut[name]) is None:
                    raise BrokenRule(f"{name} is undefined")
            for name, image in job["memories"].items():
                if f"{name}_request" in moved:
                    address = sinks[f"{name}_request"].beats[-1][0]
                    if address is None or address >= len(image):
                        raise BrokenRule(f"{name}_request asked for address {address}")
                    sources[f"{name}_response"].queue.append(image[address])
            dut.clk.value = 1
            await Timer(5, "ns")
            cycle, quiet = cycle + 1, 0 if moved else quiet + 1
            if quiet > _PATIENCE:
                raise BrokenRule(f"no beat moved for {_PATIENCE} cycles: the unit hangs")
            counted = [sink for sink in sinks.values() if sink.wanted is not None]
            if any(len(sink.beats) > sink.wanted for sink in counted):
                break
            sent = not any(source.queue for source in sources.values())
            drained += sent and all(len(sink.beats) == sink.wanted for sink in counted)
    except BrokenRule as rule:
        problem = f"in cycle {cycle}, {rule}"
    return {
        "problem": problem,
        "beats": {name: sink.beats for name, sink in sinks.items()},
        "cycles": {end.name: end.cycles for end in ends},
        "length": cycle,
    }


async def _settle_each(dut: Any, job: dict[str, Any]) -> dict[str, Any]:
    """A combinational unit: one output for each input."""
    beats = []
    for beat in job["inputs"]["i"]["beats"]:
        for port, word in zip(job["inputs"]["i"]["ports"], beat, strict=True):
            dut[port].value = word
        await Timer(10, "ns")
        beats.append([_read(dut[port]) for port in job["outputs"]["o"]["ports"]])
    order = list(range(len(beats)))
    return {"problem": None, "beats": {"o": beats}, "cycles": {"i": order, "o": order}}


@cocotb.test()
async def play_job(dut: Any) -> None:
    folder = Path(os.environ["BLOCKSPIKE_JOB"])
    job = marshal.loads((folder / "job").read_bytes())
    rng = random.Random(job["seed"])
    if job["clocked"]:
        record = [await _play(dut, job, rng, rough=False)]
        busy = max(record[0]["length"] - _DRAIN, 1)
        for longest in (*_RESET_WITHIN, None):
            if not record[-1]["problem"]:
                stop_after = longest and rng.randint(1, min(busy, longest))
                record.append(await _play(dut, job, rng, rough=True, stop_after=stop_after))
    else:
        record = [await _settle_each(dut, job)]
    (folder / "record").write_bytes(marshal.dumps(record))
