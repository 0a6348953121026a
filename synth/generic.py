"""The built-in cell library, generated from one small table.

Its figures are rounded fits to IHP sg13g2 (typical corner, 1.2 V, 25 C). It is for estimates, and
cannot be manufactured.
"""

import re
from typing import NamedTuple

_SITE_UM2 = 1.8144
_SLEWS_NS = (0.01, 0.1, 2.5)
_LOADS_FF = (1.0, 25.0, 1000.0)
_DELAY_PER_SLEW = 0.25
_SLEW_PER_DELAY, _SETUP_PER_SLEW = 1.15, 0.34
#: The most that a pin loads an edge, which timing takes, over its mean, which energy takes.
_WORST_LOAD = 1.16


class _Gate(NamedTuple):
    name: str
    function: str
    sites: int
    input_ff: float
    #: Each edge's delay in ps with no load, at an input slew of 0.1 ns, and for each fF more.
    rise: tuple[float, float]
    fall: tuple[float, float]
    toggle_fj: float
    leakage_pw: float


_GATES = [
    _Gate("inv_1", "!A", 3, 2.9, (37, 3.9), (38, 3.4), 1.5, 60),
    _Gate("inv_2", "!A", 4, 5.7, (33, 2), (34, 1.8), 2.5, 130),
    _Gate("inv_4", "!A", 6, 11, (31, 1), (32, 0.91), 5.0, 250),
    _Gate("inv_8", "!A", 10, 22, (31, 0.51), (32, 0.46), 10, 500),
    _Gate("buf_1", "A", 4, 2.3, (81, 2.9), (84, 2.5), 5.4, 110),
    _Gate("buf_2", "A", 5, 2.6, (93, 1.5), (97, 1.4), 9.3, 180),
    _Gate("buf_4", "A", 8, 3.7, (113, 0.82), (101, 0.69), 18, 340),
    _Gate("buf_8", "A", 13, 8.6, (95, 0.39), (101, 0.35), 36, 690),
    _Gate("nand2_1", "!(A*B)", 4, 3.0, (45, 3.7), (53, 4.8), 2.3, 80),
    _Gate("nand2_2", "!(A*B)", 6, 5.7, (43, 1.9), (52, 2.5), 4.5, 160),
    _Gate("nand2b_1", "!(!A*B)", 5, 2.6, (67, 3.3), (75, 4.5), 4.4, 130),
    _Gate("nand3_1", "!(A*B*C)", 5, 3.0, (54, 3.6), (72, 6.4), 3.4, 90),
    _Gate("nand3b_1", "!(!A*B*C)", 7, 2.7, (67, 3.3), (86, 6.3), 4.8, 135),
    _Gate("nand4_1", "!(A*B*C*D)", 6, 3.0, (59, 3.5), (91, 8.2), 4.3, 90),
    _Gate("nor2_1", "!(A+B)", 4, 3.0, (57, 6.3), (45, 3.3), 2.4, 80),
    _Gate("nor2_2", "!(A+B)", 6, 5.7, (61, 3.1), (52, 1.6), 4.7, 170),
    _Gate("nor2b_1", "!(A+!B)", 5, 2.6, (77, 6.2), (66, 2.9), 4.4, 130),
    _Gate("nor3_1", "!(A+B+C)", 5, 3.0, (85, 9.1), (52, 3), 3.7, 95),
    _Gate("nor4_1", "!(A+B+C+D)", 6, 3.0, (113, 12), (58, 3.1), 4.5, 100),
    _Gate("and2_1", "A*B", 5, 2.5, (98, 3.1), (92, 2.5), 6.2, 140),
    _Gate("and2_2", "A*B", 6, 2.5, (119, 1.7), (111, 1.4), 10, 210),
    _Gate("and3_1", "A*B*C", 7, 2.5, (126, 3.4), (100, 2.6), 7.1, 150),
    _Gate("and4_1", "A*B*C*D", 8, 2.5, (156, 3.7), (107, 2.6), 8.0, 150),
    _Gate("or2_1", "A+B", 5, 2.4, (88, 3), (119, 2.9), 6.1, 115),
    _Gate("or3_1", "A+B+C", 7, 2.5, (98, 3), (151, 3.3), 7.3, 120),
    _Gate("or4_1", "A+B+C+D", 8, 2.5, (102, 3), (193, 3.8), 8.1, 125),
    _Gate("aoi21_1", "!(A*B+C)", 5, 3.0, (71, 6.2), (59, 4.3), 3.3, 115),
    _Gate("aoi21_2", "!(A*B+C)", 8, 5.8, (69, 3.1), (56, 2.2), 6.3, 230),
    _Gate("aoi22_1", "!(A*B+C*D)", 6, 3.0, (79, 6.1), (66, 4.7), 4.3, 140),
    _Gate("aoi221_1", "!(A*B+C*D+E)", 8, 3.0, (119, 8.7), (74, 4.4), 5.2, 160),
    _Gate("ao21_1", "A*B+C", 7, 2.7, (105, 3.1), (124, 2.8), 7.2, 160),
    _Gate("oai21_1", "!((A+B)*C)", 5, 3.3, (73, 6.3), (59, 4.8), 3.3, 130),
    _Gate("xor2_1", "A^B", 8, 5.4, (103, 5.9), (111, 2.9), 7.3, 185),
    _Gate("xnor2_1", "!(A^B)", 8, 5.4, (79, 5.6), (102, 4.2), 7.2, 195),
    _Gate("mux2_1", "A*!S+B*S", 10, 3.5, (121, 3.2), (142, 3.2), 9.5, 250),
    _Gate("mux4_1", "A*!S*!T+B*S*!T+C*!S*T+D*S*T", 21, 4.0, (170, 3.5), (192, 3.5), 15, 465),
    _Gate("tie0", "0", 4, 0, (0, 0), (0, 0), 0, 60),
    _Gate("tie1", "1", 4, 0, (0, 0), (0, 0), 0, 60),
]
_FLOP = _Gate("dff_1", "IQ", 27, 2.8, (170, 2.9), (167, 2.5), 17, 510)
_FLOP_CLOCK_FJ, _FLOP_DATA_FJ, _FLOP_DATA_FF, _FLOP_SETUP_NS = 15.5, 1.2, 1.4, 0.145


def generic_liberty() -> str:
    cells = "".join(map(_gate, _GATES))
    return f"""library (blockspike_generic) {{
  delay_model : table_lookup;
  time_unit : "1ns";
  voltage_unit : "1V";
  current_unit : "1uA";
  pulling_resistance_unit : "1kohm";
  leakage_power_unit : "1pW";
  capacitive_load_unit (1, ff);
  nom_voltage : 1.2;
  input_threshold_pct_rise : 50; input_threshold_pct_fall : 50;
  output_threshold_pct_rise : 50; output_threshold_pct_fall : 50;
  slew_lower_threshold_pct_rise : 20; slew_lower_threshold_pct_fall : 20;
  slew_upper_threshold_pct_rise : 80; slew_upper_threshold_pct_fall : 80;
  wire_load (typical) {{
    capacitance : 0.2; resistance : 0.005; slope : 11; fanout_length (1, 10); fanout_length (5, 60);
  }}
  default_wire_load : typical;
  lu_table_template (data_slew) {{
    variable_1 : constrained_pin_transition;
    index_1 ({_row(_SLEWS_NS)});
  }}
  lu_table_template (slew_by_load) {{
    variable_1 : input_net_transition;
    variable_2 : total_output_net_capacitance;
    {_AXES}
  }}
{cells}{_flop()}}}
"""


def _row(values: tuple[float, ...]) -> str:
    return '"' + ", ".join(f"{value:.5g}" for value in values) + '"'


_AXES = f"index_1 ({_row(_SLEWS_NS)}); index_2 ({_row(_LOADS_FF)});"


def _sense(function: str, pin: str) -> str:
    inverted = f"!{pin}" in function
    if pin not in function or "^" in function or (inverted and function.count(pin) > 1):
        return "non_unate"
    return "negative_unate" if inverted != function.startswith("!(") else "positive_unate"


def _arc(gate: _Gate, pin: str, kind: str = "combinational") -> str:
    def table(start_ps: float, per_slew: float, ps_per_ff: float) -> str:
        rows = (
            _row(
                tuple(per_slew * (slew - 0.1) + (start_ps + ps_per_ff * c) / 1e3 for c in _LOADS_FF)
            )
            for slew in _SLEWS_NS
        )
        return f"(slew_by_load) {{ {_AXES} values ({', '.join(rows)}); }}"

    # A gate that ends in an inverter hides its input's slew from its output.
    is_buffered = not gate.function.startswith("!") and "^" not in gate.function
    text = f'related_pin : "{pin}"; timing_type : {kind}; '
    text += f"timing_sense : {_sense(gate.function, pin)};"
    for edge, (delay_ps, ps_per_ff) in (("rise", gate.rise), ("fall", gate.fall)):
        slew = (18.0, 0.03) if is_buffered else (0.6 * delay_ps, 0.15)
        text += f"\n        cell_{edge} {table(delay_ps, _DELAY_PER_SLEW, ps_per_ff)}"
        text += f"\n        {edge}_transition {table(*slew, _SLEW_PER_DELAY * ps_per_ff)}"
    return f"      timing () {{\n        {text}\n      }}\n"


def _both_edges(group: str, kind: str, template: str, *values: float, extra: str = "") -> str:
    tables = (f"{e}_{kind} ({template}) {{ values ({_row(values)}); }}" for e in ("rise", "fall"))
    return f"      {group} () {{ {extra}{' '.join(tables)} }}\n"


def _energy(toggle_fj: float) -> str:
    return _both_edges("internal_power", "power", "scalar", toggle_fj)


def _input(name: str, capacitance: float, body: str = "") -> str:
    attributes = f"      direction : input; capacitance : {capacitance};\n"
    for edge in ("rise", "fall"):
        limits = f"{capacitance}, {_WORST_LOAD * capacitance:.3g}"
        attributes += f"      {edge}_capacitance_range ({limits});\n"
    return f"    pin ({name}) {{\n{attributes}{body}    }}\n"


def _cell(gate: _Gate, body: str, arcs: str) -> str:
    return f"""  cell ({gate.name}) {{
    area : {gate.sites * _SITE_UM2:.4f};
    cell_leakage_power : {gate.leakage_pw};
{body}    pin (Y) {{
      direction : output; function : "{gate.function}";
{arcs}{_energy(gate.toggle_fj)}    }}
  }}
"""


def _gate(gate: _Gate) -> str:
    pins = sorted(set(re.findall("[A-Z]", gate.function)))
    inputs = "".join(_input(pin, gate.input_ff) for pin in pins)
    return _cell(gate, inputs, "".join(_arc(gate, pin) for pin in pins))


def _flop() -> str:
    state = '    ff (IQ, IQN) { clocked_on : "CLK"; next_state : "D"; }\n'
    clock = "      clock : true;\n" + _energy(_FLOP_CLOCK_FJ)
    setup = 'related_pin : "CLK"; timing_type : setup_rising; '
    times = (_FLOP_SETUP_NS + _SETUP_PER_SLEW * (slew - 0.1) for slew in _SLEWS_NS)
    data = _both_edges("timing", "constraint", "data_slew", *times, extra=setup)
    data += _energy(_FLOP_DATA_FJ)
    pins = _input("CLK", _FLOP.input_ff, clock) + _input("D", _FLOP_DATA_FF, data)
    return _cell(_FLOP, state + pins, _arc(_FLOP, "CLK", "rising_edge"))
