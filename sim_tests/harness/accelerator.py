"""The back end that runs jobs in the accelerator's emitted Verilog."""

import ctypes
import weakref
from collections import Counter
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_uint32, c_uint64, c_void_p
from functools import cached_property, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from blockspike.golden.accelerator.instructions import Fault
from blockspike.golden.accelerator.machine import Outcome
from blockspike.golden.accelerator.program import Job
from blockspike.golden.accelerator.registers import COUNTERS, FAULT_SHIFT, REGISTERS, start_writes
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.hdl.emit import emit
from blockspike.runtime.cycles import DEFAULT_LATENCY, check_latency
from blockspike.sim_tests.harness.compiled import compile_simulator
from blockspike.sim_tests.harness.gating import with_gated_clocks
from blockspike.support.errors import VerificationError

#: Beyond 32 bits, and not a multiple of any window's size, so that every address is an addition.
_BASE = 0x12_3456_7000
#: Python regains control this often, for progress and Ctrl-C.
_SLICE_CYCLES = 20_000
_ENTRY_POINTS: dict[str, tuple[Any, ...]] = {
    "create": (c_void_p, c_uint64, c_uint64, c_uint64),
    "destroy": (None, c_void_p),
    "attach": (None, c_void_p, c_void_p, c_uint64, c_uint64, c_uint64, c_uint64),
    "write": (None, c_void_p, c_uint32, c_uint32),
    "read": (c_uint32, c_void_p, c_uint32),
    "wait": (c_int, c_void_p, c_uint64),
    "violation": (c_char_p, c_void_p),
}


@lru_cache(maxsize=16)
def simulator_library(spec: AcceleratorSpec, gated: bool = True) -> Path:
    """The compiled chip and its memory. `chip.cpp` describes the entry points."""
    design = emit(ACCELERATOR, spec)
    sources = {
        "design.v": with_gated_clocks(design.verilog, spec) if gated else design.verilog,
        "bus.h": f"#define BUS_BYTES {spec.bus_bytes}\n",
        "chip.cpp": files(__package__).joinpath("chip.cpp").read_text(encoding="utf-8"),
    }
    return compile_simulator(design.top, sources, shared=True)


class RtlBackend:
    """One simulated chip, whose memory answers after `latency` cycles.

    Each channel of the bus stalls at random in `stalls` percent of its cycles. Unless `gated`
    is off, idle parts are not simulated, which changes nothing but the speed.
    """

    def __init__(
        self,
        spec: AcceleratorSpec | None = None,
        latency: int = DEFAULT_LATENCY,
        *,
        stalls: int = 0,
        seed: int = 1,
        gated: bool = True,
    ) -> None:
        check_latency(latency)
        self.spec, self._memory_model = spec or AcceleratorSpec(), (latency, min(stalls, 99), seed)
        #: The hardware's own counters, summed over all runs.
        self.counters: Counter[str] = Counter()
        #: Called now and then with the cycles of the run so far.
        self.progress: Callable[[int], None] | None = None
        self._chip, self._gated = None, gated

    @cached_property
    def _library(self) -> Any:
        library = ctypes.CDLL(str(simulator_library(self.spec, self._gated)))
        for name, (result, *arguments) in _ENTRY_POINTS.items():
            function = getattr(library, f"chip_{name}")
            function.restype, function.argtypes = result, arguments
        return library

    def execute(self, job: Job, broken: range = range(0)) -> Outcome:
        """The memory answers with an error at the `broken` addresses."""
        library = self._library
        # A chip whose run was interrupted is still busy, and so is not used again.
        chip, self._chip = self._chip, None
        if not chip:
            chip = library.chip_create(*self._memory_model)
            weakref.finalize(self, library.chip_destroy, chip)
        memory = (ctypes.c_uint8 * len(job.memory)).from_buffer(job.memory.data)
        library.chip_attach(chip, memory, _BASE, len(memory), broken.start, broken.stop)
        for offset, value in start_writes(_BASE, job.registers()):
            library.chip_write(chip, offset, value)

        def read(name: str) -> int:
            words = (library.chip_read(chip, offset) for offset in REGISTERS[name].words)
            return sum(word << 32 * index for index, word in enumerate(words))

        work = None
        while not library.chip_wait(chip, _SLICE_CYCLES + 4 * self._memory_model[0]):
            before, work = work, [read(name) for name in COUNTERS[1:]]
            if work == before:
                raise VerificationError(f"the accelerator hangs, {read(COUNTERS[0])} cycles in")
            if self.progress:
                self.progress(read(COUNTERS[0]))
        if violation := library.chip_violation(chip):
            raise VerificationError(f"the accelerator broke a rule: {violation.decode()}")
        self.counters.update({name: read(name) for name in COUNTERS})
        self._chip = chip
        return Outcome(Fault(read("status") >> FAULT_SHIFT), read("instruction"))
