"""Models of the units that encode and multiply blocks."""
