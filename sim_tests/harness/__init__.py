"""Runs emitted Verilog: under cocotb to verify it, compiled to feed it whole arrays."""
