"""Time-to-first-spike neurons and layers."""
