"""The driver's back end for the accelerator's emitted Verilog."""

from collections import Counter
from collections.abc import Iterable

from blockspike.golden.accelerator.commands import COUNTERS, Command, Header, Opcode, Reply
from blockspike.golden.accelerator.packets import as_beats, as_packets, command_packet, read_reply
from blockspike.golden.accelerator.spec import AcceleratorSpec
from blockspike.hdl.accelerator.units import ACCELERATOR
from blockspike.sim_tests.harness.batch import simulate


class RtlBackend:
    """Each call of `execute` is one run of the compiled simulator, from reset."""

    def __init__(self, spec: AcceleratorSpec | None = None) -> None:
        self.spec = spec or AcceleratorSpec()
        #: The hardware's own counters, summed over all runs, less the command that reads them.
        self.counters: Counter[str] = Counter()

    def execute(self, commands: Iterable[Command]) -> list[Reply]:
        spec, headers, packets = self.spec, [], []
        for command in (*commands, Command(Header(Opcode.COUNTERS))):
            headers.append(command.header)
            packets.append(command_packet(spec, command))
        wanted = {"m_axis": sum(header.beats_out(spec) + 1 for header in headers)}
        run = simulate(ACCELERATOR, spec, {"s_axis": as_beats(packets)}, wanted)
        *answers, counts = as_packets(run.outputs["m_axis"])
        self.counters.update(dict(zip(COUNTERS, counts.view("<u8")[:, 0].tolist(), strict=False)))
        self.counters.subtract({"busy_cycles": spec.latency, "beats_in": 1})
        return [read_reply(spec, h, p) for h, p in zip(headers[:-1], answers, strict=True)]
