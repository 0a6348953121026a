"""Amaranth units, the catalogue and the Verilog emitter."""
