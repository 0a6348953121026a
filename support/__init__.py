"""Errors, files, the cache and child processes: plumbing that any other folder may import."""
