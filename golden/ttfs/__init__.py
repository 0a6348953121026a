"""Time-to-first-spike devices, neurons and layers, and their energy."""
