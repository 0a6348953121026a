"""Prints a whole design: one Verilog module for each distinct Amaranth module."""

import re
import textwrap
from collections.abc import Callable

from amaranth.hdl import Fragment, Value
from amaranth.lib import wiring

from blockspike.hdl.repeats import Originals, Repeatable
from blockspike.hdl.verilog.bodies import Body, bit_range
from blockspike.hdl.verilog.expressions import Literal
from blockspike.hdl.verilog.nets import Namespace, Net, Nets
from blockspike.hdl.verilog.scopes import OUTSIDE, Scope, route

_LINE = 100


def to_verilog(component: wiring.Component, top: str, port_name: Callable[[str], str] = str) -> str:
    """The component as module `top`, and its parts as modules whose names begin with it.

    `port_name` maps a port's default name, such as `i_valid`, to the one it gets.
    """
    signals = [Value.cast(value) for _, _, value in component.signature.flatten(component)]
    fragment = Fragment.get(component, Originals()).prepare(ports=signals).fragment
    nets = Nets()
    root = Scope(fragment, None, top, nets)
    for net, is_input in root.interface():
        root.name_of(net, port_name(root.default_name(net)))
        root.directions[net] = "input" if is_input else "output"
        net.driver = OUTSIDE if is_input else None
    for scope in root.walk():
        Body(scope).print()
        if isinstance(scope.origin, Repeatable) and scope is not root:
            _connect_every_port(scope)
    for net in nets:
        if net.users and (holder := route(net)) and net.driver is None:
            name = holder.drive(net, clocked=False)
            holder.body.append(f"assign {name} = {Literal(net.init, net.width)};")
    definitions = _Definitions(root)
    definitions.name_of(root)
    return "\n".join(reversed(definitions.texts))


def _connect_every_port(scope: Scope) -> None:
    """Instances of one module must agree on its ports, whichever of them each one needs."""
    for net, is_input in scope.interface():
        scope.name_of(net)
        scope.path[-2].name_of(net)
        if not is_input and scope.origin.original is not scope.origin:
            net.driver = scope


class _Definitions:
    """The text of each distinct module, parts first."""

    def __init__(self, root: Scope) -> None:
        self.texts: list[str] = []
        self._top, self._kinds = root.instance_name, Namespace()
        self._by_body: dict[tuple[str, str], str] = {}
        self._by_scope: dict[Scope, str] = {}
        self._by_origin = {id(scope.origin): scope for scope in root.walk()}

    def name_of(self, scope: Scope) -> str:
        if scope not in self._by_scope:
            comment, body = key = _comment(scope), self._body(scope)
            if key not in self._by_body:
                part = f"__{self._kinds.claim(_kind(scope))}" if scope.path[1:] else ""
                self._by_body[key] = self._top + part
                self.texts.append(f"{comment}module {self._by_body[key]} {body}")
            self._by_scope[scope] = self._by_body[key]
        return self._by_scope[scope]

    def _body(self, scope: Scope) -> str:
        instances = [self._instance(scope, child) for child in scope.children if child.directions]
        ports = [f"  {scope.directions[net]} {_declared(scope, net)}" for net in scope.ports()]
        inner = [f"{_declared(scope, n)};" for n in scope.net_names if n not in scope.directions]
        sections = [inner + scope.declarations, scope.body, instances]
        lines = [_wrapped(line) for section in sections if section for line in ("", *section)]
        return "(\n" + ",\n".join(ports) + "\n);" + "\n".join(lines) + "\nendmodule\n"

    def _instance(self, parent: Scope, child: Scope) -> str:
        model = child
        if isinstance(child.origin, Repeatable):
            model = self._by_origin[id(child.origin.original)]
        twins = {a: b for (a, _), (b, _) in zip(model.interface(), child.interface(), strict=True)}
        kind = self.name_of(model)
        links = [f".{model.name_of(n)}({parent.name_of(twins.get(n, n))})" for n in model.ports()]
        return f"{kind} {parent.names.claim(child.instance_name)} ({', '.join(links)});"


def _declared(scope: Scope, net: Net) -> str:
    text = f"{bit_range(net.width)}{scope.name_of(net)}"
    if net in scope.resettable:
        return f"reg {text} = {Literal(net.init, net.width)}"
    return f"reg {text}" if net in scope.registers else f"wire {text}"


def _kind(scope: Scope) -> str:
    """The component's class in snake case, or else the name of the plain module."""
    origin = type(scope.origin)
    if origin.__module__.startswith("amaranth.hdl"):
        return scope.instance_name.rstrip("0123456789_")
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", origin.__name__).lower()


def _comment(scope: Scope) -> str:
    """The first paragraph of the docstring of one of our components."""
    origin = type(scope.origin)
    summary = (origin.__doc__ or "").split("\n\n")[0] * origin.__module__.startswith("blockspike")
    return "".join(f"// {line}\n" for line in textwrap.wrap(" ".join(summary.split()), _LINE - 4))


def _wrapped(line: str) -> str:
    if len(line) <= _LINE - 2:
        return f"  {line}" if line else ""
    indent = " " * (2 + len(line) - len(line.lstrip()))
    room = _LINE - 4 - len(indent)
    rows = textwrap.wrap(line.strip(), room, break_long_words=False, break_on_hyphens=False)
    return indent + f"\n{indent}    ".join(rows)
