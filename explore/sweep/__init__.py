"""Sweeps: jobs, their cache, and the report."""
