"""The host's side of a language model: it looks up embeddings, runs steps and reads logits."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blockspike.golden.accelerator.program import Job, encode, place
from blockspike.golden.accelerator.registers import WINDOW_ALIGNMENT
from blockspike.runtime.backends import Backend, run_job
from blockspike.runtime.cycles import DEFAULT_LATENCY, program_cost
from blockspike.runtime.decoder.attention import Run
from blockspike.runtime.decoder.emitter import Values
from blockspike.runtime.decoder.image import Progress, Tensors, build_image
from blockspike.runtime.decoder.memory_map import MemoryMap
from blockspike.runtime.decoder.step import Step, split_into_steps
from blockspike.support.errors import InputError


@dataclass(frozen=True)
class Usage:
    """What some tokens took. The Verilog counts these; for the golden model they are predicted."""

    tokens: int = 0
    cycles: int = 0
    bus_bytes: int = 0
    #: The part of `bus_bytes` that the chip read.
    read_bytes: int = 0
    #: The useful ones.
    macs: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: figure + vars(other)[name] for name, figure in vars(self).items()})


class Session:
    """A model in the chip's memory, with the caches of `memory.batch` sequences."""

    def __init__(
        self,
        memory: MemoryMap,
        tensors: Tensors,
        backend: Backend,
        latency: int = DEFAULT_LATENCY,
        progress: Progress = lambda what, done, total: None,
    ) -> None:
        self._memory, self._tensors, self._backend = memory, tensors, backend
        self._latency, self._progress = latency, progress
        self._image = build_image(memory, tensors, progress)
        self._lengths = [0] * memory.batch

    def feed(self, tokens: Mapping[int, ArrayLike]) -> tuple[NDArray[np.float32], Usage]:
        """Append tokens to these sequences. Each gets a row of logits for its next token."""
        shape, ids = self._memory.shape, {key: np.asarray(new) for key, new in tokens.items()}
        runs = [Run(key, self._lengths[key], len(new)) for key, new in ids.items()]
        if not all(0 < run.tokens <= self._memory.context - run.past for run in runs):
            raise InputError(f"a sequence takes from 1 to {self._memory.context} tokens in all")
        waiting = np.concatenate(list(ids.values()))
        macs = sum(shape.macs(run.tokens, run.past) for run in runs)
        logits, usage = [], Usage(len(waiting), macs=macs)
        for step_runs in split_into_steps(self._memory.spec, runs):
            now, waiting = np.split(waiting, [sum(run.tokens for run in step_runs)])
            step = Step(self._memory, step_runs)
            usage += self._run(step, now)
            count = sum(run.predicts for run in step_runs)
            logits.append(self._floats(step.logits, count, shape.vocabulary).copy())
        for run in runs:
            self._lengths[run.sequence] += run.tokens
        return np.concatenate(logits), usage

    def _run(self, step: Step, tokens: NDArray[np.int64]) -> Usage:
        spec, program = self._memory.spec, step.program()
        octets = encode(program)
        size = step.end + len(octets) + -len(octets) % WINDOW_ALIGNMENT
        if size > len(self._image):
            self._image.resize(size, refcheck=False)  # a copy would double the memory in use
        place(self._image, step.end, octets)
        embeddings = self._tensors.embeddings(tokens)
        self._floats(step.residual, *embeddings.shape)[:] = embeddings

        cost = program_cost(spec, program, self._latency)
        figures = Counter(busy_cycles=cost.cycles, beats_in=cost.beats_in, beats_out=cost.beats_out)
        backend: Any = self._backend
        job = Job(self._image, step.end, self._memory.window.writable)
        if hasattr(backend, "counters"):
            before, backend.progress = backend.counters.copy(), self._reporter(cost.cycles)
            run_job(backend, job)
            figures = backend.counters - before
        else:
            run_job(backend, job)
        read, written = (figures[name] * spec.bus_bytes for name in ("beats_in", "beats_out"))
        return Usage(0, figures["busy_cycles"], read + written, read)

    def _reporter(self, expected: int) -> Callable[[int], None]:
        """Turns a run's cycles so far into one report for each percent."""
        shown = 0

        def report(cycles: int) -> None:
            nonlocal shown
            while shown < min(100 * cycles // expected, 100):
                shown += 1
                self._progress("percent of the step", shown, 100)

        return report

    def _floats(self, rows: Values, count: int, width: int) -> NDArray[np.float32]:
        return np.ndarray((count, width), np.float32, self._image, rows.address, (rows.stride, 4))
