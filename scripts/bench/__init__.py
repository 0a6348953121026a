"""Benchmarks: each module measures the documented figures of one subject again."""
