"""One module for each command; `scripts.cli` loads only the one that is asked for."""
