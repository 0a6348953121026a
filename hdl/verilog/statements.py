"""From Amaranth's statements and memory ports to writes."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from amaranth.hdl import Shape, Signal, _ast

from blockspike.hdl.verilog.bits import Bits, constant, join, ones, runs
from blockspike.hdl.verilog.graph import Arm, Choice, Memory, Step, Unprintable, Write, writes_in
from blockspike.hdl.verilog.logic import Logic, enumeration_of
from blockspike.hdl.verilog.values import Values, word_starts


def lower(statements: Iterable[Any], values: Values) -> list[Step]:
    steps: list[Step] = []
    for statement in statements:
        if isinstance(statement, _ast.Assign):
            steps += _writes(
                statement.lhs, 0, values.resized(statement.rhs, len(statement.lhs)), values
            )
        elif isinstance(statement, _ast.Switch):
            cases = ((patterns, lower(body, values)) for patterns, body, _ in statement.cases)
            steps += _settled(values.choice(statement.test, cases))
        else:
            raise Unprintable(f"{type(statement).__name__} has no Verilog-2005 form")
    return steps


def _settled(choice: Choice) -> list[Step]:
    return choice.arms[0].body if choice.arms and not choice.arms[0].condition else [choice]


def when(condition: Bits, steps: list[Step]) -> list[Step]:
    if condition.value is not None:
        return steps * condition.value
    return [Choice(condition, [Arm(("1",), condition, steps)], exclusive=True)]


def connect(target: Bits, value: Bits) -> list[Step]:
    """Writes of `value` to the nets of `target`."""
    steps: list[Step] = []
    base = 0
    for net, start, width, _ in target.pieces:
        steps.append(Write(net, start, value.window(base, base + width)))
        base += width
    return steps


def _writes(target: Any, start: int, value: Bits, values: Values) -> Iterator[Step]:
    """Write to the target's bits from `start`. What falls past its end is lost."""
    stop = min(start + value.width, len(target))
    if stop <= start:
        return
    value = value.window(0, stop - start)
    if isinstance(target, Signal):
        yield from connect(values.bits(target).window(start, stop), value)
    elif isinstance(target, _ast.Slice):
        yield from _writes(target.value, start + target.start, value, values)
    elif isinstance(target, _ast.Operator):  # a change of signedness
        yield from _writes(target.operands[0], start, value, values)
    elif isinstance(target, _ast.Concat):
        for part in target.parts:
            if -start < value.width:
                rest = value.window(max(-start, 0), value.width)
                yield from _writes(part, max(start, 0), rest, values)
            start -= len(part)
    elif isinstance(target, _ast.Part):
        words = word_starts(target)
        cases = ((p, list(_writes(target.value, start + k, value, values))) for p, k in words)
        yield from _settled(values.choice(target.offset, cases))
    elif isinstance(target, _ast.SwitchValue):
        options = ((p, list(_writes(case, start, value, values))) for p, case in target.cases)
        yield from _settled(values.choice(target.test, options))
    else:
        raise Unprintable(f"{target!r} cannot be driven: a design has one clock and one reset")


def continuous(steps: Sequence[Step], logic: Logic) -> list[Write]:
    """Combinational steps as unconditional writes that cover each of their nets exactly once."""
    edges: dict[Any, set[int]] = {}
    for write in writes_in(steps):
        cuts = edges.setdefault(write.target, {0, write.target.width})
        cuts.update((write.start, write.start + write.value.width))
    stops = {net: dict(pairwise(sorted(cuts))) for net, cuts in edges.items()}
    values = {
        (net, low): constant(net.init >> low, high - low)
        for net in stops
        for low, high in stops[net].items()
    }

    def changes(steps: Sequence[Step], before: Any) -> dict[tuple[Any, int], Bits]:
        changed: dict[tuple[Any, int], Bits] = {}
        current = ChainMap(changed, before)
        for step in steps:
            if isinstance(step, Write):
                low = step.start
                while low < step.start + step.value.width:
                    high = stops[step.target][low]
                    changed[step.target, low] = step.value.window(
                        low - step.start, high - step.start
                    )
                    low = high
                continue
            outcomes = [changes(arm.body, current) for arm in step.arms]
            for key in dict.fromkeys(key for outcome in outcomes for key in outcome):
                options = [outcome.get(key, current[key]) for outcome in outcomes]
                changed[key] = logic.choose(step, options, current[key])
        return changed

    values |= changes(steps, values)
    writes = [Write(net, low, value) for (net, low), value in values.items()]
    for write in writes:
        if not write.target.name:
            write.target.name = _state_test_name(write.value)
    return writes


def _state_test_name(test: Bits) -> str:
    """A state machine gives no name to its test for each state."""
    operands: Sequence[Bits] = getattr(test.pieces[0].source, "operands", ())
    if len(operands) == 2 and (states := enumeration_of(operands[0])):
        return f"{states.name}_is_{states.members.get(operands[1].value or 0)}".lower()
    return ""


def with_reset(steps: list[Step], reset: Bits) -> list[Step]:
    """Clocked steps, with the reset of their registers. Bits that none writes are constants."""
    written: dict[Any, int] = {}
    for write in writes_in(steps):
        written[write.target] = written.get(write.target, 0) | write.mask
    resets: list[Step] = []
    for net, mask in written.items():
        if not net.signal.reset_less:
            resets.append(Write(net, 0, constant(net.init, net.width)))
            continue
        for start, stop in runs(ones(0, net.width) & ~mask):
            steps.append(Write(net, start, constant(net.init >> start, stop - start)))
    return steps + when(reset, resets)


def lower_memory(name: str, part: Any, values: Values) -> tuple[Memory, list[Step], list[Step]]:
    """A memory, its combinational steps and its clocked ones."""
    logic, data = values.logic, part._data
    memory = Memory(Shape.cast(data._shape).width, name, data._depth, data._init._raw)
    if part._write_ports and any(memory.contents):
        raise Unprintable(f"memory {name} is written, so it can have no initial contents")
    if domains := {p._domain for p in (*part._write_ports, *part._read_ports)} - {"comb", "sync"}:
        raise Unprintable(f"memory {name} uses a second clock domain, {min(domains)}")
    wires: list[Step] = []
    clocked: list[Step] = []
    for port in part._write_ports:
        for enable, start, word in _lanes(port, values):
            clocked += when(enable, [Write(memory, start, word, values.bits(port._addr))])
    for port in part._read_ports:
        target, address = values.bits(port._data), values.bits(port._addr)
        word = logic.make("read", memory.width, address, memory=memory)
        for index, writer in enumerate(part._write_ports if port._domain == "sync" else ()):
            if index in port._transparent_for or part._attrs.get("no_rw_check"):
                same = logic.compare("==", values.bits(writer._addr), address)
                parts = []
                for enable, start, new in _lanes(writer, values):
                    seen = new if index in port._transparent_for else logic.make("x", new.width)
                    old = word.window(start, start + new.width)
                    parts.append(logic.mux(logic.bitwise("&", enable, same), seen, old))
                word = join(parts)
        if port._domain == "comb":
            wires += connect(target, word)
        else:
            clocked += when(values.bits(port._en), connect(target, word))
    return memory, wires, clocked


def _lanes(write_port: Any, values: Values) -> Iterator[tuple[Bits, int, Bits]]:
    """Each part of a word that is written alone: its enable, its first bit and its data."""
    enables, word = values.bits(write_port._en), values.bits(write_port._data)
    step = write_port._granularity
    for lane in range(enables.width if step else 0):
        yield enables.bit(lane), lane * step, word.window(lane * step, (lane + 1) * step)
