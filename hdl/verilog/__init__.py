"""Prints an Amaranth design as Verilog-2005 that people can read and linters accept.

Amaranth's own back end goes through Yosys, which names most wires by number, mixes operand
widths, repeats identical modules and writes `always @*` blocks that Icarus leaves undefined at
time 0. This printer works from the syntax tree instead. That tree is private to Amaranth, hence
the exact version pin; only `values`, `statements` and `circuits` touch it.

Those three turn the tree into a `graph` of `bits`, by way of `logic`. `analysis` refuses loops and
finds the bits on which the outputs depend. `bodies` and `expressions` print only those, `routing`
gives each module the ports that they need, and `modules` puts the text together.
"""
