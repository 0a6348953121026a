"""Olive and Oltron-style: the outlier-aware schemes that BBAL compares itself with."""
