import heapq
import random

import numpy as np
import pytest

from blockspike.synth.area import synthesize
from blockspike.synth.energy import count_toggles, delay_steps, energy_pj
from blockspike.synth.functions import truth_table
from blockspike.synth.netlist import Netlist
from blockspike.synth.simulator import GateSimulator

MAC = """module top(input clk, input [3:0] a, b, output reg [9:0] y);
  always @(posedge clk) y <= y + a * b;
endmodule"""


def run(verilog, cycles):
    """The netlist, and each cycle's settled nets and value of `y`."""
    simulator = GateSimulator(Netlist(synthesize(verilog, "top")))
    history, outputs = [], []
    for inputs in cycles:
        for port, value in inputs.items():
            simulator.poke(port, value)
        simulator.settle()
        history.append(simulator.values.copy())
        outputs.append(simulator.peek("y"))
        simulator.clock()
    return simulator.netlist, history, outputs


def random_cycles(count, **limits):
    rng = random.Random(1)
    return [{port: rng.randrange(limit) for port, limit in limits.items()} for _ in range(count)]


def test_gates_compute_what_the_verilog_says():
    cycles = random_cycles(50, a=16, b=16)
    sums = np.cumsum([0] + [cycle["a"] * cycle["b"] for cycle in cycles[:-1]]) % 1024
    assert run(MAC, cycles)[2] == sums.tolist()


def test_memories_read_write_and_start_as_the_verilog_says():
    design = """module top(
        input clk, we, re, clear, input [1:0] a, b, input [3:0] d, output [11:0] y);
      reg [3:0] words [0:3], old;
      reg [1:0] held;
      initial begin words[0] = 9; words[1] = 0; words[2] = 5; words[3] = 12; end
      always @(posedge clk) begin
        if (we) words[a] <= d;
        if (clear) old <= 3; else if (re) old <= words[b];
        held <= b;
      end
      assign y = {words[held], old, words[a ^ b] + d};
    endmodule"""
    cycles = random_cycles(200, we=2, re=2, clear=2, a=4, b=4, d=16)
    words, old, held, expected = [9, 0, 5, 12], 0, 0, []
    for c in cycles:
        expected.append(words[held] << 8 | old << 4 | (words[c["a"] ^ c["b"]] + c["d"]) % 16)
        old, held = 3 if c["clear"] else words[c["b"]] if c["re"] else old, c["b"]
        if c["we"]:
            words[c["a"]] = c["d"]
    netlist, _, outputs = run(design, cycles)
    assert netlist.memories
    assert outputs[1:] == expected[1:]


def test_energy_matches_a_hand_calculation():
    design = "module top(input clk, a, output reg y); always @(posedge clk) y <= a; endmodule"
    netlist, history, _ = run(design, [{"a": cycle % 2} for cycle in range(12)])
    half_v2 = 1.2**2 / 2
    data_fj, output_fj, clock_fj = 1.2 + 1.4 * half_v2, 17 + 6 * half_v2, 15.5 + 2.8 * half_v2
    assert energy_pj(netlist, history[1:], period_ns=2) == pytest.approx(
        {
            "switching": 10 * (data_fj + output_fj) / 1000,
            "glitch": 0,
            "clock": 10 * 2 * clock_fj / 1000,
            "leakage": 510e-12 * 10 * 2e-9 * 1e12,
        }
    )


def event_driven_toggles(netlist, history):
    """A textbook event queue: a gate's pending change is dropped when its cause goes away."""
    gates = {
        output: (truth_table(group.function), inputs)
        for group in netlist.gates
        for output, inputs in zip(group.outputs.tolist(), group.inputs.T.tolist(), strict=True)
    }
    delays, toggles = delay_steps(netlist), np.zeros(netlist.size, int)
    values = history[0].tolist()
    for state in history[1:]:
        due = {
            net: 0 for net in range(netlist.size) if net not in gates and values[net] != state[net]
        }
        times = [0]
        while times:
            now = heapq.heappop(times)
            for net in [net for net, time in due.items() if time == now]:
                values[net] ^= 1
                toggles[net] += 1
                del due[net]
            for net, (table, inputs) in gates.items():
                if (
                    table[sum(values[source] << k for k, source in enumerate(inputs))]
                    == values[net]
                ):
                    due.pop(net, None)
                elif net not in due:
                    due[net] = now + delays[net]
                    if due[net] not in times:
                        heapq.heappush(times, due[net])
        assert values == state.tolist()
    return toggles


def test_glitches_match_an_event_driven_simulation():
    netlist, history, _ = run(MAC, random_cycles(70, a=16, b=16))
    settled, timed = count_toggles(netlist, history)
    assert timed.tolist() == event_driven_toggles(netlist, history).tolist()
    assert timed.sum() > 1.1 * settled.sum()


def test_long_histories_are_counted_in_parts():
    netlist, history, _ = run(MAC, random_cycles(300, a=16, b=16))
    states = np.array(history)
    assert (count_toggles(netlist, history)[0] == (states[1:] != states[:-1]).sum(axis=0)).all()
