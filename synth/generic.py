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
_SLEW_PER_DELAY = 1.1


class _Gate(NamedTuple):
    name: str
    function: str
    sites: int
    input_ff: float
    delay_ps: float
    ps_per_ff: float
    toggle_fj: float
    leakage_pw: float


_GATES = [
    _Gate("inv_1", "!A", 3, 2.9, 36, 3.7, 1.5, 60),
    _Gate("inv_2", "!A", 4, 5.7, 32, 1.9, 2.5, 130),
    _Gate("inv_4", "!A", 6, 11, 31, 1.0, 5.0, 250),
    _Gate("inv_8", "!A", 10, 22, 30, 0.5, 10, 500),
    _Gate("buf_1", "A", 4, 2.3, 80, 2.7, 5.4, 110),
    _Gate("buf_2", "A", 5, 2.6, 95, 1.5, 9.3, 180),
    _Gate("buf_4", "A", 8, 3.7, 105, 0.75, 18, 340),
    _Gate("buf_8", "A", 13, 8.6, 97, 0.4, 36, 690),
    _Gate("nand2_1", "!(A*B)", 4, 3.0, 48, 4.3, 2.3, 80),
    _Gate("nand2_2", "!(A*B)", 6, 5.7, 46, 2.2, 4.5, 160),
    _Gate("nand2b_1", "!(!A*B)", 5, 2.6, 70, 3.9, 4.4, 130),
    _Gate("nand3_1", "!(A*B*C)", 5, 3.0, 62, 5.0, 3.4, 90),
    _Gate("nand4_1", "!(A*B*C*D)", 6, 3.0, 74, 5.8, 4.3, 90),
    _Gate("nor2_1", "!(A+B)", 4, 3.0, 50, 4.8, 2.4, 80),
    _Gate("nor2_2", "!(A+B)", 6, 5.7, 48, 2.8, 4.7, 170),
    _Gate("nor2b_1", "!(A+!B)", 5, 2.6, 70, 4.6, 4.4, 130),
    _Gate("nor3_1", "!(A+B+C)", 5, 3.0, 67, 6.1, 3.7, 95),
    _Gate("nor4_1", "!(A+B+C+D)", 6, 3.0, 84, 7.5, 4.5, 100),
    _Gate("and2_1", "A*B", 5, 2.5, 94, 2.8, 6.2, 140),
    _Gate("and2_2", "A*B", 6, 2.5, 114, 1.6, 10, 210),
    _Gate("and3_1", "A*B*C", 7, 2.5, 112, 3.0, 7.1, 150),
    _Gate("or2_1", "A+B", 5, 2.4, 102, 3.0, 6.1, 115),
    _Gate("or3_1", "A+B+C", 7, 2.5, 123, 3.2, 7.3, 120),
    _Gate("aoi21_1", "!(A*B+C)", 5, 3.0, 55, 5.0, 3.3, 115),
    _Gate("aoi21_2", "!(A*B+C)", 8, 5.8, 53, 2.5, 6.3, 230),
    _Gate("aoi22_1", "!(A*B+C*D)", 6, 3.0, 69, 5.5, 4.3, 140),
    _Gate("aoi221_1", "!(A*B+C*D+E)", 8, 3.0, 87, 6.3, 5.2, 160),
    _Gate("ao21_1", "A*B+C", 7, 2.7, 108, 3.0, 7.2, 160),
    _Gate("oai21_1", "!((A+B)*C)", 5, 3.3, 60, 5.3, 3.3, 130),
    _Gate("xor2_1", "A^B", 8, 5.4, 83, 5.1, 7.3, 185),
    _Gate("xnor2_1", "!(A^B)", 8, 5.4, 80, 4.8, 7.2, 195),
    _Gate("mux2_1", "A*!S+B*S", 10, 3.5, 127, 3.1, 9.5, 250),
    _Gate("mux4_1", "A*!S*!T+B*S*!T+C*!S*T+D*S*T", 21, 4.0, 160, 3.6, 15, 465),
    _Gate("tie0", "0", 4, 0, 0, 0, 0, 60),
    _Gate("tie1", "1", 4, 0, 0, 0, 0, 60),
]
_FLOP = _Gate("dff_1", "IQ", 27, 2.8, 190, 2.7, 17, 510)
_FLOP_CLOCK_FJ, _FLOP_DATA_FJ, _FLOP_DATA_FF, _FLOP_SETUP_NS = 15.5, 1.2, 1.4, 0.15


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


def _arc(gate: _Gate, pin: str, kind: str = "combinational") -> str:
    def table(start: float, per_slew: float, per_ff: float) -> str:
        rows = (
            _row(tuple(start + per_slew * (slew - 0.1) + per_ff * load for load in _LOADS_FF))
            for slew in _SLEWS_NS
        )
        return f"(slew_by_load) {{ {_AXES} values ({', '.join(rows)}); }}"

    delay = table(gate.delay_ps / 1000, _DELAY_PER_SLEW, gate.ps_per_ff / 1000)
    slew = table(0.04, 0.1, _SLEW_PER_DELAY * gate.ps_per_ff / 1000)
    return f"""      timing () {{
        related_pin : "{pin}"; timing_type : {kind}; timing_sense : non_unate;
        cell_rise {delay}
        cell_fall {delay}
        rise_transition {slew}
        fall_transition {slew}
      }}
"""


def _scalars(group: str, tables: str, value: float, extra: str = "") -> str:
    body = (f'{edge}_{tables} (scalar) {{ values ("{value}"); }}' for edge in ("rise", "fall"))
    return f"      {group} () {{ {extra}{' '.join(body)} }}\n"


def _input(name: str, capacitance: float, body: str = "") -> str:
    attributes = f"      direction : input; capacitance : {capacitance};\n"
    return f"    pin ({name}) {{\n{attributes}{body}    }}\n"


def _cell(gate: _Gate, body: str, arcs: str) -> str:
    return f"""  cell ({gate.name}) {{
    area : {gate.sites * _SITE_UM2:.4f};
    cell_leakage_power : {gate.leakage_pw};
{body}    pin (Y) {{
      direction : output; function : "{gate.function}";
{arcs}{_scalars("internal_power", "power", gate.toggle_fj)}    }}
  }}
"""


def _gate(gate: _Gate) -> str:
    pins = sorted(set(re.findall("[A-Z]", gate.function)))
    inputs = "".join(_input(pin, gate.input_ff) for pin in pins)
    return _cell(gate, inputs, "".join(_arc(gate, pin) for pin in pins))


def _flop() -> str:
    state = '    ff (IQ, IQN) { clocked_on : "CLK"; next_state : "D"; }\n'
    clock = "      clock : true;\n" + _scalars("internal_power", "power", _FLOP_CLOCK_FJ)
    setup = 'related_pin : "CLK"; timing_type : setup_rising; '
    data = _scalars("timing", "constraint", _FLOP_SETUP_NS, setup)
    data += _scalars("internal_power", "power", _FLOP_DATA_FJ)
    pins = _input("CLK", _FLOP.input_ff, clock) + _input("D", _FLOP_DATA_FF, data)
    return _cell(_FLOP, state + pins, _arc(_FLOP, "CLK", "rising_edge"))
