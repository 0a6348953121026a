"""Programs that verify the accelerator: random ones that work, and one for each way to fail."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from blockspike.golden.accelerator.accesses import Access, accesses
from blockspike.golden.accelerator.drafts import Drafts
from blockspike.golden.accelerator.instructions import (
    RECORD_BYTES,
    Fault,
    Floats,
    Instruction,
    Output,
    Product,
    Record,
    RowOperation,
    Start,
    Sums,
    Weights,
    function_code,
    outputs,
)
from blockspike.golden.accelerator.layout import Octets, layout_of
from blockspike.golden.accelerator.machine import Outcome, run
from blockspike.golden.accelerator.program import Job, encode, link, place
from blockspike.golden.accelerator.spec import ADDRESS_BITS, AcceleratorSpec
from blockspike.golden.nonlinear.functions import SOFTMAX
from blockspike.golden.vector.spec import REDUCTIONS, Operation

_PAGE = 4096
_OPERATIONS = [operation for operation in Operation if operation not in REDUCTIONS.values()]


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    job: Job
    #: Addresses at which the memory answers with an error.
    broken: range = range(0)
    instructions: tuple[Instruction, ...] = ()


class Result(NamedTuple):
    outcome: Outcome
    #: After a fault, only the part that may not be written is defined.
    memory: Octets


def model(spec: AcceleratorSpec, cases: list[Case]) -> list[Result]:
    jobs = [replace(case.job, memory=case.job.memory.copy()) for case in cases]
    pairs = zip(cases, jobs, strict=True)
    return [Result(run(spec, job, case.broken), job.memory) for case, job in pairs]


def _case(name: str, drafts: Drafts, instructions: list[Instruction]) -> Case:
    job = drafts.window.job(link(drafts.spec, instructions))
    return Case(name, job, instructions=tuple(instructions))


def random_case(
    spec: AcceleratorSpec, rng: np.random.Generator, count: int, scale: int = 1
) -> Case:
    """A program without a fault, some of whose instructions use others' results."""
    drafts, instructions = Drafts(spec, rng, scale), list[Instruction]()
    makers = (drafts.product, drafts.row_operation, drafts.row_operation, drafts.attention)
    while len(instructions) < count:
        made = makers[rng.integers(len(makers))]()
        instructions += made if isinstance(made, list) else [made]
    return _case("random", drafts, instructions)


def _every_kind(spec: AcceleratorSpec, rng: np.random.Generator) -> Case:
    drafts, most = Drafts(spec, rng), min(spec.output_words, spec.input_items, 9)
    made: list[Instruction] = [
        drafts.product(weights_kind=Weights(k), start_kind=Start(k), result_kind=Sums(k))
        for k in range(3)
    ]
    made += [
        drafts.product(rows=1, depth=min(3, spec.input_items), width=2 * spec.breadth + 1),
        drafts.product(rows=most, depth=min(spec.input_items // most, 3), start_kind=Start.ROWS),
        drafts.product(rows=1, width=spec.breadth, result_kind=Sums.FP32, straddles=_PAGE),
        *(drafts.row_operation(operation=operation) for operation in _OPERATIONS),
        *(drafts.row_operation(result_kind=kind) for kind in outputs(spec)),
        *(drafts.row_operation(function=1 + k) for k in range(len(spec.nonlinear.functions))),
        *(drafts.row_operation(x_kind=Floats(k), y_kind=Floats(k)) for k in (1, 2, 3)),
        drafts.row_operation(y_kind=Floats.NONE, width=spec.lanes + 1, function=0),
        drafts.row_operation(rows=3, y_kind=Floats.FP16, y_stride=0, width=2 * spec.lanes + 1),
        *drafts.attention(),
    ]
    return _case("every kind of instruction", drafts, made)


def _faults(spec: AcceleratorSpec, rng: np.random.Generator) -> Iterator[Case]:
    """The fourth instruction fails, while the other engine is at work."""
    small: dict[str, Any] = {"rows": 1, "width": 2}
    plain: dict[str, Any] = {
        **small,
        "function": 0,
        "operation": Operation.ADD,
        "x_kind": Floats.FP32,
        "y_kind": Floats.NONE,
    }

    def case(name: str, make: Any, change: Any = None, broken: str = "") -> Case:
        drafts = Drafts(spec, rng)
        others: list[Instruction] = [
            drafts.product(**small, depth=1),
            drafts.row_operation(**plain),
        ]
        others.append(drafts.row_operation(**plain))
        good = make(drafts)
        # On the widest bus, the next record would share the broken one's beat.
        later = [drafts.row_operation(**plain)] * (broken != "record")
        program = link(spec, [*others, good, *later])
        job = drafts.window.job(program)
        changes = change(job) if callable(change) else change or {}
        bad: Any = changes if isinstance(changes, Record) else replace(program[4], **changes)
        place(job.memory, job.program + 4 * RECORD_BYTES, encode([bad]))
        record = {"record": Access(job.program + 4 * RECORD_BYTES, RECORD_BYTES)}
        at = (accesses(layout_of(spec), good) | record)[broken].address if broken else 0
        return Case(name, job, range(at, at + bool(broken)))

    def product(**fields: Any) -> Any:
        return lambda drafts: drafts.product(**small | {"depth": 1} | fields)

    def row(**fields: Any) -> Any:
        return lambda drafts: drafts.row_operation(**plain | fields)

    yield case("another engine's opcode", product(), RowOperation(**plain))
    yield case("no rows", product(), {"rows": 0})
    yield case("unknown kind", product(), {"start_kind": 3})
    yield case("unknown operation", row(), {"operation": 5})
    yield case("a link backwards", row(), {"next": 2})
    yield case("a wait for itself", product(), {"after_matrix": 4})
    yield case("too many rows", product(), {"rows": spec.output_words + 1})
    yield case("too deep", product(), {"rows": 2, "depth": min(spec.input_items // 2 + 1, 65535)})
    yield case("a read past the end", product(), lambda job: {"weights": len(job.memory) - 1})
    yield case("an address that would wrap", row(), {"x": (1 << ADDRESS_BITS) - 2})
    yield case("a write past the end", row(result_kind=0), lambda j: {"result": len(j.memory) - 7})
    yield case("a write to what is read-only", product(), lambda job: {"result": job.writable - 1})
    for operand in ("weights", "result", "record"):
        yield case(f"a bus error on the {operand}", product(), broken=operand)
    yield case("a bus error on x", row(), broken="x")
    yield case("a bus error on y", row(y_kind=Floats.FP32), broken="y")
    yield case("infinite sum", product(start_kind=Start.BIAS, start_with=np.inf))
    yield case("sum beyond FP16", product(start_kind=1, result_kind=Sums.FP16, start_with=-1e9))
    yield case("result beyond FP32", row(operation=Operation.MULTIPLY, y_kind=1, size=1e30))
    yield case("operand beyond FP16", row(function=1, size=1e9, width=min(8, spec.max_row)))
    if spec.activations.exponent_bits < 8:
        yield case("block beyond its scale", row(result_kind=Output.ACTIVATIONS, size=1e20))
    if spec.nonlinear.has_softmax:
        softmax = row(function=function_code(spec, SOFTMAX.name), width=1)
        yield case("too long a row", softmax, {"width": spec.max_row + 1})


def stimulus(spec: AcceleratorSpec, rng: np.random.Generator) -> list[Case]:
    """It begins with the empty program, and ends with one that must work after all the faults."""
    empty = _case("empty", Drafts(spec, rng), [])
    return [empty, _every_kind(spec, rng), *_faults(spec, rng), random_case(spec, rng, 6)]


def corners(spec: AcceleratorSpec, cases: list[Case]) -> dict[str, Any]:
    faults = {result.outcome.fault for result in model(spec, cases)}
    ran = [instruction for case in cases for instruction in case.instructions]
    products = [p for p in ran if isinstance(p, Product)]
    rows = [r for r in ran if isinstance(r, RowOperation)]
    found = {f.name: f in faults for f in Fault}
    if spec.activations.exponent_bits == 8:
        del found[Fault.BLOCK_OVERFLOW.name]
    kinds: list[Any] = [
        (products, "weights_kind", Weights),
        (products, "start_kind", Start),
        (products, "result_kind", Sums),
        (rows, "operation", _OPERATIONS),
        (rows, "result_kind", outputs(spec)),
        (rows, "y_kind", Floats),
    ]
    for among, field, values in kinds:
        used = {getattr(instruction, field) for instruction in among}
        found |= {f"{field} {value.name}": value in used for value in values}
    for code, function in enumerate(spec.nonlinear.functions, 1):
        found[function.name] = any(r.function == code for r in rows)
    return found | {
        "ragged width": any(p.width % spec.breadth for p in products) or spec.breadth == 1,
        "one row, several items": any(p.rows == 1 and p.depth > 1 for p in products),
        "a write across 4 KB": any(p.result % _PAGE + 4 * p.width > _PAGE for p in products),
        "a y that rows share": any(r.y_kind and r.rows > 2 and not r.y_stride for r in rows),
        "mask": any(r.visible for r in rows) or not spec.nonlinear.has_softmax,
    }
