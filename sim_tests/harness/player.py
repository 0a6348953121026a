"""Plays a job on a design's pins, a cycle at a time, whatever simulates it.

The caller drives the clock. It calls `drive`, lets the logic settle, calls `sample`, and then
gives the rising edge. It runs inside simulators too, so it imports nothing heavy.
"""

import random
from collections import deque
from typing import Any, Protocol

PATIENCE = 20_000  # cycles with no beat on any stream, after which the unit has hung
_MOOD_CYCLES = 24  # how long one mix of gaps and backpressure lasts


class BrokenRule(Exception):
    pass


class Pins(Protocol):
    def poke(self, port: str, value: int, /) -> None: ...

    def peek(self, port: str, /) -> int | None:
        """None if any bit is undefined."""


class _End:
    """The player's end of one stream. A combinational unit's have no valid and no ready."""

    def __init__(self, pins: Pins, name: str, stream: dict[str, Any]) -> None:
        self.pins, self.name = pins, name
        self.valid, self.ready, self.ports = stream["valid"], stream["ready"], stream["ports"]
        #: The cycle in which each beat moved.
        self.cycles: list[int] = []
        self.pause = 0.0

    def flag(self, port: str | None) -> bool:
        value = self.pins.peek(port) if port else 1
        if value is None:
            raise BrokenRule(f"{port} is undefined")
        return bool(value)


class _Source(_End):
    def __init__(self, pins: Pins, name: str, stream: dict[str, Any]) -> None:
        super().__init__(pins, name, stream)
        self.queue: deque[Any] = deque(stream["beats"])
        self.offering = self.idle = False

    def drive(self, rng: random.Random | None, allowed: bool) -> None:
        if self.offering:
            return
        self.offering = allowed and bool(self.queue) and not (rng and rng.random() < self.pause)
        if self.valid and (self.offering or not self.idle):
            self.pins.poke(self.valid, int(self.offering))
        if self.offering:
            for port, word in zip(self.ports, self.queue[0], strict=True):
                self.pins.poke(port, word)
        elif rng and not self.idle:  # junk shows a unit that reads a payload that is not valid
            for port, width in self.ports.items():
                self.pins.poke(port, rng.getrandbits(width))
        self.idle = not self.offering

    def sample(self) -> bool:
        moved = self.flag(self.ready) and self.offering
        if moved:
            self.queue.popleft()
            self.offering = False
        return moved


class _Sink(_End):
    def __init__(self, pins: Pins, name: str, stream: dict[str, Any]) -> None:
        super().__init__(pins, name, stream)
        #: None for requests to a memory.
        self.wanted = None if stream["beats"] is None else len(stream["beats"])
        self.beats: list[tuple[int | None, ...]] = []
        self.held: tuple[int | None, ...] | None = None
        self.taking = False

    def drive(self, rng: random.Random | None, allowed: bool) -> None:
        if self.pause == 1:  # the slowest mood waits for valid, as a receiver may
            self.taking = self.held is not None
        else:
            self.taking = not (rng and rng.random() < self.pause)
        if self.ready:
            self.pins.poke(self.ready, int(self.taking))

    def sample(self) -> bool:
        valid = self.flag(self.valid) if self.valid else len(self.beats) != self.wanted
        beat = tuple(map(self.pins.peek, self.ports)) if valid else None
        if self.held is not None and beat != self.held:
            raise BrokenRule(f"{self.name} changed or dropped a beat before it was taken")
        self.held = None if self.taking else beat
        if beat is None or not self.taking:
            return False
        self.beats.append(beat)
        return True


class Player:
    """One run of a job, from a reset. Making it sets every input idle, ready for that reset.

    With `rng`, idle inputs carry junk. With `rough` too, there are gaps and backpressure.
    """

    def __init__(
        self, job: dict[str, Any], pins: Pins, rng: random.Random | None = None, rough: bool = False
    ) -> None:
        self._job, self._pins, self._rng, self._rough = job, pins, rng, rough
        self.sources = {n: _Source(pins, n, stream) for n, stream in job["inputs"].items()}
        self.sinks = {n: _Sink(pins, n, stream) for n, stream in job["outputs"].items()}
        self.ends: list[_Source | _Sink] = [*self.sources.values(), *self.sinks.values()]
        self._counted = [sink for sink in self.sinks.values() if sink.wanted is not None]
        self.cycle = self._quiet = 0
        for end in self.ends:
            end.drive(rng, allowed=False)
        for port in job["plain"]["input"]:
            pins.poke(port, 0)

    @property
    def finished(self) -> bool:
        """Whether all has been sent, and all that is due has come."""
        sent = not any(source.queue for source in self.sources.values())
        return sent and all(len(sink.beats) >= (sink.wanted or 0) for sink in self._counted)

    @property
    def overrun(self) -> bool:
        return any(len(sink.beats) > (sink.wanted or 0) for sink in self._counted)

    def drive(self) -> None:
        if self._rng and self._rough and self.cycle % _MOOD_CYCLES == 0:
            for end in self.ends:
                end.pause = self._rng.choice((0, 0, 0.3, 0.7, int(end.name in self.sinks)))
        set_up = not any(self.sources[name].queue for name in self._job["setup"])
        for end in self.ends:
            end.drive(self._rng, set_up or end.name in self._job["setup"])

    def sample(self) -> set[str]:
        """The streams on which a beat moves. Raises BrokenRule if the unit breaks one."""
        moved = set()
        for end in self.ends:
            if end.sample():
                end.cycles.append(self.cycle)
                moved.add(end.name)
        for port in self._job["plain"]["output"]:
            if self._pins.peek(port) is None:
                raise BrokenRule(f"{port} is undefined")
        for name, image in self._job["memories"].items():
            if f"{name}_request" in moved:
                address = self.sinks[f"{name}_request"].beats[-1][0]
                if address is None or address >= len(image):
                    raise BrokenRule(f"{name}_request asked for address {address}")
                self.sources[f"{name}_response"].queue.append(image[address])
        self._quiet = 0 if moved else self._quiet + 1
        if self._quiet > PATIENCE:
            raise BrokenRule(f"no beat moved for {PATIENCE} cycles: the unit hangs")
        self.cycle += 1
        return moved
