"""Lowers Amaranth statements to writes of nets, and combinational writes to expressions."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import Any

from amaranth.hdl import Cat, Const, Mux, Signal, Value, _ast

from blockspike.hdl.verilog.nets import Net, Nets

_LONGEST_CHAIN = 4  # a choice among more cases becomes a balanced tree


@dataclass
class Write:
    net: Net
    start: int
    stop: int
    value: Value
    #: The bit of `value` that lands on `start`. The value is extended as its sign requires.
    offset: int


@dataclass
class Choice:
    """The first arm whose patterns match `test` runs; None matches anything."""

    test: Value
    arms: list[tuple[Sequence[str] | None, Value | None, list["Write | Choice"]]]


Step = Write | Choice


def lower(statements: Iterable[Any], nets: Nets) -> list[Step]:
    steps: list[Step] = []
    for statement in statements:
        if isinstance(statement, _ast.Assign):
            steps += _writes(statement.lhs, 0, len(statement.lhs), statement.rhs, 0, nets)
        elif isinstance(statement, _ast.Switch):
            arms = [(patterns, lower(body, nets)) for patterns, body, _ in statement.cases]
            steps.append(_choice(statement.test, arms))
        else:
            raise NotImplementedError(f"{type(statement).__name__} has no Verilog-2005 form")
    return steps


def _choice(test: Value, arms: Iterable[tuple[Any, list[Step]]]) -> Choice:
    return Choice(test, [(patterns, _matches(test, patterns), body) for patterns, body in arms])


def _writes(
    target: Value, start: int, stop: int, value: Value, offset: int, nets: Nets
) -> Iterator[Step]:
    if isinstance(target, Signal):
        for net, low, high in nets.covering(target, start, stop):
            yield Write(net, low, high, value, offset + net.start + low - start)
    elif isinstance(target, _ast.Slice):
        stop = min(stop + target.start, target.stop)
        yield from _writes(target.value, start + target.start, stop, value, offset, nets)
    elif isinstance(target, _ast.Operator):  # a change of signedness
        yield from _writes(target.operands[0], start, stop, value, offset, nets)
    elif isinstance(target, _ast.Concat):
        for part, low, high, skipped in parts_within(target, start, stop):
            yield from _writes(part, low, high, value, offset + skipped, nets)
    else:
        test, cases = _cases(target)
        yield _choice(
            test,
            ((p, list(_writes(case, start, stop, value, offset, nets))) for p, case in cases),
        )


def parts_within(whole: Any, start: int, stop: int) -> Iterator[tuple[Value, int, int, int]]:
    """A concatenation's parts within a bit range: each with its own range, and the bits before."""
    base = 0
    for part in whole.parts:
        width = len(part)
        low, high = max(start - base, 0), min(stop - base, width)
        if low < high:
            yield part, low, high, base + low - start
        base += width


def _cases(selection: Any) -> tuple[Value, Sequence[tuple[Any, Value]]]:
    if isinstance(selection, _ast.SwitchValue):
        return selection.test, selection.cases
    index, whole, stride = selection.offset, selection.value, selection.stride
    count = min(-(-len(whole) // stride), 1 << len(index))
    if whole.shape().signed:
        raise NotImplementedError("select words from an unsigned value")
    words = [whole[k * stride : k * stride + selection.width] for k in range(count)]
    return index, [((f"{k:0{len(index)}b}"[: len(index)],), w) for k, w in enumerate(words)]


def _bit(value: Value, index: int) -> Value:
    if isinstance(value, _ast.Concat):
        part, low, _, _ = next(parts_within(value, index, index + 1))
        return _bit(part, low)
    return value if len(value) == 1 else value[index]


def _matches(test: Value, patterns: Sequence[str] | None) -> Value | None:
    if patterns is None:
        return None
    terms = []
    for pattern in patterns:
        fixed = [(k, int(digit)) for k, digit in enumerate(reversed(pattern)) if digit != "-"]
        if not fixed:
            return None
        if len(fixed) == 1:
            bit = _bit(test, fixed[0][0]).as_unsigned()
            terms.append(bit if fixed[0][1] else ~bit)
        else:
            wanted = sum(digit << place for place, (_, digit) in enumerate(fixed))
            terms.append(Cat(_bit(test, k) for k, _ in fixed) == Const(wanted, len(fixed)))
    return reduce(or_, terms) if terms else Const(0, 1)


def selection_as_muxes(selection: Any) -> Value:
    """An array lookup or word select, as two-way choices."""
    test, cases = _cases(selection)
    arms = [(patterns, _matches(test, patterns), value) for patterns, value in cases]
    return _choose(test, arms, Const(0, 1))


def _choose(test: Value, arms: Sequence[tuple[Any, Any, Value]], otherwise: Value) -> Value:
    exact = all("-" not in pattern for patterns, _, _ in arms for pattern in patterns or ())
    if exact and len(arms) > _LONGEST_CHAIN:
        table: dict[int, Value] = {}
        for patterns, condition, value in arms:
            if condition is None:
                otherwise = value
                break
            for pattern in patterns:
                table.setdefault(int(pattern, 2), value)
        for place in range(len(test)):
            select = _bit(test, place)
            table = {
                key: _mux(select, table.get(2 * key + 1, otherwise), table.get(2 * key, otherwise))
                for key in sorted({key >> 1 for key in table})
            }
        return table.get(0, otherwise)
    for _, condition, value in reversed(arms):
        otherwise = value if condition is None else _mux(condition, value, otherwise)
    return otherwise


def _mux(select: Value, high: Value, low: Value) -> Value:
    return high if high is low else Mux(select, high, low)


def writes_in(steps: Iterable[Step]) -> Iterator[Write]:
    for step in steps:
        if isinstance(step, Write):
            yield step
        else:
            for _, _, body in step.arms:
                yield from writes_in(body)


def continuous(steps: Sequence[Step]) -> Iterator[Write]:
    """Combinational steps as unconditional writes that cover each of their nets exactly once."""
    edges: dict[Net, set[int]] = {}
    for write in writes_in(steps):
        edges.setdefault(write.net, {0, write.net.width}).update((write.start, write.stop))
    runs = {net: list(pairwise(sorted(cuts))) for net, cuts in edges.items()}
    values: dict[tuple[Net, int], Value] = {
        (net, low): Const((net.init >> low) % (1 << high - low), high - low)
        for net in runs
        for low, high in runs[net]
    }
    values |= _final_values(steps, runs, values)
    for net in runs:
        for low, high in runs[net]:
            yield Write(net, low, high, values[net, low], 0)


def _final_values(
    steps: Sequence[Step],
    runs: dict[Net, list[tuple[int, int]]],
    before: Any,
) -> dict[tuple[Net, int], Value]:
    """The runs of bits that `steps` change, with their values afterwards."""
    changed: dict[tuple[Net, int], Value] = {}
    current = ChainMap(changed, before)
    for step in steps:
        if isinstance(step, Write):
            for low, high in runs[step.net]:
                if step.start <= low and high <= step.stop:
                    first = step.offset + low - step.start
                    changed[step.net, low] = _window(step.value, first, high - low)
        else:
            outcomes = [_final_values(body, runs, current) for _, _, body in step.arms]
            for key in dict.fromkeys(key for outcome in outcomes for key in outcome):
                arms = [
                    (patterns, condition, outcome.get(key, current[key]))
                    for (patterns, condition, _), outcome in zip(step.arms, outcomes, strict=True)
                ]
                changed[key] = _choose(step.test, arms, current[key])
    return changed


def _window(value: Value, start: int, width: int) -> Value:
    """A value whose lowest `width` bits, after extension, are those of `value` from `start`."""
    if start == 0:
        return value
    if start + width <= len(value):
        return value[start : start + width]
    return value.shift_right(start)
