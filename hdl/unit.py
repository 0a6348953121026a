"""A catalogue entry: all that the commands, tests, sweeps and docs know of a unit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from amaranth.lib import wiring
from numpy.typing import NDArray

from blockspike.golden.spec import Spec
from blockspike.golden.workload import ProgramWorkload, Workload

S = TypeVar("S", bound=Spec)


@dataclass(frozen=True, kw_only=True, eq=False)
class Unit(Generic[S]):
    name: str
    summary: str
    spec: type[S]
    component: Callable[[S], wiring.Component]
    #: The beats of every output stream, given those of every input stream. If it `runs_programs`,
    #: the results of each, given the programs.
    model: Callable[[S, Any], Any]
    #: Seeded input that reaches every corner case. It begins with the shortest job.
    stimulus: Callable[[S, np.random.Generator], Any]
    #: Whether each named corner case occurs in some input. A run fails if one does not.
    corners: Callable[[S, Any], Mapping[str, Any]]
    #: The configurations that the tests verify and lint.
    presets: Sequence[Mapping[str, Any]]
    #: The work that its rate and energy are measured under.
    workload: Workload | ProgramWorkload | None = None
    #: Input streams that are sent whole before any other starts, such as tables or weights.
    setup_streams: Sequence[str] = ()
    #: Images of outside memories, as rows of the response's `data` field. The unit reads memory
    #: NAME by sending `address` on `NAME_request`; `NAME_response` answers in order.
    memories: Callable[[S], Mapping[str, NDArray[Any]]] = lambda spec: {}
    #: Whether `make verilog M= O=` sets this unit's format.
    linear: bool = False
    #: Whether its costs are given for each top-level part, however small it is.
    by_parts: bool = False
    #: Whether it is a bus master, whose stimulus is programs in memory instead of beats.
    runs_programs: bool = False
