"""From Amaranth's hierarchy to circuits: the top, and one for each kind of repeated part."""

import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

from amaranth.hdl import Fragment, Signal, Value, _ast, _mem
from amaranth.lib import memory, wiring

from blockspike.hdl.repeats import Printing, Repeatable, unelaborated
from blockspike.hdl.verilog.analysis import cone, refuse_loops
from blockspike.hdl.verilog.bits import Bits, constant, join, whole
from blockspike.hdl.verilog.graph import Instance, Memory, Net, Node, Step, Unprintable, Write
from blockspike.hdl.verilog.statements import connect, continuous, lower, lower_memory, with_reset
from blockspike.hdl.verilog.values import Nets, Values


class Member(NamedTuple):
    """One of a component's own ports."""

    path: tuple[str, ...]
    is_input: bool
    signal: Signal


def _members(component: Any) -> list[Member]:
    if not isinstance(component, wiring.Component):
        return []
    return [
        Member(tuple(map(str, path)), member.flow == wiring.In, Value.cast(value))
        for path, member, value in component.signature.flatten(component)
        if isinstance(Value.cast(value), Signal)
    ]


def _origin(fragment: Any, kind: Any) -> Any:
    return next((origin for origin in fragment.origins or () if isinstance(origin, kind)), None)


class Library:
    """What the circuits of one design share."""

    def __init__(self) -> None:
        self.repeated: dict[Hashable, Circuit] = {}
        #: The circuit that each signal is in, by the signal's id.
        self.owners: dict[int, Circuit] = {}


class Circuit:
    """A component with all its parts, but for repeated ones. Its modules may share any net."""

    def __init__(self, component: wiring.Component, library: Library) -> None:
        self.component, self.library, self.nets = component, library, Nets()
        self.keeps_every_port = getattr(component, "keeps_every_port", False)
        built = unelaborated(component).build() if isinstance(component, Repeatable) else component
        self.root = Scope(Fragment.get(built, Printing()), self, None, "", component)
        timing = join([whole(self.nets.clock), whole(self.nets.reset)])
        self.inputs, self.outputs = self.root.ports(self.root.members, timing)
        self._cones: dict[tuple[int, bool], tuple[int, dict[Node, int]]] = {}
        self._check_and_complete()
        refuse_loops(self.nets.of_signals)

    def _check_and_complete(self) -> None:
        name = type(self.component).__name__
        ports = {id(member.signal) for member in self.root.members}
        if len(ports) < len(self.root.members):
            raise Unprintable(f"two ports of {name} are one signal")
        inputs = {net for net, _ in self.inputs.sources()}
        for net in self.nets.of_signals:
            key = id(net.signal)
            if key not in ports and self.library.owners.setdefault(key, self) is not self:
                raise Unprintable(f"{net.name} enters a repeated part, but not by a port")
            if net in inputs and net.driver:
                raise Unprintable(f"{name} drives its own input {net.name}")
            if net not in inputs and not net.driver and net.width:
                net.home.add_wires([Write(net, 0, constant(net.init, net.width))])

    def live(self, outputs: int) -> dict[Node, int]:
        """The bits of each node on which these bits of the outputs depend."""
        return self._cone(outputs, clocked=True)[1]

    def inputs_behind(self, outputs: int, clocked: bool) -> int:
        return self._cone(outputs, clocked)[0]

    def _cone(self, outputs: int, clocked: bool) -> tuple[int, dict[Node, int]]:
        if clocked and self.keeps_every_port:
            outputs = -1
        if (outputs, clocked) not in self._cones:
            masks = cone(self.outputs.sources(outputs), clocked)
            inputs = base = 0
            for piece in self.inputs.pieces:
                inputs |= masks.get(piece.source, 0) << base
                base += piece.width
            self._cones[outputs, clocked] = inputs, masks
        return self._cones[outputs, clocked]


class Scope:
    """One module of a circuit. Memories are printed within their parent."""

    def __init__(
        self, fragment: Any, circuit: Circuit, parent: "Scope | None", name: str, origin: Any = None
    ) -> None:
        self.circuit, self.name = circuit, name
        self.path: list[Scope] = [*(parent.path if parent else ()), self]
        self.origin = origin or _origin(fragment, wiring.Component) or _origin(fragment, object)
        self.members = _members(self.origin)
        self.values = Values(circuit.nets, self)
        self.wires: list[Write] = []
        self.clocked: list[Step] = []
        #: Each memory, with its clocked steps.
        self.memories: list[tuple[Memory, list[Step]]] = []
        self.children: list[Scope] = []
        self.instances: list[Instance] = []
        self._stems: dict[int, str] = {}

        _refuse_other_clocks(fragment)
        self.ports(self.members, constant(0, 0))
        logic, statements = self.values.logic, fragment.statements
        self.add_wires(continuous(lower(statements.get("comb", ()), self.values), logic))
        clocked = lower(statements.get("sync", ()), self.values)
        self.clocked = with_reset(clocked, whole(circuit.nets.reset))
        self._add_clocked(self.clocked)
        for index, (part, part_name, _) in enumerate(fragment.subfragments):
            self._add_part(part, part_name or f"part{index}")
        self._name_ports("", self.members)

    def walk(self) -> Iterator["Scope"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ports(self, members: Sequence[Member], timing: Bits) -> tuple[Bits, Bits]:
        """The clock, the reset and the inputs side by side, and likewise the outputs."""
        inputs = [self.values.bits(m.signal) for m in members if m.is_input]
        outputs = [self.values.bits(m.signal) for m in members if not m.is_input]
        return join([timing, *inputs]), join(outputs)

    def name_for(self, net: Net) -> str:
        stem = self._stems.get(id(net.signal), net.name)
        return re.sub(r"_+payload$", "", stem) + net.suffix if net.suffix else stem

    def add_wires(self, writes: Sequence[Any]) -> None:
        for write in writes:
            self._drive(write, None)
        self.wires += writes

    def _add_clocked(self, steps: Sequence[Step], guards: tuple[Bits, ...] = ()) -> None:
        for step in steps:
            if isinstance(step, Write):
                step.guards = guards
                self._drive(step, whole(self.circuit.nets.clock))
                continue
            tested: tuple[Bits, ...] = ()
            for _, condition, body in step.arms:
                own = (condition,) if condition else ()
                tested += own
                self._add_clocked(body, guards + (own if own and step.exclusive else tested))

    def _drive(self, write: Write, clock: Bits | None) -> None:
        target = write.target
        if isinstance(target, Net):
            taken = not clock and any(write.mask & other.mask for other in target.writes)
            if target.driver and (taken or (target.driver, target.clock) != (self, clock)):
                raise Unprintable(f"{target.name}{target.suffix} has more than one driver")
            target.driver = self
        target.clock = clock
        target.writes.append(write)

    def _add_part(self, part: Any, name: str) -> None:
        if isinstance(part, _mem.MemoryInstance):
            self._add_memory(part, name)
        elif type(part) is not Fragment:
            raise Unprintable(f"{type(part).__name__} cannot be printed")
        elif repeated := _origin(part, Repeatable):
            self._add_instance(part, repeated, name)
        else:
            self.children.append(Scope(part, self.circuit, self, name))
            self._name_ports(f"{name}_", self.children[-1].members)

    def _add_memory(self, part: Any, name: str) -> None:
        words, wires, clocked = lower_memory(name, part, self.values)
        self.add_wires(wires)
        self._add_clocked(clocked)
        self.memories.append((words, clocked))
        described = _origin(part, memory.Memory)
        for kind, ports in (("read", described.read_ports), ("write", described.write_ports)):
            for index, port in enumerate(ports):
                stem = f"{name}_{kind}{index if len(ports) > 1 else ''}"
                for field, member in (
                    ("address", port.addr),
                    ("data", port.data),
                    ("enable", port.en),
                ):
                    self._stems[id(Value.cast(member))] = f"{stem}_{field}"

    def _add_instance(self, part: Any, repeated: Repeatable, name: str) -> None:
        library, nets, members = self.circuit.library, self.circuit.nets, _members(repeated)
        if repeated.kind not in library.repeated:
            library.repeated[repeated.kind] = Circuit(repeated, library)
        _refuse_other_clocks(part)
        # The part stands here as one clocked statement. Any more are resets put in around it.
        stand_in, *resets = part.statements["sync"]
        if not isinstance(stand_in, _ast.Assign):
            raise Unprintable(f"an EnableInserter cannot reach into {name}; give it an enable port")
        reset = whole(nets.reset)
        for switch in resets:
            reset = self.values.logic.bitwise("|", reset, self.values.bits(switch.test))
        inputs, outputs = self.ports(members, join([whole(nets.clock), reset]))
        instance = Instance(outputs.width, name, library.repeated[repeated.kind], inputs, outputs)
        for write in connect(outputs, whole(instance)):
            assert isinstance(write, Write)
            self._drive(write, None)
        self.instances.append(instance)
        self._name_ports(f"{name}_", members)

    def _name_ports(self, prefix: str, members: Sequence[Member]) -> None:
        self._stems |= {id(member.signal): prefix + "_".join(member.path) for member in members}


def _refuse_other_clocks(fragment: Any) -> None:
    if others := {*fragment.domains, *(fragment.statements.keys() - {"comb", "sync"})}:
        raise Unprintable(
            f"clock domain {min(others)} cannot be printed: a design has the one domain that it "
            "is given, with a rising edge and a synchronous reset"
        )
