"""The PEs of Olive and of an Oltron-style array."""
