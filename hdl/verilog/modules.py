"""Prints a whole design: one Verilog module for each distinct part."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple

from amaranth.lib import wiring

from blockspike.hdl.verilog import comments
from blockspike.hdl.verilog.bits import Bits, runs
from blockspike.hdl.verilog.bodies import Body
from blockspike.hdl.verilog.circuits import Circuit, Library, Scope
from blockspike.hdl.verilog.comments import LINE, comment
from blockspike.hdl.verilog.expressions import Term
from blockspike.hdl.verilog.graph import Instance, Net
from blockspike.hdl.verilog.names import Namespace
from blockspike.hdl.verilog.routing import Routes
from blockspike.hdl.verilog.wires import Wire, bit_range, concatenation, literal


class Port(NamedTuple):
    net: Net
    wire: Wire
    is_input: bool


@dataclass
class Definition:
    """One Verilog module."""

    name: str
    origin: Any
    ports: list[Port]
    #: The name and the module of each of its instances.
    parts: list[tuple[str, "Definition"]] = field(default_factory=list)

    def walk(self, prefix: str = "") -> Iterator[tuple[str, "Definition"]]:
        """Every instance below it, with its dotted path."""
        for name, part in self.parts:
            yield prefix + name, part
            yield from part.walk(f"{prefix}{name}.")


class Printer:
    """The component as module `top`, and its parts as modules whose names begin with it.

    `port_name` maps a port's default name, such as `i_valid`, to the one it gets.
    """

    def __init__(
        self, component: wiring.Component, top: str, port_name: Callable[[str], str] = str
    ) -> None:
        self.port_name, self._top, self._kinds = port_name, top, Namespace()
        self._names: dict[tuple[str, str], str] = {}
        self._repeated: dict[tuple[Circuit, int], Definition] = {}
        self.circuit = Circuit(component, Library())
        self.top = _Variant(self, self.circuit, -1).definition
        #: The text of each module, the top's first.
        self.modules = {
            name: f"{head}module {name} {body}"
            for (head, body), name in reversed(self._names.items())
        }

    def repeated(self, circuit: Circuit, outputs: int) -> Definition:
        """A repeated part, with only the logic for these bits of its outputs."""
        if circuit.keeps_every_port:
            outputs = -1
        if (circuit, outputs) not in self._repeated:
            self._repeated[circuit, outputs] = _Variant(self, circuit, outputs).definition
        return self._repeated[circuit, outputs]

    def name_module(self, scope: Scope, body: str) -> str:
        """Modules with the same text are one. Others of a kind are told apart by their use."""
        head = "".join(f"{line}\n" for line in comment(comments.summary(scope)))
        if scope is self.circuit.root:
            self._names[head, body] = self._top
        elif (head, body) not in self._names:
            kind = getattr(scope.origin, "module_name", None) or comments.kind_of(scope)
            wishes = [kind]
            for part in reversed(scope.path[1:]):
                use, named = part.name.rstrip("0123456789_"), wishes[-1]
                if use not in named:
                    wishes.append(use if use.endswith(named) else f"{use}_{named}")
            taken = self._names.values()
            kind = next((wish for wish in wishes if f"{self._top}__{wish}" not in taken), kind)
            self._names[head, body] = f"{self._top}__{self._kinds.claim(kind).rstrip('_')}"
        return self._names[head, body]


def to_verilog(component: wiring.Component, top: str, port_name: Callable[[str], str] = str) -> str:
    return "\n".join(Printer(component, top, port_name).modules.values())


class _Variant:
    """The modules of a circuit, cut down to what some bits of its outputs need."""

    def __init__(self, printer: Printer, circuit: Circuit, outputs: int) -> None:
        self._printer, self._circuit = printer, circuit
        self._live, self._routes = circuit.live(outputs), Routes()
        self._bodies = {scope: Body(scope, self._live) for scope in circuit.root.walk()}
        self._links: dict[Instance, tuple[Definition, list[Term]]] = {}
        for net, mask in circuit.outputs.sources(outputs):
            self._routes.add(net, mask, ())
        if circuit is printer.circuit or circuit.keeps_every_port:
            streams = any(member.path[1:] for member in circuit.root.members)
            for net, mask in circuit.inputs.sources():
                if net.signal is not None or streams or net in self._live:
                    self._routes.add(net, mask, circuit.root.path)
        for scope, body in self._bodies.items():
            for instance in scope.instances:
                if instance in self._live:
                    self._link(scope, instance)
            body.expressions.plan()
            for net, mask in body.expressions.reads.items():
                self._routes.add(net, mask, scope.path)
        self.definition = self._define(circuit.root)

    def _link(self, scope: Scope, instance: Instance) -> None:
        inner = instance.circuit
        definition = self._printer.repeated(inner, self._live[instance])
        places = _places(inner.inputs) | _places(inner.outputs)
        links: list[Term] = []
        for net, wire, is_input in definition.ports:
            side = instance.inputs if is_input else instance.outputs
            bits = side.window(places[net] + wire.start, places[net] + wire.stop)
            links.append(self._bodies[scope].expressions.refer(bits, instance.name))
        self._links[instance] = definition, links

    def _define(self, scope: Scope) -> Definition:
        body, masks = self._bodies[scope], self._routes[scope]
        notes = self._port_notes(scope)
        rank = {net: index for index, net in enumerate(notes)}
        definition = Definition("", scope.origin, [])
        declarations = []
        is_top = scope is self._printer.circuit.root
        for net in sorted(masks.held, key=lambda n: (rank.get(n, len(rank)), n.serial)):
            name = scope.name_for(net)
            name = self._printer.port_name(name) if is_top and net in masks.ports else name
            for wire in body.wires.add(net, name, masks.spans(net)):
                if masks.ports.get(net, 0) >> wire.start & 1:
                    is_input = not net.driver or scope not in net.driver.path
                    definition.ports.append(Port(net, wire, is_input))
                else:
                    declarations.append(f"{_declared(scope, net, wire)};")
        declarations += body.declare_memories()
        logic = list(body.lines())
        instances = list(self._instances(scope, definition))
        constants = [
            f"localparam {bit_range(0, width) or '[0:0] '}{name} = {literal(value, width)};"
            for (_, width, value), name in sorted(body.wires.constants.items(), key=_by_value)
        ]
        sections = [constants, declarations, logic, instances, list(self._unused(scope))]
        lines = [line for section in sections if section for line in ("", *section)]
        head = "\n".join(_port_list(scope, definition.ports, notes))
        text = f"(\n{head}\n);" + "\n".join(map(_wrapped, _single_blanks(lines))) + "\nendmodule\n"
        definition.name = self._printer.name_module(scope, text)
        return definition

    def _port_notes(self, scope: Scope) -> dict[Net, str]:
        nets = self._circuit.nets
        notes = dict.fromkeys((nets.clock, nets.reset), comments.TIMING_NOTE)
        texts = comments.group_notes(scope.origin, scope.members)
        for member, text in zip(scope.members, texts, strict=True):
            notes |= {net: text for net, _ in scope.values.bits(member.signal).sources()}
        return notes

    def _instances(self, scope: Scope, definition: Definition) -> Iterator[str]:
        body = self._bodies[scope]

        def instantiate(wish: str, part: Definition, texts: list[str]) -> str:
            definition.parts.append((name := body.wires.names.claim(wish), part))
            links = (f".{p.wire.name}({text})" for p, text in zip(part.ports, texts, strict=True))
            return f"{part.name} {name} ({', '.join(links)});"

        for child in scope.children:
            if self._routes[child].ports:
                part = self._define(child)
                spans = (body.wires.selects(net, w.start, w.stop) for net, w, _ in part.ports)
                yield instantiate(child.name, part, list(map(concatenation, spans)))
        for instance in scope.instances:
            if instance in self._links:
                part, links = self._links[instance]
                texts = [body.expressions.text(link).text for link in links]
                yield from body.take_new_lines()
                yield instantiate(instance.name, part, texts)

    def _unused(self, scope: Scope) -> Iterator[str]:
        """Names, in one place, the bits that have to exist although nothing reads them."""
        body, inputs = self._bodies[scope], list[str]()
        results = body.expressions.spare
        for net, held in self._routes[scope].held.items():
            for span in runs(held & ~self._live.get(net, 0)):
                (results if net.driver else inputs).extend(body.wires.selects(net, *span))
        for name, note, parts in (
            ("unused_inputs", comments.UNUSED_INPUTS_NOTE, inputs),
            ("unused_results", comments.UNUSED_RESULTS_NOTE, results),
        ):
            if parts:
                yield from comment(note)
                yield f"wire {body.wires.names.claim(name)} = &{{1'b0, {', '.join(parts)}}};"


def _by_value(constant: tuple[tuple[str, int, int], str]) -> tuple[str, int]:
    (wish, _, value), _ = constant
    return wish.partition("_")[0], value


def _places(side: Bits) -> dict[Net, int]:
    places, base = {}, 0
    for piece in side.pieces:
        places[piece.source] = base
        base += piece.width
    return places


def _declared(scope: Scope, net: Net, wire: Wire) -> str:
    return f"{'reg' if net.clock and net.driver is scope else 'wire'} {wire.declared}"


def _port_list(scope: Scope, ports: list[Port], notes: dict[Net, str]) -> Iterator[str]:
    for note, group in groupby(ports, lambda p: notes.get(p.net, comments.OTHER_PORTS_NOTE)):
        yield from (f"  {line}" for line in comment(note))
        for port in group:
            direction, end = "input" if port.is_input else "output", "," * (port is not ports[-1])
            yield f"  {direction} {_declared(scope, port.net, port.wire)}{end}"


def _single_blanks(lines: list[str]) -> list[str]:
    return [line for k, line in enumerate(lines) if line or not k or lines[k - 1]]


def _wrapped(line: str) -> str:
    rows, line = [], f"  {line}" if line else ""
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    while len(line) > LINE and (cut := line.rfind(" ", len(indent) + 1, LINE + 1)) > 0:
        rows.append(line[:cut])
        line = indent + line[cut + 1 :]
    return "\n".join([*rows, line])
