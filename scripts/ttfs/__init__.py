"""Readers and plots behind the `ttfs` commands."""
