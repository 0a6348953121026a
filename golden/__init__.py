"""Formats, unit specs and bit-exact models, in NumPy."""
