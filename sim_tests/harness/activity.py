"""Plays a unit's traffic through its mapped netlist, to see which nets switch."""

from collections import deque
from dataclasses import dataclass
from typing import Any

from blockspike.golden.spec import Spec
from blockspike.golden.traffic import Traffic
from blockspike.hdl.emit import Design
from blockspike.hdl.unit import Unit
from blockspike.sim_tests.harness.wires import streams_of
from blockspike.support.errors import VerificationError
from blockspike.synth.energy import Meter
from blockspike.synth.netlist import Netlist
from blockspike.synth.simulator import GateSimulator

PATIENCE = 2000  # cycles with no beat on any stream, after which the netlist has hung


@dataclass(frozen=True)
class Activity:
    """The steady part of a run: from the first beat out of `o` to the last beat into `i`."""

    meter: Meter
    #: The beats that `i` took in those cycles.
    beats: int


def after_reset(netlist: Netlist) -> GateSimulator:
    gates = GateSimulator(netlist)
    if "rst" in netlist.ports:
        gates.poke("rst", 1)
        gates.settle()
        gates.clock()
        gates.poke("rst", 0)
    return gates


def record_activity(
    unit: Unit[Any], spec: Spec, design: Design, netlist: Netlist, inputs: Traffic
) -> Activity:
    """Send `inputs` at full rate. The netlist's outputs must match the golden model's."""
    streams, gates = streams_of(design.manifest), after_reset(netlist)
    queues = {
        name: deque(stream.words(inputs[name]) if name in inputs else ())
        for name, stream in streams.items()
        if stream.is_input
    }
    expected = {n: deque(streams[n].words(beats)) for n, beats in unit.model(spec, inputs).items()}
    images = {
        name: streams[f"{name}_response"].words({"data": rows})
        for name, rows in unit.memories(spec).items()
    }

    def offer(name: str, allowed: bool) -> None:
        stream = streams[name]
        if stream.valid:
            gates.poke(stream.valid, int(allowed and bool(queues[name])))
        if allowed and queues[name]:
            for port, word in zip(stream.fields.values(), queues[name][0], strict=True):
                gates.poke(port.name, word)

    def moves(name: str) -> bool:
        flags = (streams[name].valid, streams[name].ready)
        return all(gates.peek(flag) for flag in flags if flag)

    def receive(name: str) -> None:
        beat = tuple(gates.peek(port.name) for port in streams[name].fields.values())
        if (memory := name.removesuffix("_request")) in images:
            queues[f"{memory}_response"].append(images[memory][beat[0]])
        elif not expected[name] or beat != expected[name].popleft():
            raise VerificationError(f"the netlist of {design.top} gave a wrong beat on {name}")

    for stream in streams.values():
        if stream.ready and not stream.is_input:
            gates.poke(stream.ready, 1)
    meter = Meter(gates)
    beats = quiet = 0
    while any(expected.values()):
        set_up = not any(queues.get(name) for name in unit.setup_streams)
        for name in queues:
            offer(name, set_up or name in unit.setup_streams)
        gates.settle()
        moved = [name for name in streams if moves(name)]
        if queues["i"] and (meter.started or "o" in moved):
            beats += meter.started and "i" in moved
            meter.observe()
        for name in moved:
            if name in queues:
                queues[name].popleft()
            else:
                receive(name)
        quiet = 0 if moved else quiet + 1
        if quiet > PATIENCE:
            raise VerificationError(f"the netlist of {design.top} hangs")
        gates.clock()
    return Activity(meter, beats)
