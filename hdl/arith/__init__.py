"""Arithmetic parts that the units share."""
