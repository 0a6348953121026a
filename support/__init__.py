"""Errors, files and child processes: plumbing that any other folder may import."""
