import heapq
import random

import numpy as np
import pytest

from blockspike.synth import energy
from blockspike.synth.area import synthesize
from blockspike.synth.energy import Meter
from blockspike.synth.functions import truth_table
from blockspike.synth.glitches import delay_steps
from blockspike.synth.simulator import GateSimulator

MAC = """module top(input clk, input [3:0] a, b, output reg [9:0] y);
  always @(posedge clk) y <= y + a * b;
endmodule"""


def run(verilog, cycles, skip=0, **options):
    """The netlist's logic and meter, and each cycle's settled nets and value of `y`."""
    simulator = GateSimulator(synthesize(verilog, "top", **options).netlist)
    meter, history, outputs = Meter(simulator), [], []
    for cycle, inputs in enumerate(cycles):
        for port, value in inputs.items():
            simulator.poke(port, value)
        simulator.settle()
        if cycle >= skip:
            meter.observe()
        history.append(simulator.values.copy())
        outputs.append(simulator.peek("y"))
        simulator.clock()
    return simulator.logic, meter, history, outputs


def totals(meter):
    return {cause: pj.sum() for cause, pj in meter.energy_pj(period_ns=2).items()}


def random_cycles(count, **limits):
    rng = random.Random(1)
    return [{port: rng.randrange(limit) for port, limit in limits.items()} for _ in range(count)]


def test_gates_compute_what_the_verilog_says():
    cycles = random_cycles(50, a=16, b=16)
    sums = np.cumsum([0] + [cycle["a"] * cycle["b"] for cycle in cycles[:-1]]) % 1024
    assert run(MAC, cycles)[3] == sums.tolist()


def test_a_ram_of_flip_flops_reads_and_writes_as_the_verilog_says():
    design = """module top(
        input clk, we, re, clear, input [1:0] a, b, input [3:0] d, output [11:0] y);
      reg [3:0] words [0:3], old;
      reg [1:0] held;
      always @(posedge clk) begin
        if (we) words[a] <= d;
        if (clear) old <= 3; else if (re) old <= words[b];
        held <= b;
      end
      assign y = {words[held], old, words[a ^ b] + d};
    endmodule"""
    cycles = random_cycles(200, we=2, re=2, clear=2, a=4, b=4, d=16)
    words, old, held, expected = [0] * 4, 0, 0, []
    for c in cycles:
        expected.append(words[held] << 8 | old << 4 | (words[c["a"] ^ c["b"]] + c["d"]) % 16)
        old, held = 3 if c["clear"] else words[c["b"]] if c["re"] else old, c["b"]
        if c["we"]:
            words[c["a"]] = c["d"]
    assert run(design, cycles)[3][1:] == expected[1:]


@pytest.mark.parametrize("transparent", [False, True])
def test_a_macro_costs_its_reads_and_writes(transparent):
    design = f"""module top(input clk, we, re, input [7:0] a, b, d, output reg [7:0] y);
      reg [7:0] words [0:255];
      always @(posedge clk) begin
        if (we) words[a] <= d;
        if (re) y <= {int(transparent)} && we && a == b ? d : words[b];
      end
    endmodule"""
    cycles = random_cycles(100, we=2, re=2, a=3, b=3, d=256)
    words, expected = [0] * 3, [0]
    for c in cycles:
        old = words[c["b"]]
        words[c["a"]] = c["d"] if c["we"] else words[c["a"]]
        expected.append((words[c["b"]] if transparent else old) if c["re"] else expected[-1])
    _, meter, _, outputs = run(design, cycles)
    assert outputs == expected[:-1]
    reads, writes = (sum(cycle[port] for cycle in cycles[1:]) for port in ("re", "we"))
    assert totals(meter)["ram"] == pytest.approx(8.285 * reads + 10.96 * writes)


def test_energy_matches_a_hand_calculation():
    design = "module top(input clk, a, output reg y); always @(posedge clk) y <= a; endmodule"
    meter = run(design, [{"a": cycle % 2} for cycle in range(12)], skip=1)[1]
    half_v2 = 1.2**2 / 2
    data_fj, output_fj, clock_fj = 1.2 + 1.4 * half_v2, 17 + 6 * half_v2, 15.5 + 2.8 * half_v2
    assert totals(meter) == pytest.approx(
        {
            "switching": 10 * (data_fj + output_fj) / 1000,
            "glitch": 0,
            "wire": 10 * 2 * (10 * 0.2) * half_v2 / 1000,
            "ram": 0,
            "clock": 10 * 2 * clock_fj / 1000,
            "leakage": 510e-12 * 10 * 2e-9 * 1e12,
        }
    )


def event_driven_toggles(logic, history):
    """A textbook event queue: a gate's pending change is dropped when its cause goes away."""
    gates = {
        output: (truth_table(group.function), inputs)
        for group in logic.gates
        for output, inputs in zip(group.outputs.tolist(), group.inputs.T.tolist(), strict=True)
    }
    delays, toggles = delay_steps(logic), np.zeros(logic.size, int)
    values = history[0].tolist()
    for state in history[1:]:
        due = {
            net: 0 for net in range(logic.size) if net not in gates and values[net] != state[net]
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


@pytest.mark.parametrize("cycles", [70, 300])
def test_glitches_match_an_event_driven_simulation(cycles):
    logic, meter, history, _ = run(MAC, random_cycles(cycles, a=16, b=16))
    timed = meter.toggles + meter.glitches()
    assert timed.tolist() == event_driven_toggles(logic, history).tolist()
    assert timed.sum() > 1.1 * meter.toggles.sum()


def test_a_long_run_is_sampled_evenly_for_glitches(monkeypatch):
    cycles = random_cycles(500, a=16, b=16) + [{"a": 0, "b": 0}] * 500
    whole = totals(run(MAC, cycles)[1])
    monkeypatch.setattr(energy, "_MOST_SAMPLES", 256)
    sampled = totals(run(MAC, cycles)[1])
    assert sampled["switching"] == whole["switching"]
    assert sampled["glitch"] == pytest.approx(whole["glitch"], rel=0.15)
    assert sampled["glitch"] != whole["glitch"]
