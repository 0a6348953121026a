"""Prints a design's hierarchy: one Verilog module for each distinct Amaranth module."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from amaranth.hdl import Fragment, Shape, Value, _mem
from amaranth.lib import wiring

from blockspike.hdl.verilog.expressions import Bits, Expressions, Literal
from blockspike.hdl.verilog.nets import Namespace, Net, Nets
from blockspike.hdl.verilog.statements import Step, Write, continuous, lower, writes_in


def to_verilog(component: wiring.Component, top: str, port_name: Callable[[str], str] = str) -> str:
    """The component as module `top`, and its parts as modules whose names begin with it.

    `port_name` maps a port's default name, such as `i_valid`, to the one it gets.
    """
    members = list(component.signature.flatten(component))
    signals = [Value.cast(value) for _, _, value in members]
    design = Fragment.get(component, None).prepare(ports=signals)
    nets = Nets()
    root = _Module(design.fragment, None, top, nets)
    domain = design.fragment.domains.get("sync")
    inputs = [domain.clk, domain.rst] if domain else []
    inputs += [Value.cast(value) for _, member, value in members if member.flow == wiring.In]
    root.expose(inputs, signals, port_name)
    root.print_bodies()
    for net in nets:
        _route(net)
    definitions: dict[str, str] = {}
    root.define(top, definitions, Namespace())
    return "\n".join(_title(name, body) for body, name in reversed(definitions.items()))


def _title(name: str, body: str) -> str:
    comment, _, rest = body.partition("\0")
    return f"{comment}module {name}{rest}"


def _route(net: Net) -> None:
    """Carry a net through the ports of every module between its driver and its users."""
    if not net.users:
        return
    paths = [user.path for user in net.users]
    shared = next(
        (depth for depth, level in enumerate(zip(*paths, strict=False)) if len(set(level)) > 1),
        min(map(len, paths)),
    )
    if net.driver is None:
        paths[0][shared - 1].tie_off(net)
    for path in paths:
        for module in path[shared:]:
            drives = net.driver != "outside" and module in net.driver.path
            module.ports[net] = "output" if drives else "input"


class _Module:
    def __init__(self, fragment: Any, parent: "_Module | None", name: str, nets: Nets) -> None:
        self.fragment, self.nets = fragment, nets
        self.path: list[_Module] = [*(parent.path if parent else ()), self]
        self.instance_name = name
        self.ports: dict[Net, str] = {}
        self.names = Namespace()
        self.net_names: dict[Net, str] = {}
        self.registers: set[Net] = set()
        self.read_registers: set[Net] = set()
        self.declarations: list[str] = []
        self.body: list[str] = []
        self.expressions = Expressions(nets, self.name_of, self.names)
        self.origin = next(iter(fragment.origins or ()), None)
        #: The component's own ports, by signal.
        self.members: dict[int, str] = {}
        if isinstance(self.origin, wiring.Component):
            for path, _, value in self.origin.signature.flatten(self.origin):
                self.members[id(Value.cast(value))] = "_".join(map(str, path))
        self.memories, self.children = [], []
        for index, (child, child_name, _) in enumerate(fragment.subfragments):
            child_name = child_name or f"part{index}"
            if isinstance(child, _mem.MemoryInstance):
                self.memories.append((child_name, child))
            elif type(child) is not Fragment:
                raise NotImplementedError(f"{type(child).__name__} cannot be printed")
            else:
                self.children.append(_Module(child, self, child_name, nets))
        self.child_members = {
            signal: f"{child.instance_name}_{member}"
            for child in self.children
            for signal, member in child.members.items()
        }

    def expose(
        self, inputs: Sequence[Any], signals: Sequence[Any], port_name: Callable[[str], str]
    ) -> None:
        for signal in [*inputs, *signals]:
            for net in self.nets.of(signal):
                if net not in self.ports:
                    self.net_names[net] = self.names.claim(port_name(self._wish(net)))
                    net.users.append(self)
                    is_input = any(signal is other for other in inputs)
                    self.ports[net] = "input" if is_input else "output"
                    net.driver = "outside" if is_input else None

    def _wish(self, net: Net) -> str:
        key = id(net.signal)
        stem = self.members.get(key) or self.child_members.get(key) or net.signal.name
        return re.sub(r"_+payload$", "", stem) + net.suffix if net.suffix else stem

    def name_of(self, net: Net) -> str:
        if net not in self.net_names:
            self.net_names[net] = self.names.claim(self._wish(net))
            net.users.append(self)
        return self.net_names[net]

    def _drive(self, net: Net, *, clocked: bool) -> str:
        if net.driver not in (None, self) or (net.driver and clocked != (net in self.registers)):
            raise NotImplementedError(f"{net.signal.name}{net.suffix} has more than one driver")
        net.driver = self
        if clocked:
            self.registers.add(net)
        return self.name_of(net)

    def tie_off(self, net: Net) -> None:
        name = self._drive(net, clocked=False)
        self.body.append(f"assign {name} = {Literal(net.init, net.width)};")

    def print_bodies(self) -> None:
        statements = self.fragment.statements
        wires = list(continuous(lower(statements.get("comb", ()), self.nets)))
        clocked = lower(statements.get("sync", ()), self.nets)
        self.expressions.count_uses(_values_in([*wires, *clocked]))
        for write in wires:
            self._add([f"assign {self._assignment(write, '=')}"])
        if any(writes_in(clocked)):
            self._add(self._always(list(self._steps(clocked)) + self._resets()))
        for name, memory in self.memories:
            self._add(self._memory(self.names.claim(name), memory))
        for child in self.children:
            child.print_bodies()

    def _add(self, lines: list[str]) -> None:
        for name, width, text in self.expressions.new_wires:
            self.body.append(f"wire {_range(width)}{name} = {text};")
        self.expressions.new_wires.clear()
        self.body += lines

    def _assignment(self, write: Write, operator: str) -> str:
        name = self.expressions.context = self._drive(write.net, clocked=operator == "<=")
        value = self.expressions.text(write.value, write.stop - write.start, write.offset)
        return f"{Bits(name, write.net.width, write.start, write.stop)} {operator} {value.text};"

    def _text(self, value: Value) -> str:
        return self.expressions.text(value, len(value) or 1).text

    def _always(self, lines: list[str]) -> list[str]:
        clock = self._text(self.fragment.domains["sync"].clk)
        return _block(f"always @(posedge {clock})", lines)

    def _steps(self, steps: Sequence[Step]) -> Iterator[str]:
        for step in steps:
            if isinstance(step, Write):
                yield self._assignment(step, "<=")
                continue
            arms = list(step.arms)
            while arms and not any(writes_in(arms[-1][2])):
                arms.pop()
            for index, (_, condition, body) in enumerate(arms):
                self.expressions.context = "condition"
                test = "" if condition is None else f"if ({self._text(condition)})"
                head = f"else {test}".strip() if index else test
                yield from _block(head, list(self._steps(body)))
                if condition is None:
                    break

    def _resets(self) -> list[str]:
        held = [net for net in self.net_names if net in self.registers and _has_reset(net)]
        lines = [f"{self.name_of(net)} <= {Literal(net.init, net.width)};" for net in held]
        return (
            _block(f"if ({self._text(self.fragment.domains['sync'].rst)})", lines) if held else []
        )

    def _memory(self, name: str, memory: Any) -> list[str]:
        data, text = memory._data, self._text
        width, contents = Shape.cast(data._shape).width, data._init._raw
        self.declarations.append(f"reg {_range(width)}{name} [0:{data._depth - 1}];")
        lines, clocked = [], []
        if any(contents) or not memory._write_ports:
            words = [f"{name}[{k}] = {Literal(word, width)};" for k, word in enumerate(contents)]
            lines += _block("initial", [" ".join(words)], always=True)
        for port in memory._write_ports:
            for lane, span in enumerate(_lanes(port)):
                target = Bits(f"{name}[{text(port._addr)}]", width, span.start, span.stop)
                clocked.append(f"if ({text(port._en[lane])}) {target} <= {text(port._data[span])};")
        for port in memory._read_ports:
            word = f"{name}[{text(port._addr)}]"
            is_clocked = port._domain != "comb"
            fields = [self._drive(net, clocked=is_clocked) for net in self.nets.of(port._data)]
            target = fields[0] if len(fields) == 1 else "{" + ", ".join(reversed(fields)) + "}"
            if not is_clocked:
                lines.append(f"assign {target} = {word};")
                continue
            self.read_registers.update(self.nets.of(port._data))
            reads = [f"{target} <= {word};"]
            for writer in (memory._write_ports[index] for index in port._transparent_for):
                same = f"{text(writer._addr)} == {text(port._addr)}"
                for lane, span in enumerate(_lanes(writer)):
                    reads.append(
                        f"if ({text(writer._en[lane])} && {same}) "
                        f"{text(port._data[span])} <= {text(writer._data[span])};"
                    )
            clocked += _block(f"if ({text(port._en)})", reads)
        return lines + (self._always(clocked) if clocked else [])

    def define(self, top: str, definitions: dict[str, str], module_names: Namespace) -> str:
        """Add this module and its parts to `definitions`, body to name, and return its name."""
        instances = []
        for child in self.children:
            if child.ports:
                kind = child.define(top, definitions, module_names)
                links = [f".{child.name_of(net)}({self.name_of(net)})" for net in child._ordered()]
                instance = self.names.claim(child.instance_name)
                instances.append(f"{kind} {instance} ({', '.join(links)});")
        ports = [f"{self.ports[net]} {self._declare(net)}" for net in self._ordered()]
        inner = [f"{self._declare(net)};" for net in self.net_names if net not in self.ports]
        sections = [inner + self.declarations, self.body, instances]
        lines = [line for section in sections if section for line in ("", *section)]
        body = (
            self._comment()
            + "\0 (\n"
            + ",\n".join(f"  {port}" for port in ports)
            + "\n);"
            + "\n".join(map(_wrapped, lines))
            + "\nendmodule\n"
        )
        if body not in definitions:
            is_top = len(self.path) == 1
            definitions[body] = top if is_top else f"{top}__{module_names.claim(self._kind())}"
        return definitions[body]

    def _ordered(self) -> list[Net]:
        """Ports: clock and reset, then the component's own in order, then any others."""
        rank = {key: index for index, key in enumerate(self.members)}
        for net in self.ports:
            if id(net.signal) not in rank:
                rank[id(net.signal)] = {"clk": -2, "rst": -1}.get(net.signal.name, len(rank))
        return sorted(self.ports, key=lambda net: (rank[id(net.signal)], net.start))

    def _declare(self, net: Net) -> str:
        declared = f"{_range(net.width)}{self.name_of(net)}"
        if net not in self.registers:
            return f"wire {declared}"
        # A register without a reset gets no start value, so that simulation shows any use of one.
        if _has_reset(net) and net not in self.read_registers:
            return f"reg {declared} = {Literal(net.init, net.width)}"
        return f"reg {declared}"

    def _is_ours(self) -> bool:
        return not type(self.origin).__module__.startswith("amaranth.hdl")

    def _kind(self) -> str:
        if not self._is_ours():
            return self.instance_name.rstrip("0123456789_")
        return re.sub(
            r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(self.origin).__name__
        ).lower()

    def _comment(self) -> str:
        """The first paragraph of the component's docstring."""
        ours = type(self.origin).__module__.startswith("blockspike")
        summary = (type(self.origin).__doc__ or "").split("\n\n")[0] if ours else ""
        return "".join(f"// {line}\n" for line in textwrap.wrap(" ".join(summary.split()), 96))


def _lanes(write_port: Any) -> list[slice]:
    step = write_port._granularity
    return [slice(low, low + step) for low in range(0, len(write_port._data), step)]


def _has_reset(net: Net) -> bool:
    return not net.signal.reset_less


def _values_in(steps: Sequence[Step]) -> Iterator[Value]:
    for step in steps:
        if isinstance(step, Write):
            yield step.value
        else:
            for _, condition, body in step.arms:
                yield from () if condition is None else (condition,)
                yield from _values_in(body)


def _range(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


def _block(head: str, lines: list[str], always: bool = False) -> list[str]:
    if len(lines) == 1 and not always and not lines[0].startswith("if "):
        return [f"{head} {lines[0]}".lstrip()]
    return [f"{head} begin".lstrip(), *(f"  {line}" for line in lines), "end"]


def _wrapped(line: str) -> str:
    if len(line) <= 98:
        return f"  {line}" if line else ""
    indent = " " * (2 + len(line) - len(line.lstrip()))
    rows = textwrap.wrap(
        line.strip(), 96 - len(indent), break_long_words=False, break_on_hyphens=False
    )
    return indent + f"\n{indent}    ".join(rows)
