"""Verilog in, cost record out."""
