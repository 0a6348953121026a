"""Time-to-first-spike devices, neurons and layers."""
