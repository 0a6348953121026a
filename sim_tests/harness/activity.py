"""Plays a unit's traffic through its mapped netlist, to see which nets switch."""

from dataclasses import dataclass
from typing import Any

from blockspike.golden.spec import Spec
from blockspike.golden.traffic import Traffic
from blockspike.hdl.emit import Design
from blockspike.hdl.unit import Unit
from blockspike.sim_tests.harness.jobs import make_job
from blockspike.sim_tests.harness.player import BrokenRule, Player
from blockspike.support.errors import VerificationError
from blockspike.synth.energy import Meter
from blockspike.synth.netlist import Netlist
from blockspike.synth.simulator import GateSimulator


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
    job, gates = make_job(unit, spec, design.manifest, inputs), after_reset(netlist)
    player, meter, beats = Player(job, gates), Meter(gates), 0
    while not player.finished:
        player.drive()
        gates.settle()
        feeding = bool(player.sources["i"].queue)
        try:
            moved = player.sample()
        except BrokenRule as rule:
            raise VerificationError(f"in the netlist of {design.top}, {rule}") from None
        if feeding and (meter.started or "o" in moved):
            beats += meter.started and "i" in moved
            meter.observe()
        gates.clock()
    for name, stream in job["outputs"].items():
        if stream["beats"] not in (None, player.sinks[name].beats):
            raise VerificationError(f"the netlist of {design.top} gave a wrong beat on {name}")
    return Activity(meter, beats)
