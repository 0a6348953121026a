"""Prints an Amaranth design as Verilog-2005 that people can read.

Amaranth's own back end goes through Yosys, which names most wires by number, mixes operand
widths, repeats identical modules and writes `always @*` blocks that Icarus leaves undefined at
time 0. This printer works from the syntax tree instead. That tree is private to Amaranth, hence
the exact version pin; only this folder touches it.
"""
